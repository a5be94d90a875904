from fairness_lib.jobs.diagnose import *  # noqa: F403  MOVED
