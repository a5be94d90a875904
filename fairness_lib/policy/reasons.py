from fairness_lib.policy.training import *  # noqa: F403  MOVED
