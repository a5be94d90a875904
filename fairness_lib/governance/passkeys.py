from fairness_lib.governance.identity import *  # noqa: F403  MOVED
