from fairness_lib.data.tables.statistical import *  # noqa: F403  MOVED
