"""Warnings that qualify a verdict and never change it."""

from collections.abc import Iterator, Sequence

import numpy as np

from fairness_lib.audit.comparisons import Comparison, find_group
from fairness_lib.audit.counts import Tallies
from fairness_lib.audit.hidden_gaps import signed_errors
from fairness_lib.policy.rule import Rule
from fairness_lib.statements import Statement, statement


def loose_limit(rule: Rule, comparison: Comparison) -> Iterator[Statement]:
    """Warn where rates are so low or so high that the limit means little: a gap of 0.10 allows 10% and 3%."""
    for contrast in comparison.contrasts if rule.rates and rule.max_gap else ():
        rates = contrast.estimates.values[comparison.coverage.judged]
        if not len(rates) or not min(top := rates.max(), 1 - (bottom := rates.min())) <= 1.5 * rule.limit:
            continue
        if top <= 1 - bottom:
            code, edge, allowed = "low_rates", top, max(top - rule.limit, 0)
        else:
            code, edge, allowed = "high_rates", bottom, min(bottom + rule.limit, 1)
        yield statement(code, measure=contrast.estimates.name, edge=edge, allowed=allowed, limit=rule.limit)


def errors_of_opposite_sign(rule: Rule, comparison: Comparison) -> Iterator[Statement]:
    """Warn where scores are too high for one group and too low for another.

    Ten points too high and ten too low are equal calibration errors, so the rule's figure misses it.
    """
    if rule.metric != "calibration" or (measures := comparison.measures) is None:
        return
    assert measures.rows.scores is not None
    misses = measures.means(measures.rows.scores - measures.rows.labels).mean
    misses = np.where(comparison.coverage.judged, np.nan_to_num(misses), 0)
    over, under = int(misses.argmax()), int(misses.argmin())
    if misses[under] < 0 < misses[over] and np.ptp(misses) > rule.limit:
        errors = signed_errors(rule, misses, (over, under), comparison.coverage.groups)
        yield statement("errors_of_opposite_sign", errors=errors)


def conflicting_rules(rules: Sequence[Rule], tallies: Tallies) -> list[Statement]:
    """Return a warning for each pair of rules that cannot both hold exactly, since label rates differ.

    See Chouldechova 2017; Kleinberg, Mullainathan and Raghavan 2016.
    """
    warnings = []
    for by in dict.fromkeys(rule.by for rule in rules):
        own = [rule for rule in rules if rule.by == by]
        # A one-sided rule on errors lets a group's rates rise until the other rule holds.
        metrics = {rule.metric for rule in own if not rule.one_sided}
        both_errors = (
            metrics & {"equalized_odds", "average_odds"}
            or {"equal_opportunity", "false_positive_rate"} <= metrics
        )
        if not both_errors:
            continue
        tally = tallies[by, ()]
        low, high = tally.estimates("label_rate").bounds(1.96)
        ahead = low > np.fmin.reduce(high)
        strained = {
            rule.metric
            for rule in own
            if (
                ahead[find_group(rule.reference, tally.groups)]
                if rule.one_sided and rule.reference is not None
                else ahead
            ).any()
        }
        warnings += [
            statement("conflicting_rules", by=by, metric=metric)
            for metric in ("predictive_parity", "demographic_parity")
            if metric in strained
        ]
    return warnings
