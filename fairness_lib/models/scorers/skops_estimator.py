from fairness_lib.models.formats.skops import *  # noqa: F403  MOVED
