"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import errno
import sys
from importlib import import_module

import typer

from fairgate.deployments.cli.common import say
from fairness_lib.errors import InputError, Refusal

# Each module lists its functions in COMMANDS.
_MODULES = ("starting", "running", "auditing", "reviewing", "predicting", "reporting", "upkeep", "serving")


def build() -> typer.Typer:
    app = typer.Typer(
        help="Retrain a model that decides about people, and publish it only with evidence that it is "
        "within a written fairness policy. Exit status: 0 done, 3 the gate said no, 2 bad input.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for module in _MODULES:
        for command in import_module(f"{__name__}.{module}").COMMANDS:
            app.command()(command)
    return app


def main() -> None:
    try:
        build()(prog_name="fairgate")
    except (InputError, Refusal) as error:
        refused = isinstance(error, Refusal)
        say(f"{'Refused' if refused else 'Error'}: {error}")
        sys.exit(3 if refused else 2)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        say("Error: the disk is full. Free some space (`fairgate gc` may help) and run this again.")
        sys.exit(2)
