"""The wording of the data checks, and of the forecast of the rows that a rule needs."""

from dataclasses import dataclass
from typing import Any

from fairness_lib.errors import listing
from fairness_lib.report.wording.audit import explain_codes
from fairness_lib.report.wording.data import SET_TIME
from fairness_lib.report.wording.words import Template, Wording, Words, fill
from fairness_lib.text import amount

_SET_ID = "data.id to the column that names the person."


@dataclass(frozen=True)
class _CheckWords:
    """How a check is said when it passes, and when it flags figures: "problem: each; each. meaning"."""

    passed: Template
    problem: Template
    each: Template = ""
    meaning: Template = ""
    advice: Template = ""

    def flagged(self, *, found: list[dict[str, Any]], count: int, **facts: Any) -> str:
        listed = "; ".join(fill(self.each, facts | figure) for figure in found)
        if count > len(found):
            listed += f"; and {count - len(found)} more"
        problem = fill(self.problem, facts) + (f": {listed}." if listed else ".")
        return " ".join(filter(None, [problem, fill(self.meaning, facts)]))


def _mean(value: float, numeric: bool) -> str:
    return amount(value) if numeric else f"{value:.1%}"


def _means(numeric: bool) -> str:
    return "The label's means" if numeric else "Label rates"


def _gap(*, groups: list[str], means: list[float], numeric: bool, **_: Any) -> str:
    return ", ".join(f"{group} {_mean(mean, numeric)}" for group, mean in zip(groups, means, strict=True))


def _steady(*, compared: int, **_: Any) -> str:
    if compared:
        return "Label rates are steady."
    return "There is no live model or earlier period to compare with."


def _drift(*, group: str, before: float, after: float, start: str, numeric: bool, **_: Any) -> str:
    when = f"in the period from {start}" if start else "since the live model's data"
    return f"{group}: {_mean(before, numeric)} to {_mean(after, numeric)} {when}"


def _unmet(*, expectation: str | None, **facts: Any) -> str:
    if expectation is None:
        return "they were not put to the rows that were added"
    how = "could not be evaluated" if facts["raised"] else "is not met"
    absent = f", for there is no column {listing(facts['absent'])}" if facts["absent"] else ""
    return f"number {facts['number']}, {expectation}({', '.join(facts['columns'])}), {how}{absent}"


def _more_test_rows(can_raise_share: bool, can_cross_fit: bool, sampled: bool = False) -> str:
    ways = ["This is a sample: raise data.max_rows" if sampled else "Gather more rows"]
    if can_raise_share:
        ways.append("raise test_share")
    if can_cross_fit:
        ways.append('for a model that needs no mitigation set evidence = "cross_fit"')
    return f"{', or '.join(ways)}."


