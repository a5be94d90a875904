"""Runs the command line as a user does."""

import contextlib
import io
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

from fairgate.deployments.cli import main

FAIRGATE = str(Path(sys.executable).with_name("fairgate"))


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def fairgate(*arguments):
    """In this process, which saves the imports. A fault of ours is raised."""
    out, err, status = io.StringIO(), io.StringIO(), 0
    with (
        patch.object(sys, "argv", ["fairgate", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            status = stop.code or 0
    return Result(status, out.getvalue(), err.getvalue())


def fairgate_process(*arguments, **options):
    done = subprocess.run([FAIRGATE, *map(str, arguments)], capture_output=True, text=True, **options)
    return Result(done.returncode, done.stdout, done.stderr)


@contextlib.contextmanager
def listening(*arguments, program=FAIRGATE, **options):
    """Runs `console` until the block ends, and yields the lines that it printed at its start."""
    with subprocess.Popen(
        [program, *map(str, arguments)], stdout=subprocess.PIPE, text=True, **options
    ) as process:
        try:
            lines = [process.stdout.readline()]
            while "Ctrl-C" not in lines[-1]:
                assert lines[-1], "it ended by itself"
                lines.append(process.stdout.readline())
            yield lines
        finally:
            process.terminate()
