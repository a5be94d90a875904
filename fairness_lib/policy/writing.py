"""Writes names and values as TOML, so that no text from a data file can become a key of a policy."""

import json
import re
import textwrap
from collections.abc import Mapping

from fairness_lib.text import printable

WIDTH = 100


def toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else toml_value(name)


def toml_value(value: object) -> str:
    if isinstance(value, Mapping):
        pairs = ", ".join(f"{toml_key(key)} = {toml_value(each)}" for key, each in value.items())
        return f"{{ {pairs} }}" if pairs else "{}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(toml_value, value))}]"
    text = json.dumps(value, ensure_ascii=False)
    return re.sub(r"[\x7f-\x9f\u2028-\u202e\u2066-\u2069]", lambda found: f"\\u{ord(found[0]):04x}", text)


def setting(key: str, value: object, why: str = "") -> str:
    """Return the line `key = value`, with `why` as its comment."""
    return f"{toml_key(key)} = {toml_value(value)}" + (f"  # {_one_line(why)}" if why else "")


def comment(text: str, *, bullet: bool = False) -> str:
    first, rest = ("- ", "  ") if bullet else ("", "")
    lines = textwrap.wrap(
        _one_line(text), WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    )
    return "\n".join(f"# {line}" for line in lines)


def _one_line(text: str) -> str:
    return printable(" ".join(text.split()))
