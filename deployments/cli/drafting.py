"""`fairgate init`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from fairgate.deployments.cli.common import (
    DEFAULT_STORE,
    JsonOption,
    StoreOption,
    show_result,
    tell,
    with_format_options,
)
from fairness_lib.errors import InputError, listing
from fairness_lib.text import printable

if TYPE_CHECKING:
    from fairness_lib.data.tables.reading import Table

Names = list[str] | None
_FEW_VALUES = 10


@with_format_options
def init(
    data: Annotated[list[str], typer.Argument(help="Files, folders, globs or URLs.")],
    label: Annotated[str | None, Option(help="The column of true outcomes.")] = None,
    favourable: Annotated[Names, Option(help="A label value that should get the help; repeatable.")] = None,
    better: Annotated[str | None, Option(help="For a numeric label: higher or lower.")] = None,
    sensitive: Annotated[Names, Option(help="Sensitive columns; repeat, or join with commas.")] = None,
    use: Annotated[str | None, Option(help="Picks the rule: lending, hiring or health.")] = None,
    name: Annotated[str | None, Option(help="The model's name; by default, the file's.")] = None,
    output: Annotated[Path, Option("--output", "-o", help="Where to write.")] = Path("policy.toml"),
    force: Annotated[bool, Option("--force", help="Replace an existing policy.")] = False,
    drop: Annotated[Names, Option(help="Columns not to read; repeat, or join with commas.")] = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
    **spelling: Any,
) -> None:
    """Write a commented starter policy for a data file. On a terminal, asks for what is missing."""
    from fairness_lib.data.tables.sources import Snapshot
    from fairness_lib.data.tables.writing import write_bytes
    from fairness_lib.jobs import init_policy
    from fairness_lib.jobs.outputs import is_policy, refuse_overwrite, require_replaceable
    from fairness_lib.jobs.policy_draft import CONFIRM, Draft, preset_for
    from fairness_lib.models.serving.new_rows import stated_format
    from fairness_lib.policy.inputs import Attribute, FileFormat
    from fairness_lib.report.wording.table import say

    question = preset_for(use, numeric=better is not None).question
    stated = FileFormat.model_validate(stated_format(**spelling))
    snapshot = Snapshot.take(data, Path.cwd())
    files, named = snapshot.files, [*filter(None, [label]), *_split(sensitive)]
    require_replaceable(output, is_policy, force=True, store=store, inputs=files)
    refuse_overwrite([output], force=force)
    table, found = init_policy.survey(files, stated, named, _split(drop))
    label = label or _ask_label(table)
    if not (favourable or better):
        favourable, better = _ask_what_helps(table, label, question)
    draft = Draft(
        name=name or init_policy.name_from(data[0]),
        sources=[_as_seen_from(output, source) for source in data],
        spelling=found,
        label=label,
        favourable=favourable or [],
        better=better,
        sensitive=dict.fromkeys(_split(sensitive) or _ask_sensitive(table, label), Attribute()),
        preset=preset_for(use, numeric=better is not None),
        dropped=dict.fromkeys(_split(drop), ""),
    )
    init_policy.complete(draft, table)
    write_bytes(output, draft.text().encode())
    to_confirm = draft.to_confirm()
    notes = [
        note for note in dict.fromkeys(map(say, [*snapshot.notes, *table.notes])) if note not in to_confirm
    ]
    notes += [f"Dropped: {why}" for why in draft.drop_notes()]
    written = {
        "policy": str(output),
        "name": draft.name,
        "rule": draft.preset.why,
        "notes": notes + to_confirm,
    }
    lines = [f"Wrote {output}, with a rule for {listing(draft.sensitive)}.", draft.preset.why]
    lines += [*(f"  {note}" for note in notes), CONFIRM, *(f"  - {item}" for item in to_confirm)]
    show_result(written, "\n".join([*lines, f"Read it, then: fairgate check {output}"]), as_json)


def _split(given: Names) -> list[str]:
    return [name.strip() for each in given or () for name in each.split(",") if name.strip()]


def _as_seen_from(policy: Path, source: str) -> str:
    if "://" in source or Path(source).is_absolute() or source.startswith("~"):
        return source
    return Path(os.path.relpath(source, policy.parent.resolve())).as_posix()


def _ask(question: str, choices: str, option: str, default: str | None = None) -> str:
    if not sys.stdin.isatty():
        raise InputError(f"{question}? Say so with {option}. {choices}")
    tell(choices)
    return typer.prompt(printable(question), default, err=True).strip()


def _ask_label(table: "Table") -> str:
    from fairness_lib.jobs.init_policy import likely_label

    choices = f"The columns are {listing(table.frame, 60)}. (If these are values, give --columns.)"
    return _ask("Which column holds the true outcome", choices, "--label", likely_label(table))


def _ask_what_helps(table: "Table", label: str, question: str) -> tuple[list[str], str | None]:
    """Ask which outcome helps a person. A wrong guess would turn every audit upside down."""
    from fairness_lib.data.tables.values import looks_numeric, to_names

    values = to_names(table[label]).categories
    if len(values) > _FEW_VALUES and looks_numeric(table[label]):
        choices = f"{label!r} holds {len(values):,} different numbers."
        return [], _ask("Is higher or lower better for a person", choices, "--better").lower()
    answer = _ask(question.format(label=repr(label)), f"It holds {listing(values)}.", "--favourable")
    return ([answer] if answer in values else _split([answer])), None


def _ask_sensitive(table: "Table", label: str) -> list[str]:
    from fairness_lib.jobs.init_policy import likely_sensitive

    likely = [name for name in likely_sensitive(table) if name != table[label].name]
    if likely and not sys.stdin.isatty():
        tell(f"Taking {listing(likely)} as sensitive, by their names. Choose others with --sensitive.")
        return likely
    question, choices = "Which columns are sensitive", f"The columns are {listing(table.frame, 60)}."
    return _split([_ask(question, choices, "--sensitive", printable(", ".join(likely)) or None)])
