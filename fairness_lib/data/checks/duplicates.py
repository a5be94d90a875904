from fairness_lib.data.identity import *  # noqa: F403  MOVED

MAX_COPIED_SHARE = 0.05  # MOVED
