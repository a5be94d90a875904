"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import atexit
import errno
import gc
import io
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Annotated, Any

import typer

from fairgate.deployments.cli import auditing, reviewing, running, serving, starting
from fairgate.deployments.cli.common import with_groups
from fairgate.tasks.progress import tell
from fairness_lib.errors import FairgateError, Refusal
from fairness_lib.files import remove_unfinished

# In the order of `--help`.
_COMMANDS: list[Callable[..., None]] = [
    starting.init, starting.check, starting.diagnose, starting.simulate,
    running.demo, running.run, running.extend, auditing.audit,
    reviewing.approve, reviewing.reject, reviewing.status, reviewing.history,
    reviewing.rollback, reviewing.suspend, reviewing.resume, reviewing.acknowledge, reviewing.approvers,
    serving.console, serving.invite, serving.sessions, serving.revoke,
    auditing.predict, auditing.monitor,
    reviewing.report, reviewing.verify, reviewing.export, reviewing.gc, reviewing.erase, reviewing.recover,
    serving.serve, serving.notify,
]  # fmt: skip


def build() -> typer.Typer:
    app = typer.Typer(
        help="Retrain a model that decides about people, and publish it only with evidence that it is "
        "within a written fairness policy. Exit status: 0 done, 3 the gate said no, 2 bad input.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback(invoke_without_command=True)(_options)
    for command in _COMMANDS:
        app.command()(with_groups(command))
    return app


@cache
def _commands() -> Any:
    return typer.main.get_command(build())


def _options(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    if version:
        from importlib import metadata

        print(f"fairgate {metadata.version('fairgate')}")
        raise typer.Exit


def main() -> None:
    # Imports make a million lasting objects. Left alone, the collector walks them a dozen times, and at exit.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Signs, and users' own words, may be more than a terminal's encoding holds.
        sys.stdout.reconfigure(errors="replace")
    try:
        with _tidy_on_signals():
            _commands()(prog_name="fairgate")
    except FairgateError as error:
        refused = isinstance(error, Refusal)
        tell(f"{'Refused' if refused else 'Error'}: {error}{_as_options(error.keys)}")
        sys.exit(3 if refused else 2)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        tell("Error: the disk is full. Free some space (`fairgate gc` may help) and run this again.")
        sys.exit(2)


@contextmanager
def _tidy_on_signals() -> Iterator[None]:
    """Remove half-written files before dying of SIGTERM or SIGHUP. One that `nohup` ignores stays ignored."""
    known = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    in_main = threading.current_thread() is threading.main_thread()
    fatal = [number for number in known if in_main and signal.getsignal(number) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, _die)
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def _die(number: int, _frame: object) -> None:
    """An exception could be swallowed by a library, or wait for its threads, so this raises none."""
    remove_unfinished()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # The first process of a container outlives a signal that it does not handle.


def _as_options(keys: Sequence[str]) -> str:
    """Return a sentence that names this command's options for the settings at fault, if it has any."""
    command = _commands().commands.get(sys.argv[1]) if keys else None
    known = {option for parameter in (command.params if command else ()) for option in parameter.opts}
    options = [option for key in keys if (option := f"--{key.replace('_', '-')}") in known]
    return f" Here that is {' or '.join(options)}." if options else ""
