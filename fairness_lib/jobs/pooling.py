from fairness_lib.pipeline.kept_rows import *  # noqa: F403  MOVED
