from fairness_lib.audit.drift import *  # noqa: F403  MOVED
