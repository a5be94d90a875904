"""Reads a policy from a file, TOML text or a dict, and turns what is wrong with it into plain messages."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from fairness_lib.errors import InputError
from fairness_lib.limits import MAX_POLICY_BYTES
from fairness_lib.policy.inputs import FileFormat
from fairness_lib.policy.schema import Policy

SomePolicy = TypeVar("SomePolicy", bound=Policy)
_PATTERNS_IN_WORDS = {
    "name": "use a letter or digit, then up to 99 letters, digits, spaces, dots, dashes or underscores",
    "separator": r'give one character, such as ";" or "\t"',
    "estimator": 'give an import path, such as "sklearn.ensemble.RandomForestClassifier"',
    "alias": "use letters, digits, dashes and underscores",
}

Given = str | os.PathLike[str] | Mapping[str, Any]


def load_policy(path: str | Path) -> Policy:
    path = Path(path)
    return _validated(read_document(path), Policy, path.absolute().parent, str(path))


def parse_policy(text: str, *, folder: Path, origin: str = "policy") -> Policy:
    """Return the policy in TOML text. Its paths are relative to `folder`; `origin` names it in errors."""
    return _validated(_parse_document(text, origin), Policy, folder, origin)


def read_document(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_POLICY_BYTES:
            raise InputError(
                f"{path}: a policy is at most {MAX_POLICY_BYTES:,} bytes. Is this the data file?"
            )
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. `fairgate init DATA` writes a policy.") from None
    except UnicodeError:
        raise InputError(f"{path}: this is not UTF-8 text. Save the policy as UTF-8.") from None
    return _parse_document(text, str(path))


def parse_file_format(**keys: object) -> FileFormat:
    """Check keys of a file's format that were given outside a policy. An error names them in `keys`."""
    try:
        return FileFormat.model_validate(keys)
    except ValidationError as error:
        wrong = dict.fromkeys(str(step) for problem in error.errors() for step in problem["loc"][:1])
        raise InputError("\n".join(explain(error)), keys=list(wrong)) from None


def explain(error: ValidationError) -> list[str]:
    """Return one plain line for each key that failed validation."""
    lines: dict[str, str] = {}
    for problem in error.errors():
        # Pydantic adds a step for each member of a union; users only know keys and positions.
        steps = [s for s in problem["loc"] if s not in ("bool", "int", "float", "str") and "[" not in str(s)]
        key = "".join(f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in steps).lstrip(".")
        if problem["type"] == "too_short" and any(known.startswith(key) for known in lines):
            continue
        message = "is required" if problem["type"] == "missing" else problem["msg"]
        if problem["type"] == "string_pattern_mismatch":
            message = _PATTERNS_IN_WORDS.get(str(steps[-1]), message)
        lines.setdefault(key, message.removeprefix("Value error, "))
    return [f"{key}: {message}" if key else message for key, message in lines.items()]


def policy_from(
    given: Given, schema: type[SomePolicy], source: str | None = None, fitted: str | None = None
) -> SomePolicy:
    """Return the policy, with `source` and `fitted` in place of any `data.source` and `model.fitted`.

    Its paths are relative to its file, or else to the working folder.
    """
    if isinstance(given, Mapping):
        document, folder, origin = dict(given), Path.cwd(), "policy"
    elif isinstance(given, str) and "\n" in given:
        document, folder, origin = _parse_document(given, "policy"), Path.cwd(), "policy"
    elif isinstance(given, str | os.PathLike):
        path = Path(given).expanduser()
        document, folder, origin = read_document(path), path.absolute().parent, str(path)
    else:
        raise InputError(f"policy is a path, TOML text or a dict, not {type(given).__name__}.")
    if source and isinstance(data := document.get("data", {}), Mapping):
        document["data"] = {**data, "source": source, "query": None}
    if fitted and isinstance(model := document.get("model", {}), Mapping):
        document["model"] = {**model, "fitted": fitted}
    return _validated(document, schema, folder, origin)


def _parse_document(text: str, origin: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f'{origin}: not valid TOML: {error}. Text goes in "straight quotes".') from None


def _validated(document: dict[str, Any], schema: type[SomePolicy], folder: Path, origin: str) -> SomePolicy:
    try:
        policy = schema.model_validate(document)
    except ValidationError as error:
        raise InputError("\n".join(f"{origin}: {line}" for line in explain(error))) from None
    policy._folder = folder
    return policy
