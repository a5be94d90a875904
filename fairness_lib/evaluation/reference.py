from fairness_lib.evaluation.explainers import *  # noqa: F403  MOVED
