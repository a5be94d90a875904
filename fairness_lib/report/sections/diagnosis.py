"""Where the disparity comes from."""

from typing import Literal

from fairness_lib.records.diagnosis import AttributeFigure, AttributeFigures, Attribution, Diagnosis, Remedy
from fairness_lib.report.blocks import Bars, Block, Chart, Notes, Row, Section, Table, trimmed
from fairness_lib.report.formatting import BLANK, capital, decimal, number, percent, some
from fairness_lib.report.wording.table import say

_FIGURES: dict[AttributeFigure, str] = {
    "proxy_auc": "Guessing the group from all features (AUC; 0.5 is chance)",
    "r2": "R² of a linear fit",
    "r2_adjusted": "…with group differences taken out of the features",
    "r2_given_legitimate": "…with only those that legitimate features do not explain taken out",
    "r2_nonlinear": "R² of a boosted model",
    "r2_nonlinear_adjusted": "…with group differences taken out of its predictions",
    "mahalanobis": "Distance between the closest groups (Mahalanobis)",
    "bayes_accuracy": "Accuracy of telling them apart, in theory",
    "measured_accuracy": "…and as measured",
    "overall_bayes_accuracy": "Accuracy of guessing among all groups, at their real shares, in theory",
    "overall_measured_accuracy": "…as measured",
    "largest_share": "…and by always naming the largest group",
}
_SPLIT: dict[Literal["total", "from_proxies", "from_others", "cross_covariance", "recoverable"], str] = {
    "total": "Variance of the linear fit",
    "from_proxies": "…from features that reveal the group",
    "from_others": "…from the other features",
    "cross_covariance": "…their covariance, which counts twice",
    "recoverable": "Share of the first part that the other features can rebuild",
}
_MOST_FEATURES = 8


def findings_of(diagnosis: Diagnosis) -> list[str]:
    """Return a line for each finding, with its remedy, and one for the worst-served subgroup."""
    remedies = {(each["source"], each["attribute"]): _remedy(each) for each in diagnosis.get("remedies", [])}
    said = [
        f"{capital(each['source'])}, by {each['attribute']}: {say(each['summary'])}"
        + remedies.get((each["source"], each["attribute"]), "")
        for each in diagnosis["findings"]
    ]
    subgroup = [f"Served worst: {say(diagnosis['subgroup']['summary'])}"] if diagnosis["subgroup"] else []
    return [*(said or ["The data shows none of the four sources of bias."]), *subgroup]


def _remedy(remedy: Remedy) -> str:
    if not remedy["methods"]:
        return f" No remedy is tried for it, because {say(remedy['barred'] or '')}"
    return f" Its remedy is {' or '.join(remedy['methods'])}."


def diagnosis_section(diagnosis: Diagnosis | None, estimated: list[str], baseline: str) -> Section:
    """Show a run's diagnosis. `estimated` names the attributes whose groups are only probable."""
    title = "Where the disparity comes from"
    if diagnosis is None:
        return Section(title, "", [Notes("", ["This run made no diagnosis."])])
    lead = (
        f"This describes the data, and {baseline}. "
        "Four sources are looked for: historical (recorded outcomes differ), representation (a group is "
        "scarce), measurement (a group is recorded worse) and aggregation (one model does not suit all "
        "groups)."
    )
    if estimated:
        lead += f" Figures by {some(estimated)} are estimates: groups were drawn from their probabilities."
    blocks: list[Block] = [Notes("Findings", findings_of(diagnosis))]
    blocks += [
        _attribution(e, e["attribution"], baseline) for e in diagnosis["attributes"] if e["attribution"]
    ]
    blocks += [
        figures_table(diagnosis),
        Notes("What the data cannot show", list(map(say, diagnosis["caveats"]))),
    ]
    return Section(title, lead, blocks)


def figures_table(diagnosis: Diagnosis) -> Table:
    entries = diagnosis["attributes"]
    lines = [[label, *(decimal(entry.get(key)) for entry in entries)] for key, label in _FIGURES.items()]
    lines.insert(1, ["Feature that reveals it most", *map(_strongest_proxy, entries)])
    splits = [entry["variance_split"] for entry in entries]
    lines += [[label, *(number(s[key]) if s else BLANK for s in splits)] for key, label in _SPLIT.items()]
    without = [decimal(entry["related"]["r2_without"]) if entry["related"] else BLANK for entry in entries]
    lines.append(["R² without the features that stand in for it", *without])
    rows = [Row(cells) for cells in lines if set(cells[1:]) != {BLANK}]
    return Table("Figures for specialists", ["Figure", *(entry["attribute"] for entry in entries)], rows)


def _strongest_proxy(entry: AttributeFigures) -> str:
    return next((f"{each['feature']} ({decimal(each['strength'])})" for each in entry["proxies"]), BLANK)


def _attribution(entry: AttributeFigures, attribution: Attribution, baseline: str) -> Chart:
    strengths = {each["feature"]: each["strength"] for each in entry["proxies"]}
    ranked = sorted(attribution["features"], key=lambda each: -abs(each["share"]))
    parts = [(str(each["feature"]), each["share"], strengths.get(each["feature"])) for each in ranked]
    if len(parts) > _MOST_FEATURES:
        rest = parts[_MOST_FEATURES - 1 :]
        parts[_MOST_FEATURES - 1 :] = [(f"{len(rest)} other features", sum(part[1] for part in rest), None)]
    gap, (high, low) = attribution["gap"], attribution["groups"]
    rows = [
        Row([name, decimal(share), percent(share / gap if gap else None), decimal(strength)])
        for name, share, strength in parts
    ]
    table = Table(
        f"What carries the gap by {entry['attribute']}",
        ["Feature", "Part of the gap", "Share", "Reveals the group (AUC)"],
        rows,
        note=f"Under {baseline}, the average score of {high} is {decimal(gap)} above that of {low}.",
    )
    plot = Bars(
        "Part of the gap in average score", [part[0] for part in parts], {"": [part[1] for part in parts]}
    )
    return Chart(plot, trimmed(table, BLANK))
