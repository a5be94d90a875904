from fairness_lib.report.views import *  # noqa: F403  MOVED
