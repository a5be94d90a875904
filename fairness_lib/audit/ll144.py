"""The tables of New York City's Local Law 144 (6 RCNY 5-301), from plain counts of people."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from fairness_lib.arrays import Document, finite_or_none
from fairness_lib.audit.counts import Tally, count_rows
from fairness_lib.audit.judged_groups import find_group
from fairness_lib.audit.rates import RATES, divide
from fairness_lib.audit.rows import AuditRows, is_known, spoken
from fairness_lib.errors import InputError
from fairness_lib.policy.schema import Policy

# The law lets a category under this share be left out of the ratios.
MAY_LEAVE_OUT = 0.02


def require_countable(policy: Policy) -> None:
    if policy.regression:
        raise InputError(
            "Local Law 144 tables count people selected. For scores, leave out data.better and set "
            'decisions.favourable_from = "median".'
        )
    for name, attribute in policy.sensitive.items():
        if not attribute.measured:
            raise InputError(
                f"Local Law 144 tables need recorded categories, and {name!r} is only estimated."
            )


def ll144_tables(rows: AuditRows, policy: Policy) -> list[Document]:
    """By each attribute and each pair of them: for everyone, then in each stratum that a rule is within."""
    names = list(policy.sensitive)
    scoring = policy.decisions is not None and policy.decisions.favourable_from == "median"
    return [
        {
            "title": f"{'Scoring' if scoring else 'Selection'} rates by {' and '.join(by)}"
            + (f", {spoken(within)}: {spoken(table['stratum'])}" if within else ""),
            "by": list(by),
            **table,
        }
        for within in dict.fromkeys([(), *(rule.within for rule in policy.rule)])
        for by in [*combinations(names, 1), *combinations(names, 2)]
        if not set(by) & set(within)
        for table in _tables(count_rows(rows, by, within), by, policy)
    ]


def _tables(tally: Tally, by: tuple[str, ...], policy: Policy) -> Iterator[Document]:
    named = np.zeros(len(tally.groups), bool)
    for name in (name for rule in policy.rule if rule.by == by for name in rule.must_judge):
        named |= find_group(name, tally.groups)
    least, known = min(policy.gate.min_group_share, MAY_LEAVE_OUT), is_known(tally.groups)
    for stratum, counts in zip(tally.strata, tally.counts, strict=True):
        sizes, selected = counts.sum(1), counts[:, RATES["selection_rate"].hits].sum(1)
        rates, present = divide(selected, sizes), known & (sizes > 0)
        kept = present & (named | (sizes >= least * sizes.sum() * (1 - 1e-12)))
        ratios = divide(rates, rates[kept].max(initial=0))
        rows = [
            {
                "group": list(tally.groups[g]),
                "rows": int(sizes[g]),
                "selected": int(selected[g]),
                "rate": float(rates[g]),
                "impact_ratio": finite_or_none(ratios[g]) if kept[g] else None,
                "excluded": not kept[g],
            }
            for g in np.flatnonzero(present)
        ]
        yield {"stratum": list(stratum), "rows": rows, "unknown": int(sizes[~known].sum())}
