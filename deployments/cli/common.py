"""Options and output that the commands share."""

import inspect
import json
import os
import shlex
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from fairgate.tasks.progress import tell
from fairness_lib.text import printable, without_secrets

if TYPE_CHECKING:
    from fairness_lib.policy.schema import Policy
    from fairness_lib.storage.store import Store

DEFAULT_STORE = ".fairgate"

Names = list[str] | None
PolicyPath = Annotated[Path, Argument(metavar="POLICY", help="The policy file.")]
RunArgument = Annotated[str, Argument(metavar="RUN", help="The run's id, or the start of it.")]
NameArgument = Annotated[str, Argument(metavar="NAME", help="The model's name, as in its policy.")]
StoreOption = Annotated[
    str, Option("--store", envvar="FAIRGATE_STORE", help="The store: a folder or an fsspec URL.")
]
LedgerOption = Annotated[
    str | None, Option("--ledger", envvar="FAIRGATE_LEDGER", help="A PostgreSQL URL, for a shared ledger.")
]
AuthorOption = Annotated[
    str | None, Option("--by", help="The run's author, who cannot approve it. By default, the system user.")
]
ForceOption = Annotated[bool, Option("--force", help="Replace a file that this command did not write.")]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON document.")]

_FORMAT_OPTIONS = {
    "separator": Annotated[str | None, Option(help="The character between DATA's fields.")],
    "decimal": Annotated[str | None, Option(help="DATA's decimal mark: . or ,")],
    "encoding": Annotated[str | None, Option(help="DATA's text encoding, such as cp1252.")],
    "sheet": Annotated[str | None, Option(help="The sheet of a workbook.")],
    "date_format": Annotated[str | None, Option(help="How DATA spells dates, such as %d/%m/%Y.")],
    "skip_rows": Annotated[int | None, Option(help="Lines to pass over at the top of DATA.")],
    "comment": Annotated[str | None, Option(help="What starts a comment line in DATA.")],
    "missing": Annotated[Names, Option(help="One more value that means missing. Repeatable.")],
    "columns": Annotated[Names, Option(help="Names for DATA with no header; repeat, or join with commas.")],
}


def with_format_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options that say how DATA is spelt. It gets them, checked, as its last parameter."""

    @wraps(command)
    def with_stated(**given: Any) -> None:
        from fairness_lib.models.serving.new_rows import stated_format

        options = {name: given.pop(name) for name in _FORMAT_OPTIONS}
        if options["columns"]:
            options["columns"] = ",".join(options["columns"])
        command(**given, stated=stated_format(**options))

    *own, _ = inspect.signature(command).parameters.values()
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in _FORMAT_OPTIONS.items()
    ]
    with_stated.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    return with_stated


def open_policy(path: Path) -> "Policy":
    from fairness_lib.policy.loading import load_policy

    return load_policy(path)


def open_store(store: str, ledger: str | None) -> "Store":
    from fairness_lib.storage.store import Store

    return Store.open(store, ledger)


def close_flow_runs(store: "Store", run: str) -> None:
    """End the flow runs that waited for a request, once a command has decided it.

    Only this user's configured server is tried. Where that fails, `serve` does it later.
    """
    from fairness_lib.governance.state import find_run

    try:
        model, request = find_run(store, run)
        if request.flow_runs or os.environ.get("PREFECT_API_URL"):
            from fairgate.deployments.servers import configure

            configure()
            from fairgate.tasks.waiting import follow_decision

            follow_decision(store, model, request)
    except Exception as error:  # The decision stands in the ledger, whatever Prefect's client raises.
        tell(f"Warning: the waiting flow run was not closed, so `fairgate serve` will do it: {error}")


def store_option(store: str) -> str:
    """Return what a suggested command must repeat to use the same store."""
    return "" if store == DEFAULT_STORE else f" --store {shlex.quote(without_secrets(store))}"


def show(text: str) -> None:
    """Print a result at once: under a service manager, standard output is a pipe that would delay it."""
    print(printable(without_secrets(text)), flush=True)


def show_json(document: Mapping[str, object]) -> None:
    from fairness_lib.report.wording import worded

    print(json.dumps({"format": 1, **worded(document)}, indent=2, allow_nan=False), flush=True)


def show_result(document: Mapping[str, object], text: str, as_json: bool) -> None:
    """Print a command's result: the document if JSON was asked for, and otherwise the text."""
    if as_json:
        show_json(document)
    else:
        show(text)


def shortest(path: str) -> str:
    """Return a path from the working folder, if it lies below that."""
    return str(Path(path).relative_to(Path.cwd())) if Path(path).is_relative_to(Path.cwd()) else path


def minute(at: str) -> str:
    return f"{datetime.fromisoformat(at):%Y-%m-%d %H:%M} UTC"
