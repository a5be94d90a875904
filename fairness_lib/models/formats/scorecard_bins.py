"""Reads the text of a scorecard's bins: ranges of numbers, lists of categories, and the special words."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa

from fairness_lib.data.tables.values import as_floats, decimal_mark, plain_numbers
from fairness_lib.errors import InputError

MISSING = ("missing", "(missing)", "nan", "null", "blank", "(blank)")
CATCH_ALL = ("else", "otherwise", "all other", "all others", "any other", "all else", "catch-all", "*")
# Among ranges these mean the same. Among categories they may well be names.
MISSING_NUMBER, OTHER_NUMBER = ("na", "n/a", "none"), ("other", "others")
# scorecardpy and R's scorecard join the members of a bin with this.
JOINER = "%,%"

_SIGNS = str.maketrans({"≤": "<=", "≥": ">=", "−": "-", "–": "-", "∞": "inf", "$": "", "€": "", "£": ""})
_DIGITS = r"(?:\d+(?:[.,' ]\d{3})*(?:[.,]\d+)?|\.\d+)(?:e[+-]?\d+)?"
_EDGE = rf"[+-]?(?:{_DIGITS}(?: ?%)?|inf(?:inity)?)|low|high"
_LOW, _HIGH = rf"(?P<low>{_EDGE})", rf"(?P<high>{_EDGE})"
_OPENS, _CLOSES = r"(?P<opens>[\[(\]])", r"(?P<closes>[\])\[])"
# These are compiled on first use, since deciding with a scorecard needs none of them.
_RANGES = (
    rf"{_OPENS} ?{_LOW} ?(?:; ?|, ){_HIGH} ?{_CLOSES}",
    # With no space after it, the only comma is the one between the ends.
    rf"(?=[^,]*,[^,]*$){_OPENS} ?{_LOW} ?,{_HIGH} ?{_CLOSES}",
    rf"(?:x ?)?(?P<closes><=?) ?{_HIGH}",
    rf"(?:x ?)?(?P<opens>>=?) ?{_LOW}",
    rf"{_LOW} ?\+",
    rf"{_LOW} ?(?P<opens><=?) ?[a-z_]\w* ?(?P<closes><=?) ?{_HIGH}",
    rf"(?P<opens>>=?)? ?{_LOW} ?(?:-|to) ?(?P<closes><=?)? ?{_HIGH}",
    rf"(?P<opens>>=?) ?{_LOW} ?(?:and|&|,) ?(?P<closes><=?) ?{_HIGH}",
    rf"(?:= ?)?(?P<low>(?P<high>[+-]?{_DIGITS}(?: ?%)?))",
)
_QUOTED = r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)\""""
# An array as NumPy or pandas prints it, which is how optbinning writes a bin of categories.
_PRINTED = r"(?s)(?:<\w+>\s*|Index\()?\[(.*?)\](?:\s*(?:Length:|Categories \(|, dtype=).*)?"


@dataclass(frozen=True)
class Range:
    """The numbers from `start` up to, and not including, `end`."""

    start: float
    end: float

    @property
    def is_one_value(self) -> bool:
        return self.end == _after(self.start)

    @property
    def is_open_ended(self) -> bool:
        return math.isinf(self.start) or math.isinf(self.end)


def _after(number: float) -> float:
    return number if math.isinf(number) else math.nextafter(number, math.inf)


def _match(text: str) -> re.Match[str] | None:
    plain = " ".join(text.translate(_SIGNS).casefold().split())
    return next(filter(None, (re.fullmatch(form, plain) for form in _RANGES)), None)


def is_numeric(text: str) -> bool:
    """Return whether the text is one number, or a range of them."""
    return _match(text) is not None


def is_range(text: str) -> bool:
    return (match := _match(text)) is not None and match.re.pattern != _RANGES[-1]


def is_value(text: str) -> bool:
    return is_numeric(text) and not is_range(text)


