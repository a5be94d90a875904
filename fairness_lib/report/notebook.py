from fairness_lib.report.html import *  # noqa: F403  MOVED
