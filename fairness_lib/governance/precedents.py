from fairness_lib.governance.gate import *  # noqa: F403  MOVED
