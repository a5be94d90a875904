from fairness_lib.governance.loading import *  # noqa: F403  MOVED
