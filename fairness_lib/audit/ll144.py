"""The tables of New York City's Local Law 144 (6 RCNY 5-301), from counts of people."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array, finite_or_none
from fairness_lib.audit.comparisons import find_group
from fairness_lib.audit.rates import divide
from fairness_lib.audit.rows import AuditRows, Division, Name, is_known
from fairness_lib.errors import InputError
from fairness_lib.policy.metrics import DecisionKind
from fairness_lib.policy.schema import Policy
from fairness_lib.policy.steps import Step
from fairness_lib.records.audit import Ll144Row, Ll144Table
from fairness_lib.statements import Text, statement

# The law lets a category under this share be left out of the ratios.
MAY_LEAVE_OUT = 0.02


@dataclass(frozen=True)
class Basis:
    """What the tables need to know beyond the audited rows.

    `ids` has a key for each row's person. `weights` are as the file has them, not scaled.
    """

    ids: Array | None = None
    weights: Array | None = None
    median: float | None = None

    def at(self, rows: AuditRows, step: Step | None) -> "Basis":
        met = rows.meeting(step) if step else slice(None)
        ids, weights = (None if each is None else each[met] for each in (self.ids, self.weights))
        return Basis(ids, weights, self.median)

    def notes(self) -> list[Text]:
        """Return how the figures were counted."""
        notes: list[Text] = []
        if self.median is not None:
            notes.append(statement("ll144_median", median=self.median, weighted=self.weights is not None))
        if self.ids is not None:
            notes.append(statement("ll144_people"))
        if self.weights is not None:
            notes.append(statement("ll144_weighted", each="row" if self.ids is None else "person"))
        return notes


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


def ll144_tables(rows: AuditRows, policy: Policy, basis: Basis) -> list[Ll144Table]:
    """Return tables of selection rates and impact ratios, by each attribute and each pair of them.

    Those for everyone come first, then those in each stratum that a rule is within. Each step of the
    decision has its own.
    """
    names = list(policy.sensitive)
    return [
        {
            "title": statement(
                "ll144_title", scored=basis.median is not None, by=by, within=within, stratum=stratum, **named
            ),
            "by": list(by),
            "stratum": list(stratum),
            "rows": lines,
            "unknown": unknown,
            "median": basis.median,
            "notes": basis.notes(),
            **named,  # type: ignore[typeddict-item]
        }
        for step in rows.steps or [None]
        for named in [{"step": {"step": step.name, "kind": step.kind}} if step else {}]
        for within in dict.fromkeys([(), *(rule.within for rule in policy.rule)])
        for by in [*combinations(names, 1), *combinations(names, 2)]
        if not set(by) & set(within)
        for stratum, lines, unknown in _tables(rows.at(step), basis.at(rows, step), by, within, policy)
    ]


def _people(rows: AuditRows, basis: Basis, division: Division) -> tuple[Array, Array]:
    """Return the numbers of people and of those selected, indexed [stratum, group]."""
    places, chosen = division.codes, rows.outcomes
    weights = rows.repeats if basis.weights is None else basis.weights
    if basis.ids is not None:
        table = pd.DataFrame({"chosen": chosen, "weight": 1.0 if weights is None else weights})
        each = table.groupby([places, basis.ids]).agg({"chosen": "max", "weight": "mean"})
        places = each.index.get_level_values(0).to_numpy()
        chosen, weights = each["chosen"].to_numpy(), each["weight"].to_numpy()
    counts = np.bincount(2 * places + chosen, weights, 2 * division.size).reshape(len(division.strata), -1, 2)
    return counts.sum(2), counts[..., 1]


def _tables(
    audited: AuditRows, basis: Basis, by: tuple[str, ...], within: tuple[str, ...], policy: Policy
) -> Iterator[tuple[Name, list[Ll144Row], int]]:
    """Yield each stratum, the lines of its table, and its number of people of unknown category."""
    division = audited.divide(by, within)
    named = np.zeros(len(division.groups), bool)
    for name in (name for rule in policy.rule if rule.by == by for name in rule.must_judge):
        named |= find_group(name, division.groups)
    least, known = min(policy.gate.min_group_share, MAY_LEAVE_OUT), is_known(division.groups)
    for stratum, sizes, selected in zip(division.strata, *_people(audited, basis, division), strict=True):
        rates, present = divide(selected, sizes), known & (sizes > 0)
        kept = present & (named | (sizes >= least * sizes.sum() * (1 - 1e-12)))
        ratios = divide(rates, rates[kept].max(initial=0))
        rows: list[Ll144Row] = [
            {
                "group": list(division.groups[g]),
                "rows": round(sizes[g]),
                "selected": round(selected[g]),
                "rate": float(rates[g]),
                "impact_ratio": finite_or_none(ratios[g]) if kept[g] else None,
                "excluded": not kept[g],
            }
            for g in np.flatnonzero(present)
        ]
        yield stratum, rows, round(sizes[~known].sum())
