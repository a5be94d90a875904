from fairness_lib.mitigation.runner import *  # noqa: F403  MOVED
