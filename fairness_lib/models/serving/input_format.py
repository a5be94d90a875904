from fairness_lib.models.serving.new_rows import *  # noqa: F403  MOVED
