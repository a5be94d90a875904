from fairness_lib.models.repairs import *  # noqa: F403  MOVED
