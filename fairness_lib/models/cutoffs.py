from fairness_lib.models.decider import *  # noqa: F403  MOVED
