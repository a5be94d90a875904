from fairness_lib.pipeline.earlier_runs import *  # noqa: F403  MOVED
