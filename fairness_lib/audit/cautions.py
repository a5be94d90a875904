from fairness_lib.audit.blind_spots import *  # noqa: F403  MOVED
