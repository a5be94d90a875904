from fairness_lib.mitigation.planning import *  # noqa: F403  MOVED
