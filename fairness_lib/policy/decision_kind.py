from fairness_lib.policy.metrics import *  # noqa: F403  MOVED
