from fairness_lib.audit.randomness import *  # noqa: F403  MOVED
