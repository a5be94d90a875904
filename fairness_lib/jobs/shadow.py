from fairness_lib.jobs.extend import *  # noqa: F403  MOVED
