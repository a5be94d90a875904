"""Takes a policy as a caller in Python has it: a path, TOML text or a dict."""

import os
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from fairness_lib.errors import InputError
from fairness_lib.limits import MAX_POLICY_BYTES
from fairness_lib.policy.loading import explain, load_policy, parse_policy
from fairness_lib.policy.schema import Policy

Given = str | os.PathLike[str] | Mapping[str, Any]
Schema = TypeVar("Schema", bound=Policy)


def policy_from(given: Given, schema: type[Schema], source: str | None = None) -> Schema:
    """Return the policy, with `source` in place of any `data.source` of its own.

    Its paths are relative to its file, or else to the working folder.
    """
    if isinstance(given, Mapping):
        document, folder, origin = dict(given), Path.cwd(), "policy"
    elif isinstance(given, str) and "\n" in given:
        document, folder, origin = _in_text(given), Path.cwd(), "policy"
    elif isinstance(given, str | os.PathLike):
        path = Path(given).expanduser()
        document, folder, origin = _in_file(path), path.absolute().parent, str(path)
    else:
        raise InputError(f"policy is a path, TOML text or a dict, not {type(given).__name__}.")
    if source and isinstance(data := document.get("data", {}), Mapping):
        document["data"] = {**data, "source": source}
    try:
        policy = schema.model_validate(document)
    except ValidationError as error:
        raise InputError("\n".join(f"{origin}: {line}" for line in explain(error))) from None
    policy._folder = folder
    return policy


def _in_file(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, RecursionError):
        if path.stat().st_size <= MAX_POLICY_BYTES:
            return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    return load_policy(path).model_dump(exclude_unset=True)  # Raises, in the words of the commands.


def _in_text(text: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        return tomllib.loads(text)
    return parse_policy(text, folder=Path.cwd()).model_dump(exclude_unset=True)  # Raises likewise.
