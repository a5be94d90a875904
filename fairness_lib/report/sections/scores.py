"""Whether the scores can be used: how well they rank people, and whether they can be read as chances."""

from collections.abc import Mapping
from typing import Literal

from fairness_lib.records.audit import AuditRecord, CalibrationPoint, GroupRecord, ScoreFigures
from fairness_lib.report.blocks import Block, Chart, Curves, Point, Row, Section, Table
from fairness_lib.report.formatting import BLANK, Style, capital, decimal, group_name, percent
from fairness_lib.report.sections.groups import key_to, label_of, same_groups, size_of, table_by
from fairness_lib.report.views import THIS_MODEL, Before, groupings, groups_by

_Key = Literal["auc", "ks", "brier", "mean_score", "unfavourable_among_selected"]
_FIGURES: dict[_Key, tuple[str, Style]] = {
    "auc": ("AUC", decimal),
    "ks": ("KS", decimal),
    "brier": ("Brier score", decimal),
    "mean_score": ("mean score", decimal),
    "unfavourable_among_selected": ("unfavourable among the selected", percent),
}
_MEANINGS = (
    "AUC is the chance that a person with a favourable outcome outscores one without: 0.5 is a coin toss. KS "
    "is the widest distance between the chart's curve and its diagonal. The Brier score is the mean squared "
    "error, so lower is better. The mean score should be near the share of favourable outcomes."
)
_MOST_CURVES = 4


def scores_section(
    audit: AuditRecord, before: Before | None = None, subject: str = THIS_MODEL
) -> Section | None:
    """Measure the scores, overall and by group. `subject` names what the audit judged."""
    if not _has_scores(audit):
        return None
    before = before if before and _has_scores(before.audit) else None
    versions = {before.heading: before.audit, subject: audit} if before else {subject: audit}
    lead = "Measured on the rows whose outcome is known. Other people may differ."
    if audit["mean_score"] is None:
        lead += " The scores are not chances, so only their order is measured."
    elif before and before.audit["brier"] != audit["brier"]:
        lead += " After mitigation, scores are recalibrated out of fold, which changes no decision."
    by = audit["rules"][0]["by"]
    judged = sorted((g for g in groups_by(audit, by) if g["judged"]), key=lambda group: -group["rows"])
    largest = {group_name(group["group"]): group for group in judged[:_MOST_CURVES]}
    which = f"the {_MOST_CURVES} largest groups of " if len(judged) > _MOST_CURVES else ""
    title = f"{'Estimated scores' if audit['rules'][0]['estimated'] else 'Scores'} against outcomes"
    blocks = [
        _overall(versions),
        *_calibration("Scores against outcomes", versions),
        *(_by_group(groups_by(audit, each), before) for each in groupings(audit)),
        *_calibration(f"{title}, by {which}{' and '.join(by)}", largest),
    ]
    return Section("The scores", lead, blocks)


def scores_in_a_line(audit: AuditRecord, before: Before | None = None) -> list[str]:
    """Give every overall figure, in one sentence or none."""
    figures = [
        f"{name} {_moved(audit, before.audit if before else None, key)}"
        for key, (name, _) in _FIGURES.items()
        if audit.get(key) is not None
    ]
    return [f"{'; '.join(figures)}."] if _has_scores(audit) else []


def what_became_of_scores(audit: AuditRecord, before: Before | None) -> list[str]:
    """Give the AUC and the mean score, with those from before mitigation, in one sentence or none."""
    keys: dict[_Key, str] = {"auc": "AUC", "mean_score": "the mean score"}
    said = [
        f"{name} {movement(before.audit.get(key) if before else None, audit[key], decimal)}"
        for key, name in keys.items()
        if audit.get(key) is not None
    ]
    return [f"{capital(', and '.join(said))}."] if said else []


def movement(old: float | None, now: float | None, style: Style) -> str:
    """Say what became of a figure, as in "fell from 0.700 to 0.650"."""
    if old is None or now is None:
        return f"is {style(now)}"
    if style(old) == style(now):
        return f"stayed at {style(now)}"
    return f"{'fell' if now < old else 'rose'} from {style(old)} to {style(now)}"


def _has_scores(audit: AuditRecord) -> bool:
    return audit.get("auc") is not None or audit.get("mean_score") is not None


def _moved(now: ScoreFigures, old: ScoreFigures | None, key: _Key) -> str:
    style = _FIGURES[key][1]
    if old is None or old.get(key) is None:
        return style(now.get(key))
    return f"{style(old.get(key))} → {style(now.get(key))}"


def _overall(versions: Mapping[str, AuditRecord]) -> Block:
    rows = [
        Row([capital(name)], {version: style(each[key]) for version, each in versions.items()})
        for key, (name, style) in _FIGURES.items()
        if any(each[key] is not None for each in versions.values())
    ]
    outcomes = {version: percent(each.get("label_rate")) for version, each in versions.items()}
    table = Table("Everyone", ["Figure"], [*rows, Row(["Favourable outcomes"], outcomes)], _MEANINGS)
    if not all(each["roc_curve"] for each in versions.values()):
        return table
    series = {name: [Point(*point) for point in each["roc_curve"]] for name, each in versions.items()}
    plot = Curves("Selected, of those with an unfavourable outcome", "Selected, of the favourable", series)
    return Chart(plot, table, "The ROC curve: who would be selected at every cut-off.")


def _by_group(groups: list[GroupRecord], before: Before | None) -> Table:
    old, rows = same_groups(before, groups), []
    for group in groups:
        was = old.get(tuple(group["group"]))
        *first, last = ((capital(name), _moved(group, was, key)) for key, (name, _) in _FIGURES.items())
        outcomes = "Favourable outcomes", percent(group["label_rate"])
        rows.append(Row([label_of(group)], dict([("Rows", size_of(group)), *first, outcomes, last])))
    arrow = f"{before.heading} → this model." if before and old else ""
    return table_by(groups, rows, " ".join(filter(None, [arrow, key_to(groups)])))


def _calibration(title: str, subjects: Mapping[str, ScoreFigures]) -> list[Block]:
    curves = {name: curve for name, each in subjects.items() if (curve := each.get("calibration_curve"))}
    if not curves:
        return []
    rows = [
        Row([str(place + 1)], {name: _point(curve, place) for name, curve in curves.items()})
        for place in range(max(map(len, curves.values())))
    ]
    note = (
        "People in up to ten bands, from the lowest scores up: the mean score / the share of favourable "
        "outcomes. Where a score can be read as a chance, the two are close, and the line is on the diagonal."
    )
    series = {name: [Point(p["score"], p["label_rate"]) for p in curve] for name, curve in curves.items()}
    plot = Curves("Mean score", "Favourable outcomes", series, marked=True)
    return [Chart(plot, Table(title, ["Band"], rows, note))]


def _point(curve: list[CalibrationPoint], place: int) -> str:
    return f"{curve[place]['score']:.2f} / {curve[place]['label_rate']:.2f}" if place < len(curve) else BLANK
