from fairness_lib.models.training.baseline import *  # noqa: F403  MOVED
