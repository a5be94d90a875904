from fairness_lib.data.tables.arguments import *  # noqa: F403  MOVED
