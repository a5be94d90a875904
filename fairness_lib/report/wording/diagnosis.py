"""The wording of a diagnosis, and of the notes on a model."""

from collections.abc import Sequence
from typing import Any

from fairness_lib.records.diagnosis import MOST_UNKNOWN_SHARE, ScarceGroup
from fairness_lib.report.formatting import some
from fairness_lib.report.wording.words import Wording, Words
from fairness_lib.text import amount

_CHANCES = (
    "The fitted model gives no chances, so its score here is a logistic curve of its output, fitted on {}. "
    "That changes no decision."
)


def _few(names: Sequence[object]) -> str:
    return some(list(map(str, names)), 3)


def _spoken(group: str) -> str:
    """Return a group's name for a sentence, where a bare code such as "2" would read as a quantity."""
    return group if any(map(str.isalpha, group)) else f"group {group}"


def _difference(size: float, regression: bool) -> str:
    return amount(size) if regression else f"{100 * size:.1f} points"


def _historical(*, groups: list[str], means: list[float], regression: bool, **facts: Any) -> str:
    high, low = map(_spoken, groups)
    said = f"is favourable for {means[0]:.1%} of {high} and {means[1]:.1%} of {low}"
    if regression:
        said = f"averages {amount(means[0])} for {high} and {amount(means[1])} for {low}"
    if facts["legitimate"]:
        remaining = _difference(facts["gap_given_legitimate"], regression)
        said += f"; allowing for {_few(facts['legitimate'])}, {high} is higher by {remaining}"
    return (
        f"The recorded outcome {said}. A model trained on these records will tend to repeat the difference."
    )


def _representation(*, groups: list[ScarceGroup], largest: str, largest_share: float, **_: object) -> str:
    def with_share(scarce: ScarceGroup) -> str:
        expected = "" if (due := scarce["reference_share"]) is None else f" of rows, {due:.1%} expected"
        return f"{_spoken(scarce['group'])} ({scarce['share']:.1%}{expected})"

    named = _few(list(map(with_share, groups)))
    said = f"Against the reference population, the data is short of {named}."
    if groups[0]["reference_share"] is None:
        said = f"The data has few rows for {named}, beside {_spoken(largest)} ({largest_share:.1%})."
    return f"{said} A model learns less about people it has seen less of."


def _measurement(*, missing: list[Any], understated: Any, features: list[str], **facts: Any) -> str:
    said = []
    if missing:
        (most, least), (high, low) = map(_spoken, missing[0]["groups"]), missing[0]["rates"]
        rates = f"{high:.1%} of {most} but {low:.1%} of {least}"
        others = f" ({len(missing)} features are uneven in this way)" if len(missing) > 1 else ""
        said.append(f"{missing[0]['feature']} is missing for {rates}{others}.")
    if understated:
        lower, higher = map(_spoken, understated["groups"])
        said.append(
            f"The features put {lower} below {higher} by "
            f"{_difference(understated['excess'], facts['regression'])} more than the outcomes bear out, "
            "so they may not measure the same thing for both."
        )
    if MOST_UNKNOWN_SHARE < facts["unknown_share"] < 1 and len(said) < 2:
        said.append(f"{facts['attribute']} is not recorded for {facts['unknown_share']:.1%} of rows.")
    if len(features) > len(missing):
        said.append(f"Recorded differently: {_few(features)}.")
    return " ".join(said)


WORDING: Wording = {
    # Findings.
    "historical_bias": _historical,
    "representation_bias": _representation,
    "measurement_bias": _measurement,
    "aggregation_bias": lambda groups, **_: (
        f"The features, above all {_few(groups[0]['features'])}, bear on the outcome differently for "
        f"{_spoken(groups[0]['group'])}. A model fitted to that group would cut its prediction error by "
        f"about {groups[0]['gain']:.0%}, against one model for everyone."
    ),
    # Why a finding has no remedy.
    "no_rule_by_attribute": "No rule is by {attribute}.",
    "no_mismeasured_feature": "No one feature was found to be recorded differently.",
    "mismeasured_features_kept": Words(
        "The policy keeps {features:some}.", "See model.keep and data.legitimate."
    ),
    "remedy_not_listed": "The method {method} is not in the policy's own list of methods.",
    # Caveats.
    "labels_not_verified": "Data alone cannot show whether a difference in recorded outcomes is bias or a "
    "real difference, nor whether the label measures what it is meant to.",
    "associations_only": "These are associations, not causes. A source that is not listed was not detected, "
    "which does not show that it is absent.",
    "legitimate_not_counted": "Differences explained by {features:some} are not counted as historical bias, "
    "because they were declared legitimate. Such factors can carry past discrimination themselves.",
    "no_reference_population": "With no reference population for {attributes:some}, a group is only "
    "compared with the largest one. Who is missing from the data cannot be seen.",
    "no_groups_diagnosed": "{attribute} does not have two known groups of {rows} rows, so none were "
    "compared.",
    "small_groups_not_diagnosed": lambda attribute, rows, groups, more: (
        f"Groups of {attribute} under {rows} rows were not compared: "
        f"{some([*groups, f'{more:,} more'] if more else groups)}."
    ),
    "proxies_of_largest_groups": "Proxy strengths for {attribute} cover its {groups} largest groups.",
    "aggregation_in_large_groups": "Aggregation bias by {attribute} was tested only in groups of {rows} rows "
    "or more, and in at most {groups} of them.",
    "unknown_not_diagnosed": "Rows whose {attribute} is unknown ({share:.1%}) were not compared.",
    "diagnosed_by_related": "Figures for {attribute} describe its related features, and measure no group.",
    "diagnosed_groups_drawn": "Groups of {attribute} were drawn from their probabilities, so its figures are "
    "estimates.",
    "diagnosed_sample": "Figures other than group sizes come from a random sample of {sampled:,} of {rows:,} "
    "rows.",
    "boosted_on_sample": "Non-linear models were each fitted to a sample of {rows:,} rows.",
    "linear_r2_optimistic": "With {columns} columns for {rows:,} rows, the linear R² is optimistic.",
    "rare_levels_pooled": "Linear fits treat the rarest levels of {features:some} as one.",
    "diagnosed_stand_in": "Scores or decisions come from a quick stand-in model, and yours may behave "
    "differently.",
    # Notes on a model.
    "chances_from_development": _CHANCES.format("the development rows"),
    "chances_from_audited": _CHANCES.format("these same rows, which flatters its calibration"),
}
