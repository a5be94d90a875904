"""The tables of New York City's Local Law 144 (6 RCNY 5-301), from plain counts of people."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from fairness_lib.arrays import finite_or_none
from fairness_lib.audit.counts import Tally, count_rows
from fairness_lib.audit.judged_groups import find_group
from fairness_lib.audit.rates import RATES, divide
from fairness_lib.audit.rows import AuditRows, Name, is_known, spoken
from fairness_lib.errors import InputError
from fairness_lib.policy.decision_kind import DecisionKind
from fairness_lib.policy.schema import Policy
from fairness_lib.records.audit import Ll144Row, Ll144Table

# The law lets a category under this share be left out of the ratios.
MAY_LEAVE_OUT = 0.02


def require_countable(policy: Policy) -> None:
    """Raise unless the policy has yes-or-no decisions and recorded groups, as the law's tables need."""
    if policy.kind is not DecisionKind.YES_OR_NO:
        raise InputError(
            "Local Law 144 tables count people selected. For scores, leave out data.better and set "
            'decisions.favourable_from = "median".'
        )
    for name, attribute in policy.sensitive.items():
        if not attribute.measured:
            raise InputError(
                f"Local Law 144 tables need recorded categories, and {name!r} is only estimated."
            )


def ll144_tables(rows: AuditRows, policy: Policy) -> list[Ll144Table]:
    """Return tables of selection rates and impact ratios, by each attribute and each pair of them.

    Those for everyone come first, then those in each stratum that a rule is within.
    """
    names = list(policy.sensitive)
    scoring = policy.decisions is not None and policy.decisions.favourable_from == "median"
    return [
        {
            "title": f"{'Scoring' if scoring else 'Selection'} rates by {' and '.join(by)}"
            + (f", {spoken(within)}: {spoken(stratum)}" if within else ""),
            "by": list(by),
            "stratum": list(stratum),
            "rows": lines,
            "unknown": unknown,
        }
        for within in dict.fromkeys([(), *(rule.within for rule in policy.rule)])
        for by in [*combinations(names, 1), *combinations(names, 2)]
        if not set(by) & set(within)
        for stratum, lines, unknown in _tables(count_rows(rows, by, within), by, policy)
    ]


def _tables(tally: Tally, by: tuple[str, ...], policy: Policy) -> Iterator[tuple[Name, list[Ll144Row], int]]:
    """Yield each stratum, the lines of its table, and its number of people of unknown category."""
    named = np.zeros(len(tally.groups), bool)
    for name in (name for rule in policy.rule if rule.by == by for name in rule.must_judge):
        named |= find_group(name, tally.groups)
    least, known = min(policy.gate.min_group_share, MAY_LEAVE_OUT), is_known(tally.groups)
    for stratum, counts in zip(tally.strata, tally.counts, strict=True):
        sizes, selected = counts.sum(1), counts[:, RATES["selection_rate"].hits].sum(1)
        rates, present = divide(selected, sizes), known & (sizes > 0)
        kept = present & (named | (sizes >= least * sizes.sum() * (1 - 1e-12)))
        ratios = divide(rates, rates[kept].max(initial=0))
        rows: list[Ll144Row] = [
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
        yield stratum, rows, int(sizes[~known].sum())
