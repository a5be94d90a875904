from fairness_lib.policy.loading import *  # noqa: F403  MOVED
