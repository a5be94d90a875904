"""Takes a policy as a caller in Python has it: a path, TOML text or a dict."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fairness_lib.errors import InputError
from fairness_lib.policy.loading import Schema, parse_document, read_document, validated

Given = str | os.PathLike[str] | Mapping[str, Any]


def policy_from(given: Given, schema: type[Schema], source: str | None = None) -> Schema:
    """Return the policy, with `source` in place of any `data.source` of its own.

    Its paths are relative to its file, or else to the working folder.
    """
    if isinstance(given, Mapping):
        document, folder, origin = dict(given), Path.cwd(), "policy"
    elif isinstance(given, str) and "\n" in given:
        document, folder, origin = parse_document(given, "policy"), Path.cwd(), "policy"
    elif isinstance(given, str | os.PathLike):
        path = Path(given).expanduser()
        document, folder, origin = read_document(path), path.absolute().parent, str(path)
    else:
        raise InputError(f"policy is a path, TOML text or a dict, not {type(given).__name__}.")
    if source and isinstance(data := document.get("data", {}), Mapping):
        document["data"] = {**data, "source": source}
    return validated(document, schema, folder, origin)
