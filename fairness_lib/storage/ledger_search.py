from fairness_lib.storage.ledger import *  # noqa: F403  MOVED
