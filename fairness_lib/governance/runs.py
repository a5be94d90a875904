from fairness_lib.jobs.review import *  # noqa: F403  MOVED
