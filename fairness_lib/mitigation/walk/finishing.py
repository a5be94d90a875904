from fairness_lib.mitigation.search.path import *  # noqa: F403  MOVED
