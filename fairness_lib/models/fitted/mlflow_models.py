from fairness_lib.models.formats.source import *  # noqa: F403  MOVED
