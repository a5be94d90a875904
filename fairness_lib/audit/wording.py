"""Says in plain words what a verdict means, who is affected and what to try."""

from collections.abc import Sequence

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.audit.comparisons import Comparison, excess_limit
from fairness_lib.audit.intervals import beside_each
from fairness_lib.audit.rows import Name, spoken
from fairness_lib.audit.verdict import ROUNDING, Judgement
from fairness_lib.errors import first_few
from fairness_lib.policy.rule import Rule
from fairness_lib.records.audit import RandomSample, StratumFinding
from fairness_lib.text import amount, count


def is_breach(rule: Rule, judgement: Judgement) -> bool:
    """Return whether the observed figure is beyond the limit, whether or not that is proved."""
    return judgement.observed > excess_limit(rule) + ROUNDING


def affected_group(comparison: Comparison, judgement: Judgement) -> list[str] | None:
    if judgement.pair is None or judgement.observed < 0:
        return None
    contrast, higher, lower = judgement.pair
    return list(
        comparison.panel.groups[higher if comparison.contrasts[contrast].estimates.higher_is_worse else lower]
    )


def reason(rule: Rule, comparison: Comparison, judgement: Judgement) -> str:
    """Return the sentences that explain a verdict: obstacles, figures, and who went unjudged."""
    sentences = [*judgement.doubts, *judgement.obstacles]
    if judgement.pair is not None:
        sentences.append(figures(rule, comparison, judgement))
        sentences.append(_standing(rule, judgement))
        if judgement.observed < 0:
            sentences.append("No judged group does worse than the reference.")
    small = [spoken(comparison.panel.groups[group]) for group in np.flatnonzero(comparison.panel.unjudged)]
    if judgement.pair and (deciding := [g for g in judgement.pair[1:] if comparison.panel.unjudged[g]]):
        names = first_few([spoken(comparison.panel.groups[group]) for group in deciding])
        sentences.append(f"{names} is too small to be proved fair, but differs clearly enough to bar a pass.")
    if small:
        sentences.append(f"The verdict covers judged groups only; too small to judge: {first_few(small)}.")
    else:
        sentences.append("The verdict covers judged groups only; none is too small to judge.")
    return " ".join(filter(None, sentences))


def unlabelled_evidence(rows: int) -> str:
    return (
        f"The evidence includes {count(rows, 'row')} with no label, which is right only if labels are "
        "missing at random, as the policy declares."
    )


def labels_not_at_random(tied_to: str) -> str:
    return (
        f"The policy declares labels missing at random, but having one goes with {tied_to}. So the "
        "declaration is set aside, and rows with no label are no evidence for a rule that needs labels."
    )


def sample_wanted(sample: RandomSample) -> str:
    """Say how large a random sample of true groups a rule needs."""
    needed, audited = sample["needed"] or 0, sample["of"]
    if needed > audited:
        size = f"about {needed:,} audited rows, and there are only {audited:,}"
    else:
        size = f"about {needed:,} of the {audited:,} audited rows ({needed / audited:.0%}), drawn at random"
    return f"the true group of {size}; it is known for {sample['rows']:,}"


def settled_by(sample: RandomSample) -> str:
    return f"Settling it takes {sample_wanted(sample)}."


def reason_within(decisive: StratumFinding, strata: list[StratumFinding]) -> str:
    """Return the reason of the stratum that decides a rule, and who went unjudged in the others."""
    small = [
        f"{spoken(group)} in {spoken(part['stratum'])}"
        for part in strata
        if part is not decisive
        for group in part["unjudged"]
    ]
    elsewhere = f" Too small to judge elsewhere: {first_few(small)}." if small else ""
    return f"In {spoken(decisive['stratum'])}: {decisive['reason']}{elsewhere}"


def advice(rule: Rule, judgement: Judgement) -> str | None:
    if judgement.verdict == "pass":
        return None
    if judgement.verdict == "inconclusive" and judgement.remedy:
        return judgement.remedy
    if judgement.hides and rule.given:
        return (
            "Find out why the gap differs so between strata. To judge each by itself, use within for given."
        )
    if judgement.few_units and not judgement.hides:
        return "Gather rows from more clusters or people. More rows from the same ones add little."
    if judgement.verdict == "fail" or judgement.hides or is_breach(rule, judgement):
        return rule.info.remedy
    if judgement.obstacles:
        return "Gather the missing groups or outcomes, or merge small groups under [sensitive]."
    return "Gather more rows."


