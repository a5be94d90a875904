from fairness_lib.data.checks.representation import *  # noqa: F403  MOVED
