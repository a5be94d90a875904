"""Makes the cases of a swap test: each one shown under every group."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fairness_lib.data.tables.values import TEXT
from fairness_lib.errors import InputError, listing
from fairness_lib.limits import MAX_COUNTED


def swapped(cases: pd.DataFrame, variants: pd.DataFrame, *, by: Sequence[str] | str) -> pd.DataFrame:
    """Return each case once for each group, with its number in the column "pair".

    Parameters
    ----------
    cases : DataFrame
        A row for each résumé or application. In its text, "{name}" stands for the variant's column "name".
    variants : DataFrame
        What is swapped in, such as names with their groups. Its columns replace those of `cases`.
        A group's variants are drawn evenly, in a fixed random order.
    by : str or list of str
        The columns of `variants` that make a group.

    Returns
    -------
    DataFrame
        Decide on its rows, and audit them with `pairs=`, or with `pair = "pair"` in a policy.

    Raises
    ------
    InputError
        If `variants` lacks a column of `by` or has under two groups, or `cases` has a column "pair".

    Examples
    --------
    >>> import pandas as pd
    >>> from fairness_lib import swapped
    >>> names = pd.DataFrame({"name": ["Emily", "Greg"], "sex": ["female", "male"]})
    >>> swapped(pd.DataFrame({"text": ["{name}, nurse"]}), names, by="sex")
       pair          text   name     sex
    0     1  Emily, nurse  Emily  female
    1     1   Greg, nurse   Greg    male
    """
    by = [by] if isinstance(by, str) else list(by)
    if absent := [name for name in by if name not in variants]:
        raise InputError(f"variants has no column {listing(absent)}")
    if "pair" in cases or "pair" in variants:
        raise InputError('the column "pair" would be replaced, so rename it')
    groups = list(variants.groupby(by, sort=False, observed=True).indices.values())
    if len(groups) < 2 or len(groups) * len(cases) > MAX_COUNTED:
        raise InputError(f"a swap needs two groups or more, and makes at most {MAX_COUNTED:,} rows")
    draw = np.random.default_rng(0).permutation
    chosen = variants.iloc[np.ravel([draw(np.resize(own, len(cases))) for own in groups], "F")]
    origin = np.arange(len(cases)).repeat(len(groups))
    rows = cases.drop(columns=list(variants), errors="ignore").iloc[origin].reset_index(drop=True)
    for column in rows.select_dtypes(["object", "string", "category"]):
        for name, values in chosen.items():
            if rows[column].astype(TEXT).str.contains(mark := f"{{{name}}}", regex=False).any():
                both = zip(rows[column], values, strict=True)
                rows[column] = [
                    own.replace(mark, str(new)) if isinstance(own, str) else own for own, new in both
                ]
    rows.insert(0, "pair", origin + 1)
    return rows.join(chosen.reset_index(drop=True))
