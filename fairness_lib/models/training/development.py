from fairness_lib.models.training.sample import *  # noqa: F403  MOVED
