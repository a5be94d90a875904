from fairness_lib.report.charts import *  # noqa: F403  MOVED
