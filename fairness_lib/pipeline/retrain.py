from fairness_lib.jobs.assemble_run import *  # noqa: F403  # MOVED
