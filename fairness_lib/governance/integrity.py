from fairness_lib.governance.verify import *  # noqa: F403  MOVED
