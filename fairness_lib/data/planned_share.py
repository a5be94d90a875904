from fairness_lib.data.checks.forecast import *  # noqa: F403  MOVED
