"""Looks a text up among the words and patterns that `words.toml` lists."""

import re
import tomllib
import unicodedata
from collections import defaultdict
from functools import cache
from importlib.resources import files

# Chinese, Japanese and Korean, whose words are joined with no space.
_UNSPACED = re.compile("[\u3040-\u9fff\uac00-\ud7af]")
_BREAKS = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[\s\d!-/:-@\[-`{-~\u2010-\u2027]+")


def meanings_in(text: object) -> list[str]:
    """Return what a name or value speaks of: "unknown", "things", "birth" or a protected trait."""
    spaced = _BREAKS.sub(" ", unicodedata.normalize("NFKC", str(text))).replace("İ", "i").casefold()
    spaced = " ".join(["", *spaced.split(), ""])
    return [meaning for meaning, pattern in _patterns().items() if pattern.search(spaced)]


@cache
def _patterns() -> dict[str, re.Pattern[str]]:
    words = defaultdict[str, list[str]](list)
    for language in tomllib.loads(files(__package__).joinpath("words.toml").read_text("utf-8")).values():
        for meaning, own in language.pop("patterns", {}).items():
            words[meaning] += own
        for meaning, own in (language.pop("traits", {}) | language).items():
            words[meaning] += [re.escape(word if _UNSPACED.search(word) else f" {word} ") for word in own]
            words[meaning] += [re.escape(f" {_plain(word)} ") for word in own if len(word) > 4]
    return {meaning: re.compile("|".join(own)) for meaning, own in words.items()}


def _plain(word: str) -> str:
    return unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", word)))
