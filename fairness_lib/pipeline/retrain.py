from fairness_lib.jobs.run import *  # noqa: F403  # MOVED
