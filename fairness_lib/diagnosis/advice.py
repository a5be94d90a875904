from fairness_lib.diagnosis.remedies import *  # noqa: F403  MOVED
