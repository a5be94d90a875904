from fairness_lib.data.columns import *  # noqa: F403  MOVED
