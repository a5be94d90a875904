from fairness_lib.report.sections.search import *  # noqa: F403  MOVED
