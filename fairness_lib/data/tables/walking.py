from fairness_lib.data.tables.folders import *  # noqa: F403  MOVED
