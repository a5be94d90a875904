from fairness_lib.report.sections.audit_summary import *  # noqa: F403  MOVED