def cannot_bind(rule: Rule, comparison: Comparison) -> list[str]:
    """Warn where rates are so low or so high that the limit means little: a gap of 0.10 allows 10% and 3%."""
    warnings = []
    for contrast in comparison.contrasts if rule.rates and rule.max_gap else ():
        rates, phrase = contrast.estimates.values[comparison.panel.judged], contrast.estimates.phrase
        if not len(rates) or not min(top := rates.max(), 1 - (bottom := rates.min())) <= 1.5 * rule.limit:
            continue
        if top <= 1 - bottom:
            bound, allowed, remedy = "most", (max(top - rule.limit, 0), top), " Consider min_ratio."
        else:
            bound, allowed, remedy = "least", (min(bottom + rule.limit, 1), bottom), ""
        warnings.append(
            f"The {phrase} is at {bound} {allowed[1]:.1%} in every judged group, so a gap of "
            f"{rule.limit:g} asks little: it would allow {allowed[0]:.1%} beside {allowed[1]:.1%}.{remedy}"
        )
    return warnings


def opposite_errors(rule: Rule, comparison: Comparison) -> list[str]:
    """Warn where scores are too high for one group and too low for another.

    Ten points too high and ten too low are equal calibration errors, so the rule's figure misses it.
    """
    measures = comparison.measures
    if rule.metric != "calibration" or measures is None:
        return []
    assert measures.rows.scores is not None
    misses = measures.means(measures.rows.scores - measures.rows.labels).mean
    misses = np.where(comparison.panel.judged, np.nan_to_num(misses), 0)
    over, under = int(misses.argmax()), int(misses.argmin())
    if not misses[under] < 0 < misses[over] or np.ptp(misses) <= rule.limit:
        return []
    errors = signed_errors(rule, misses, (over, under), comparison.panel.groups)
    return [f"On average, {errors}. The rule's figure compares only the sizes of errors."]


def signed_errors(rule: Rule, misses: Array, pair: Sequence[int], groups: list[Name]) -> str:
    """Return a clause such as "scores are 5.0% too high for a and 4.0% too low for b"."""
    what, style = rule.info.kind.pick(yes_or_no=("scores", "{:.1%}".format), numeric=("predictions", amount))
    both = (
        f"{style(abs(misses[g]))} too {'high' if misses[g] > 0 else 'low'} for {spoken(groups[g])}"
        for g in pair
    )
    return f"{what} are {' and '.join(both)}"


def figures(rule: Rule, comparison: Comparison, judgement: Judgement) -> str:
    assert judgement.pair is not None
    contrast, higher, lower = judgement.pair
    estimates, groups = comparison.contrasts[contrast].estimates, comparison.panel.groups
    first, second = (higher, lower) if estimates.higher_is_worse else (lower, higher)
    style = rule.info.kind.pick(yes_or_no="{:.1%}".format, numeric=amount)
    adjusted = comparison.contrasts[contrast].adjusted
    values = beside_each(estimates.values if adjusted is None else adjusted)
    opening = "The" if adjusted is None else f"At the same mix of {' and '.join(rule.given)}, the"
    own = f"{opening} {estimates.phrase} is {style(values[first, second])} for {spoken(groups[first])}"
    if rule.metric == "individual":
        return f"{own}."
    if rule.min_ratio is None:
        size = f"a gap of {judgement.observed:.3f}"
    else:
        size = (
            f"a ratio of {1 - judgement.observed:.3f}" if judgement.observed > -np.inf else "no finite ratio"
        )
    if rule.metric == "distribution":
        worse, better, distance = spoken(groups[first]), spoken(groups[second]), f"{judgement.observed:.3f}"
        if rule.one_sided:
            return f"Predictions for {worse} are worse than for {better} by a distance of {distance}."
        return f"Predictions for {worse} and {better} are {distance} apart."
    if rule.metric == "average_odds":
        size = f"an average gap of {judgement.observed:.3f}"
    return f"{own} and {style(values[second, first])} for {spoken(groups[second])}: {size}."


def _standing(rule: Rule, judgement: Judgement) -> str:
    limit = f"the limit of {rule.limit:g}"
    if judgement.verdict == "fail" and not is_breach(rule, judgement):
        return ""
    if judgement.verdict != "inconclusive":
        return f"That is {'within' if judgement.verdict == 'pass' else 'beyond'} {limit}."
    if is_breach(rule, judgement):
        return f"That is an observed breach of {limit}, though not a proved one."
    if judgement.obstacles or judgement.hides:
        return ""
    if judgement.high <= excess_limit(rule) + ROUNDING:
        return f"That is within {limit}."
    if judgement.few_units:
        units = count(judgement.few_units, "cluster")
        return f"The rows come from {units}: too few to prove that it is within {limit}."
    return f"There are too few rows to prove that it is within {limit}."
