from fairgate.deployments.cli.common import close_flow_runs as close_flow_runs  # MOVED
