from fairness_lib.audit.interim_analyses import *  # noqa: F403  MOVED
