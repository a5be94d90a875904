from fairness_lib.diagnosis.findings import *  # noqa: F403  MOVED
