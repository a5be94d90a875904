from fairgate.deployments.servers import *  # noqa: F403  # MOVED
