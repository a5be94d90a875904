from fairness_lib.models.training.calibration import *  # noqa: F403  MOVED
