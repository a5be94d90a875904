"""Historical bias: the recorded outcomes differ between groups, and a model will learn to repeat that."""

from collections.abc import Sequence

from fairness_lib.diagnosis.design import Design
from fairness_lib.diagnosis.equal_factors import at_equal_factors
from fairness_lib.diagnosis.findings import difference, finding, in_words, spoken
from fairness_lib.diagnosis.gaps import LEAST_EFFECT, clearest_gap
from fairness_lib.diagnosis.sample import Attribute, Sample
from fairness_lib.records.diagnosis import BiasFinding, HistoricalEvidence
from fairness_lib.text import amount


def find_historical(
    sample: Sample, design: Design, attribute: Attribute, legitimate: Sequence[str]
) -> BiasFinding | None:
    """Return a finding if two groups' mean outcomes differ, and still do at equal legitimate features."""
    least = LEAST_EFFECT * float(sample.target.std())
    gap = clearest_gap(sample.target, attribute, least=least)
    if gap and legitimate:
        fit = at_equal_factors(design.matrix[:, design.columns_of(legitimate)], sample, attribute)
        gap = clearest_gap(fit.adjusted, attribute, least=least, extra_variance=fit.variance)
    if gap is None:
        return None

    pair = [attribute.groups[gap.high], attribute.groups[gap.low]]
    high, low = map(spoken, pair)
    means = attribute.means(sample.target)[[gap.high, gap.low]].tolist()
    summary = "The recorded outcome " + sample.kind.pick(
        yes_or_no=f"is favourable for {means[0]:.1%} of {high} and {means[1]:.1%} of {low}",
        numeric=f"averages {amount(means[0])} for {high} and {amount(means[1])} for {low}",
    )
    if legitimate:
        remaining = difference(gap.size, sample.kind)
        summary += f"; allowing for {in_words(legitimate)}, {high} is higher by {remaining}"
    evidence: HistoricalEvidence = {
        "groups": pair,
        "means": means,
        "gap": means[0] - means[1],
        "gap_given_legitimate": gap.size if legitimate else None,
        "p_value": gap.p_value,
    }
    summary += ". A model trained on these records will tend to repeat the difference."
    return finding("historical", attribute.name, summary, evidence)
