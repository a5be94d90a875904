"""The temporary server of a command that has none."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from importlib.metadata import version

import pytest

from support.prefect_server import without_prefect_settings

pytestmark = pytest.mark.server
PROGRAM = """
from fairgate.deployments.servers import any_server

with any_server() as wait:
    from prefect import flow, task

    for _ in range(2):
        wait()
        print(flow(name="one")(lambda: task(lambda: 1)())())
"""


def test_migrations_run_once_a_damaged_copy_is_replaced_and_nothing_else_is_left(tmp_path):
    home, scratch = tmp_path / "home", tmp_path / "scratch"
    scratch.mkdir()

    def run():
        environment = without_prefect_settings() | {"PREFECT_HOME": str(home), "TMPDIR": str(scratch)}
        done = subprocess.run(
            [sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True
        )
        assert (done.stdout, done.stderr, done.returncode) == ("1\n1\n", "", 0)
        assert not list(scratch.glob("fairgate-prefect-*"))
        (kept,) = home.glob("fairgate*")
        with closing(sqlite3.connect(kept)) as database:
            assert database.execute("SELECT * FROM flow_run").fetchall() == []
        return kept.stat().st_ino

    home.mkdir()
    (home / f"fairgate-{version('prefect')}.db").write_text("damaged")
    assert run() == run()
