"""Decides whether a column of SPSS or Stata means its codes or their labels, and holds a policy to that."""

import re
from collections.abc import Mapping, Sequence

import pandas as pd

from fairness_lib.data.tables.cells import NUMBER
from fairness_lib.data.tables.headers import Request
from fairness_lib.errors import InputError
from fairness_lib.text import match_key, tidy

Labels = Mapping[object, str]


def means_its_codes(column: pd.Series, labels: Labels, request: Request) -> bool:
    """Return whether labels only mark a few points of a scale, as "89 or older" does among ages.

    `labels` are all that are declared, so the answer does not depend on which labelled codes occur.
    """
    if request.is_numeric(name := str(column.name)):
        spelled = {code: label.strip().rstrip("%") for code, label in labels.items()}
        numbers = {code: text for code, text in spelled.items() if re.match(NUMBER, text)}
        # Where 1 is labelled "0", the codes are not the measurement, whatever the other labels say.
        recoded = any(tidy(code) != tidy(text) for code, text in numbers.items())
        return len(numbers) < len(labels) and not recoded
    unlabelled = sum(code not in labels for code in column.dropna().unique())
    return request.treatment(name) == "clean" and unlabelled > len(labels)


def require_listed_as_read(
    origin: str, name: str, readings: Sequence[tuple[object, object]], request: Request
) -> None:
    """Raise if a policy lists a label's code, or a code's label, since that would match no row.

    Each of `readings` is a spelling that is not read, and the one that is read in its place.
    """
    read = {match_key(used) for _, used in readings}
    for column, key, values in request.listed:
        listed = set(map(match_key, values)) if match_key(column) == match_key(name) else set()
        for unused, used in readings:
            if match_key(unused) in listed - read and match_key(used) not in listed:
                raise InputError(
                    f"{origin}: {key} lists {_shown(unused)}, which this file's value labels make "
                    f"{_shown(used)} in {name!r}. List {_shown(used)}.",
                    keys=(key,),
                )


def _shown(value: object) -> str:
    return repr(value) if isinstance(value, str) else tidy(value)
