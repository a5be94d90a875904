from fairness_lib.policy.methods import *  # noqa: F403  MOVED
