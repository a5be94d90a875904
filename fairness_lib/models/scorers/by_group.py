from fairness_lib.models.scorer import *  # noqa: F403  MOVED
