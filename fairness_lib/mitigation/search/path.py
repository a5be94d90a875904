from fairness_lib.mitigation.search.fixed_sequence import *  # noqa: F403  MOVED
