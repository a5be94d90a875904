"""Whether the scores can be used: how well they rank people, and whether they can be read as chances."""

from collections.abc import Mapping
from typing import Literal

from fairness_lib.records.audit import AuditRecord, CalibrationPoint, GroupRecord, ScoreFigures
from fairness_lib.report.blocks import Block, Chart, Curves, Point, Row, Section, Table, trimmed
from fairness_lib.report.explanations import groups_by
from fairness_lib.report.formatting import BLANK, Style, capital, decimal, group_name, percent
from fairness_lib.report.sections.groups import groupings, key_to, label_of, size_of
from fairness_lib.report.sections.rules import AFTER
from fairness_lib.report.trained_run import BEFORE

_Key = Literal["auc", "ks", "brier", "mean_score", "unfavourable_among_selected"]
_FIGURES: dict[_Key, tuple[str, Style]] = {
    "auc": ("AUC", decimal),
    "ks": ("KS", decimal),
    "brier": ("Brier score", decimal),
    "mean_score": ("Mean score", decimal),
    "unfavourable_among_selected": ("Unfavourable among the selected", percent),
}
_MEANINGS = (
    "AUC is the chance that a person with a favourable outcome outscores one without: 0.5 is a coin toss. KS "
    "is the widest distance between the chart's curve and its diagonal. The Brier score is the mean squared "
    "error, so lower is better. The mean score should be near the share of favourable outcomes."
)
_MOST_CURVES = 4


def has_scores(audit: AuditRecord) -> bool:
    return audit.get("auc") is not None or audit.get("mean_score") is not None


def scores_section(
    audit: AuditRecord, before: AuditRecord | None = None, earlier: str = BEFORE, subject: str = AFTER
) -> Section:
    """Measure the scores, overall and by group. `earlier` names the model that `before` audited."""
    if not has_scores(audit):
        return Section("The scores", "")
    before = before if before and has_scores(before) else None
    versions = {earlier: before, subject: audit} if before else {subject: audit}
    lead = "Measured on the rows whose outcome is known. Other people may differ."
    if audit["mean_score"] is None:
        lead += " The scores are not chances, so only their order is measured."
    elif before and before["brier"] != audit["brier"]:
        lead += " After mitigation, scores are recalibrated out of fold, which changes no decision."
    blocks: list[Block] = [_overall(versions)]
    blocks += _calibration("Scores against outcomes", versions)
    blocks += [_by_group(groups_by(audit, by), before, earlier) for by in groupings(audit)]
    by = audit["rules"][0]["by"]
    judged = sorted((g for g in groups_by(audit, by) if g["judged"]), key=lambda group: -group["rows"])
    largest = {group_name(group["group"]): group for group in judged[:_MOST_CURVES]}
    which = f"the {_MOST_CURVES} largest groups of " if len(judged) > _MOST_CURVES else ""
    title = f"{'Estimated scores' if audit['rules'][0]['estimated'] else 'Scores'} against outcomes"
    blocks += _calibration(f"{title}, by {which}{' and '.join(by)}", largest)
    return Section("The scores", lead, blocks)


def scores_in_a_line(audit: AuditRecord, before: AuditRecord | None = None) -> list[str]:
    """Give every overall figure, in one sentence or none."""
    figures = [
        f"{name if name.startswith(('AUC', 'KS', 'Brier')) else name.lower()} {_moved(audit, before, key)}"
        for key, (name, _) in _FIGURES.items()
        if audit.get(key) is not None
    ]
    return [f"{'; '.join(figures)}."] if has_scores(audit) else []


def what_became_of_scores(audit: AuditRecord, before: AuditRecord | None) -> list[str]:
    """Give the AUC and the mean score, with those from before mitigation, in one sentence or none."""
    keys: dict[_Key, str] = {"auc": "AUC", "mean_score": "the mean score"}
    said = []
    for key, name in keys.items():
        if (now := audit.get(key)) is None:
            continue
        if (old := before.get(key) if before else None) is None:
            said.append(f"{name} is {decimal(now)}")
        elif decimal(old) == decimal(now):
            said.append(f"{name} stayed at {decimal(now)}")
        else:
            said.append(f"{name} {'fell' if now < old else 'rose'} from {decimal(old)} to {decimal(now)}")
    return [f"{capital(', and '.join(said))}."] if said else []


def _moved(now: ScoreFigures, old: ScoreFigures | None, key: _Key) -> str:
    style = _FIGURES[key][1]
    if old is None or old.get(key) is None:
        return style(now.get(key))
    return f"{style(old.get(key))} → {style(now.get(key))}"


def _overall(versions: Mapping[str, AuditRecord]) -> Block:
    rows = [
        Row([name, *(style(each[key]) for each in versions.values())])
        for key, (name, style) in _FIGURES.items()
        if any(each[key] is not None for each in versions.values())
    ]
    rows.append(
        Row(["Favourable outcomes", *(percent(each.get("label_rate")) for each in versions.values())])
    )
    table = Table("Everyone", ["Figure", *versions], rows, note=_MEANINGS)
    if not all(each["roc_curve"] for each in versions.values()):
        return table
    series = {name: [Point(*point) for point in each["roc_curve"]] for name, each in versions.items()}
    plot = Curves("Selected, of those with an unfavourable outcome", "Selected, of the favourable", series)
    return Chart(plot, table, "The ROC curve: who would be selected at every cut-off.")


def _by_group(groups: list[GroupRecord], before: AuditRecord | None, earlier: str) -> Table:
    by = groups[0]["by"]
    old = {tuple(group["group"]): group for group in groups_by(before, by)} if before else {}
    rows = []
    for group in groups:
        figures = [_moved(group, old.get(tuple(group["group"])), key) for key in _FIGURES]
        rows.append(
            Row([label_of(group), size_of(group), *figures[:-1], percent(group["label_rate"]), figures[-1]])
        )
    *names, last = (name for name, _ in _FIGURES.values())
    title = f"{'Estimated, by' if groups[0].get('estimated') else 'By'} {' and '.join(by)}"
    note = (f"{earlier} → {AFTER.lower()}. " * bool(old) + key_to(groups)).strip()
    columns = [capital(" and ".join(by)), "Rows", *names, "Favourable outcomes", last]
    return trimmed(Table(title, columns, rows, note=note), BLANK)


def _calibration(title: str, subjects: Mapping[str, ScoreFigures]) -> list[Block]:
    curves = {name: curve for name, each in subjects.items() if (curve := each.get("calibration_curve"))}
    if not curves:
        return []
    rows = [
        Row([str(place + 1), *(_point(curve, place) for curve in curves.values())])
        for place in range(max(map(len, curves.values())))
    ]
    note = (
        "People in up to ten bands, from the lowest scores up: the mean score / the share of favourable "
        "outcomes. Where a score can be read as a chance, the two are close, and the line is on the diagonal."
    )
    series = {name: [Point(p["score"], p["label_rate"]) for p in curve] for name, curve in curves.items()}
    plot = Curves("Mean score", "Favourable outcomes", series, marked=True)
    return [Chart(plot, Table(title, ["Band", *curves], rows, note=note))]


def _point(curve: list[CalibrationPoint], place: int) -> str:
    return f"{curve[place]['score']:.2f} / {curve[place]['label_rate']:.2f}" if place < len(curve) else BLANK
