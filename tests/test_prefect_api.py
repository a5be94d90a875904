"""fairgate uses only Prefect's public API, so that a release of Prefect does not break it."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCES = [
    path for folder in ("deployments", "flows", "tasks") for path in sorted((ROOT / folder).rglob("*.py"))
]
INNER = ("prefect.server", "prefect.events.worker", "prefect.flow_engine", "prefect.task_engine")
# Both are in Prefect's SDK reference, and the client has nothing in their place.
FROM_THE_SERVER = {"prefect.server.api.server.create_app", "prefect.server.schemas.schedules.CronSchedule"}
# These calls would bypass the server's rules, or make up what only a run should report.
FORGING = {"create_task_run", "set_task_run_state"}


def faults(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            within = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from filter(is_private, (within + alias.name for alias in node.names))
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            called, given = node.func.attr, {keyword.arg for keyword in node.keywords}
            forced = called == "set_flow_run_state" and ("force" in given or len(node.args) > 2)
            if forced or called in FORGING or "empirical_policy" in given:
                yield called


def is_private(name):
    package, *parts = name.split(".")
    hidden = any(part.startswith("_") and not part.endswith("__") for part in parts)
    return (
        package.startswith("prefect") and name not in FROM_THE_SERVER and (hidden or name.startswith(INNER))
    )


def test_no_private_import_forced_state_or_made_up_task_run():
    assert SOURCES
    assert [(path.name, fault) for path in SOURCES for fault in faults(path.read_text())] == []


@pytest.mark.parametrize(
    "source",
    [
        "import prefect._internal.concurrency",
        "from prefect.flow_runs import _observed_flow_pauses",
        "from prefect.server.database import provide_database_interface",
        "from prefect import server",
        "client.set_flow_run_state(run, state, force=True)",
        "client.update_flow_run(run, empirical_policy=policy)",
        "client.set_task_run_state(run, state)",
    ],
)
def test_each_kind_of_fault_is_found(source):
    assert list(faults(source))
