from fairness_lib.data.tables.formats import *  # noqa: F403  MOVED
