from fairness_lib.data.tables.values import *  # noqa: F403  MOVED
