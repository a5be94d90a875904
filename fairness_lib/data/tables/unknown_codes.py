from fairness_lib.data.tables.grouping import *  # noqa: F403  MOVED
