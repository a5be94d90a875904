from fairness_lib.pipeline.cache import *  # noqa: F403  MOVED
