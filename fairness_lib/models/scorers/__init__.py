from fairness_lib.models.formats import *  # noqa: F403  MOVED
