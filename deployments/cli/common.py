"""Options and output that the commands share."""

import json
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from fairness_lib.text import printable, without_secrets

DEFAULT_STORE = ".fairgate"

PolicyPath = Annotated[Path, typer.Argument(metavar="POLICY", help="The policy file.")]
StoreOption = Annotated[
    str, typer.Option("--store", envvar="FAIRGATE_STORE", help="The store: a folder or an fsspec URL.")
]
LedgerOption = Annotated[
    str | None,
    typer.Option("--ledger", envvar="FAIRGATE_LEDGER", help="A PostgreSQL URL, for a shared ledger."),
]
ForceOption = Annotated[bool, typer.Option("--force", help="Replace a file that this command did not write.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def store_option(store: str) -> str:
    """What a suggested command must repeat to use the same store."""
    return "" if store == DEFAULT_STORE else f" --store {shlex.quote(without_secrets(store))}"


def say(text: str) -> None:
    """Progress and complaints go to standard error, so that standard output can be parsed."""
    print(printable(without_secrets(text)), file=sys.stderr, flush=True)


def show(text: str) -> None:
    print(printable(without_secrets(text)))


def show_json(document: Mapping[str, object]) -> None:
    from fairness_lib.report.wording import worded

    print(json.dumps({"format": 1, **worded(document)}, indent=2, allow_nan=False))


def shortest(path: str) -> str:
    """Return a path from the working folder, if it lies below that."""
    return str(Path(path).relative_to(Path.cwd())) if Path(path).is_relative_to(Path.cwd()) else path