_CHECKS = {
    "rows": _CheckWords(
        "{usable:#usable row}.",
        "Too few rows",
        lambda rows, use, unlabelled, **_: f"{rows}{' with a label' if unlabelled else ''} to {use} on",
    ),
    "labels": _CheckWords(
        "The label varies.",
        "Too few labels of one kind",
        lambda outcome, value, **_: f"{value} {outcome}" if outcome else "the label never varies",
    ),
    "groups": _CheckWords(
        "No measured attribute has fewer than two groups.",
        "Nothing to compare",
        "{attribute} has {value:#known group}",
    ),
    "label_leak": _CheckWords(
        "No feature gives the label away.",
        "A feature gives the label away",
        "{about} ({how})",
        advice="List it in data.drop if it is known only after the outcome.",
    ),
    "attribute_leak": _CheckWords(
        "No feature gives a group away.",
        "A feature all but equals a sensitive attribute",
        "{feature} gives {of} ({how})",
        advice="List it in data.drop.",
    ),
    "protected_features": _CheckWords(
        "No feature looks like a protected trait.",
        "The model would read what looks like a protected trait",
        "{feature} ({trait})",
        advice="List it in data.drop or under [sensitive]; in data.legitimate if it may be used.",
    ),
    "copied_rows": _CheckWords(
        "No sign of copied rows.",
        "Rows repeat others too exactly for chance",
        "about {value:.0%} of them",
        "A model is then tested on rows that it has seen, and a pass proves little.",
        f"Remove the copies, or set {_SET_ID}",
    ),
    "repeated_people": _CheckWords(
        "No sign of one person in several rows, beyond those that an id joins.",
        "Rows seem to share a person",
        meaning="{sign} A rule passes only if it would hold for those people too.",
        advice=f"Set {_SET_ID} If each row is a different person, set id = false.",
    ),
    "missing_labels": _CheckWords(
        "Every row has a label.",
        "Audited, but left out of training for want of a label",
        "{value:#row}",
        "If labels are missing for a reason, figures that need them describe the labelled rows only.",
    ),
    "excluded_unlabelled": _CheckWords(
        "The policy leaves out no large part of any rows with no label.",
        "The policy leaves out rows with no label",
        "they are {read:.0%} of those read, {kept:.0%} of those kept",
        "If they are people who were refused, a verdict says little about applicants.",
        "Take them out of data.exclude in that case.",
    ),
    "approved_only": _CheckWords(
        "The data holds people whom the incumbent refused.",
        "The incumbent approved nearly every row on file",
        "{value:.0%} of them",
        "A verdict then says little about applicants.",
        "Add those who were refused, with no label.",
    ),
    "schema": _CheckWords(
        "The features are those of the live model.", "The features changed", "{feature} ({kind}) is {change}"
    ),
    "feature_ranges": _CheckWords(
        "Numbers lie where the live model's did.",
        "Outside the live model's range",
        "{share:.0%} of {feature}",
    ),
    "feature_blanks": _CheckWords(
        "Blanks are no commoner than they were.", "Blank more often than before", "{share:.0%} of {feature}"
    ),
    "suite": _CheckWords("The rows meet the team's own expectations.", "The team's own expectations", _unmet),
    "group_counts": _CheckWords(
        "Every group has {low:,} rows or more.", "Groups with under {low:,} rows", "{group} has {value:,}"
    ),
    "label_counts": _CheckWords(
        "Every group has {low} of each label or more.",
        "Few labels of one kind",
        "{group} has {value} {outcome}",
    ),
    "population_shares": _CheckWords(
        "Group shares match the population.",
        "Unlike the population",
        "{group} is {rows:.0%} of rows and {people:.0%} of people",
    ),
    "group_changes": _CheckWords(
        "The groups are those of the live model.", "The groups changed", "{group} {change}"
    ),
    "label_rate_by_group": _CheckWords(
        lambda numeric, **_: f"{_means(numeric)} are alike across groups.",
        lambda numeric, **_: f"{_means(numeric)} differ",
        _gap,
    ),
    "label_rate_drift": _CheckWords(_steady, "Label rates moved", _drift),
    "undeclared_time": _CheckWords(
        "No feature seems to hold a date that the policy overlooks.",
        "Rows seem to have a date",
        "{feature!r}",
        advice=SET_TIME,
    ),
    "stale_rows": _CheckWords("No row is stale.", "Over {age} older than the newest row", "{value:#row}"),
    "missingness_by_group": _CheckWords(
        "Features are recorded alike for all groups.",
        "Recorded unevenly",
        "{feature}: {shares[0]:.0%} missing for {groups[0]}, {shares[1]:.0%} for {groups[1]}",
    ),
    "unknown_group_share": _CheckWords(
        "Most rows have a known group.", "The group is unknown", "{attribute} for {value:.0%}"
    ),
    "unknown_codes": _CheckWords(
        'No group looks like a code for "unknown".',
        'Some values may mean "unknown"',
        "{attribute!r} holds {values:quoted}",
        advice=lambda found, **_: " ".join(
            explain_codes(each["attribute"], each["values"]) for each in found
        ),
    ),
    "test_rows": _CheckWords(
        "{high:,} audited rows can prove every rule for a fair model.",
        "{high:,} audited rows are too few for even a fair model to pass reliably",
        "{rule} {need}",
        lambda remedy, **_: remedy or "",
    ),
    "compatible_rules": _CheckWords(
        "No two rules are known to conflict.", "Rules conflict", meaning="{conflicts:sentences}"
    ),
}

WORDING: Wording = {
    **{f"{name}_check_passed": check.passed for name, check in _CHECKS.items()},
    **{f"{name}_check_flagged": Words(check.flagged, check.advice) for name, check in _CHECKS.items()},
    # How a feature gives something away.
    "leak_strength": "{strength:.1%}",
    "blanks_settle_labels": "its blank or filled cells settle {share:.0%} of {outcome} labels",
    "values_settle_labels": "some of its values settle {share:.0%} of {outcome} labels",
    "values_settle_groups": "some of its values settle the group of {share:.0%} of rows",
    "follows_from_column": "it follows from that column",
    # What a rule needs.
    "needs_rows": lambda rows: "cannot pass on any number" if rows is None else f"needs about {rows:,.0f}",
    "needs_a_random_sample": "cannot pass, since being in the random sample goes with {trait}",
    "needs_a_larger_sample": "needs {sample}",
    "more_test_rows": Words("", _more_test_rows),
}
