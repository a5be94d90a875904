from fairness_lib.data.checks.profile import *  # noqa: F403  MOVED
