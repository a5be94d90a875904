from fairgate.tasks.stages import *  # noqa: F403  # MOVED
