from fairness_lib.data.features import *  # noqa: F403  MOVED
