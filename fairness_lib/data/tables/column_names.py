"""What a column's name says about it."""

import re

# Each protected trait, and the words that name it.
_TRAITS = {
    "ethnicity": r"ethnic\w*|hispanic\w*|latin[oax]",
    "race": r"race|racial|minority|caste|indigenous|^(is )?(non ?)?(black|white|asian|caucasian)$",
    "sexual orientation": r"orientation|sexuality|lgbt\w*",
    "sex": r"sex[eo]?|gender\w*|female|male|woman|transgender|salutation|honorific|geschlecht",
    "national origin": r"nationality|citizen\w*|immigra\w+|birthplace|(country|place) of (birth|origin)"
    r"|(native|birth) (country|place)|national origin|foreign (born|worker)|^foreign$",
    "age": r"age[ds]?|age(band|group|cat|range)|dob|yob|born|birth(day|date|year)?|dateofbirth",
    "marital status": r"marital\w*|married|marriage|divorced|widowed|civil status",
    "religion": r"religio\w+|faith|creed",
    "disability": r"disabilit\w+|disabled|handicap\w*",
    "pregnancy": r"pregnan\w+|maternity",
    "veteran status": r"veteran",
}
# The age of one of these is nobody's.
_THINGS = r"account|acct|housing|house|home|building|property|vehicle|car|loan|credit|file|business|company"


def words_of(name: object) -> list[str]:
    """Return a name's words in lower case, however they are joined: `RaceDesc`, `race_1`, `DOBYear`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", str(name))
    return re.findall(r"[^\W\d_]+|\d+", spaced.lower()) or [""]


def mentions(name: object, pattern: str) -> bool:
    """Return whether whole words of a name match a regular expression."""
    return bool(re.search(rf"\b(?:{pattern})\b", " ".join(words_of(name))))


def trait_named(name: object) -> str | None:
    """Return the protected trait, such as "race", that a column of this name seems to record."""
    trait = next((trait for trait, pattern in _TRAITS.items() if mentions(name, pattern)), None)
    of_a_thing = mentions(name, rf"({_THINGS})( \w+)? age|age of( \w+)? ({_THINGS})")
    return None if trait == "age" and of_a_thing and not mentions(name, r"\w*(holder|owner)") else trait
