from fairness_lib.data.tables.sources import *  # noqa: F403  MOVED
