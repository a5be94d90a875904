from fairness_lib.governance.lifecycle import *  # noqa: F403  MOVED
