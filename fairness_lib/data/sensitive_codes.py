from fairness_lib.data.sensitive import *  # noqa: F403  MOVED
