from fairness_lib.data.identity import *  # noqa: F403  MOVED
