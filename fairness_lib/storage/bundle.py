from fairness_lib.storage.store import *  # noqa: F403  MOVED