def is_printed_list(text: str) -> bool:
    """Return whether the text is a list in square brackets that could not also be a range."""
    return bool(re.fullmatch(_PRINTED, text)) and not is_numeric(text)


def is_interval(text: str) -> bool:
    """Return whether the text is a range in brackets that could not also be a list, as `[1, 2]` could."""
    return is_numeric(text) and text[0] in "[(]" and text[0] + text[-1] != "[]"


def mark_of_edges(texts: Iterable[str], of_points: str | None) -> str | None:
    """Return the decimal mark of the bins. A spreadsheet changes only that of the points."""
    # A lone "1,2" proves nothing, since it may be a list.
    matches = filter(None, map(_match, filter(is_range, texts)))
    edges = [edge for match in matches for end in ("low", "high") if (edge := match.groupdict().get(end))]
    if mark := decimal_mark(edges):
        return mark
    if of_points == "," and (unsure := next((edge for edge in edges if "." in edge), None)):
        raise InputError(f"{unsure!r} in a bin is ambiguous beside decimal commas. Write it with no point.")
    return of_points


def range_of(text: str, decimal: str | None) -> Range:
    """Return the numbers that a bin's text covers. An end is included unless its sign says otherwise."""
    match = _match(text)
    assert match is not None
    parts = match.groupdict()
    low, high = (_number(parts.get(end) or end, decimal) for end in ("low", "high"))
    start = _after(low) if parts.get("opens") in ("(", "]", ">", "<") else low
    end = high if parts.get("closes") in (")", "[", "<") else _after(high)
    if not start < end:
        rounded = "Its ends were rounded: give more digits, as optbinning does after fit(..., show_digits=8)."
        raise InputError(
            f"the bin {text!r} holds no number. {rounded if low == high else 'Write its lower end first.'}"
        )
    return Range(start, end)


def _number(text: str, decimal: str | None) -> float:
    if text in ("low", "high") or "inf" in text:
        return -math.inf if text.startswith(("low", "-")) else math.inf
    if math.isnan(number := as_floats(plain_numbers(pa.array([text]), decimal))[0]):
        raise InputError(f"{text!r} in a bin is ambiguous. Write it with no mark between thousands.")
    return float(number)


def members(text: str, *, joined: bool, lists: bool, decimal: str | None) -> list[str]:
    """Return the values or ranges that a bin lists.

    In a `joined` table, only `JOINER` parts them. `[1, 2]` is a range, unless its feature has `lists`.
    """
    if joined:
        return [each.strip() for each in text.split(JOINER)]
    if printed := (lists and re.fullmatch(_PRINTED, text)) or re.fullmatch(r"\{(.*)\}", text):
        inside = re.sub(r"np\.\w+\((.*?)\)", r"\1", printed[1])
        if "..." in re.sub(_QUOTED, "", inside):
            raise InputError(f"the bin {text[:60]!r} was shortened when it was printed. List all its values.")
        # NumPy parts numbers by spaces alone, and prints 2.0 as "2.".
        if re.fullmatch(r"(\s*(-?[\d.]+|True|False|nan)(?!\S))+\s*", inside):
            return [each.removesuffix(".") for each in inside.split()]
        return _split(inside)
    # "1,2" is a list, unless the file has decimal commas.
    if is_numeric(text) and (decimal == "," or not re.fullmatch(r"-?\d+,\d{1,2}", text)):
        return [text]
    rest = re.fullmatch(r"(?i)(.+?)(?: or |[,;|] ?)(missing)", text)
    return [rest[1], rest[2]] if rest and is_numeric(rest[1]) else _split(text)


def _split(text: str) -> list[str]:
    """Split at semicolons or bars, or else at commas. A quoted value stays whole."""
    marks = ";|" if re.search("[;|]", re.sub(_QUOTED, "", text)) else ","
    found = re.findall(rf"\s*(?:{_QUOTED}|([^{marks}]+))", text)
    values = (re.sub(r"\\(['\"\\])", r"\1", single + double) + bare for single, double, bare in found)
    return [value.strip() for value in values if value.strip()]
