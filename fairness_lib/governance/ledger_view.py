from fairness_lib.governance.state import *  # noqa: F403  MOVED
