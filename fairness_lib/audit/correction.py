from fairness_lib.audit.prediction_powered import *  # noqa: F403  MOVED
