from fairness_lib.data.splits import *  # noqa: F403  MOVED
