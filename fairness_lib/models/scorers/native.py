from fairness_lib.models.formats.native import *  # noqa: F403  MOVED
