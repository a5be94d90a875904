from fairness_lib.models.encodings import *  # noqa: F403  MOVED
