"""Every candidate and the frontier, from which a reviewer sees whether a fairer model was to be had."""

from dataclasses import dataclass

from fairness_lib.records.search import Alternative, Alternatives, CandidateRecord, FrontierPoint
from fairness_lib.report.blocks import Block, Chart, Frontier, Point, Row, Section, Table, trimmed
from fairness_lib.report.explanations import is_ratio, limit_of, measured, title_of
from fairness_lib.report.formatting import BLANK, capital, decimal, percent, sentence, whole, words
from fairness_lib.report.sections.run_summary import objective_of
from fairness_lib.report.trained_run import TrainedRun
from fairness_lib.report.wording.table import say

_MOST_EDGE_ROWS = 8


@dataclass(frozen=True)
class Option:
    """A candidate, or a setting that a method tried, as a point of the trade-off under the first rule."""

    name: str
    gap: float
    objective: float
    publishable: bool
    chosen: bool = False


def alternatives_section(run: TrainedRun) -> Section:
    fitted = "fitted" in run.record
    lead = (
        f"Chosen: {_name(run.chosen, fitted)}. {sentence(run.choice_reason)} These figures come from the "
        "development rows, each scored by a model that did not train on it. They are not the verdict."
    )
    if fitted:
        lead += " The fitted model alone may have trained on them, which would flatter it."
    if not run.record["candidates"]:
        return Section("The alternatives", lead, [])
    record = run.record.get("alternatives")
    blocks: list[Block] = [_on_one_basis(run, record) if record else _candidates(run), *_frontier(run)]
    return Section("The alternatives", lead, blocks)


def _name(method: str, fitted: bool) -> str:
    return "the fitted model" if fitted and method == "baseline" else words(method)


def rule_columns(run: TrainedRun) -> tuple[list[str], str]:
    """Return a heading for each rule's figure, and the key to them."""
    rules = run.final["rules"]
    if len(rules) == 1:
        return [capital(measured(rules[0]))], ""
    key = " ".join(f"Rule {number}: {title_of(rule)}." for number, rule in enumerate(rules, 1))
    return [f"Rule {number} {measured(rule)}" for number, rule in enumerate(rules, 1)], key


def _on_one_basis(run: TrainedRun, record: Alternatives) -> Table:
    (name, style), (gaps, key) = objective_of(run), rule_columns(run)

    def row(model: Alternative) -> Row:
        cells = [
            capital(_name(model["method"], "fitted" in run.record)) + (", chosen" if model["chosen"] else ""),
            style(model["objective"]),
            decimal(model["auc"]),
            percent(model["selection_rate"]),
            percent(model["unfavourable_among_selected"]),
            *(decimal(gap) for gap in model["gaps"] or [None] * len(gaps)),
            say(model["changed"])
            + ("" if model["chosen"] else f" Not chosen: {_lower(say(model['reason']))}"),
        ]
        return Row(cells, marked=model["chosen"])

    models = sorted(record["models"], key=lambda each: (each["method"] != "baseline", not each["chosen"]))
    rate = record["selection_rate"]
    basis = f"Every model is measured on the same {whole(record['rows'])} rows"
    basis += "." if rate is None else f", with its cut-off moved to select {percent(rate)} of them."
    columns = ["Model", capital(name), "AUC", "Selected", "Unfavourable among them", *gaps]
    columns.append("What changed, and why it lost")
    note = f"{basis} {key}".strip()
    return trimmed(
        Table("Every alternative", columns, list(map(row, models)), note=note, ends_in_words=True), BLANK
    )


def _lower(reason: str) -> str:
    return sentence(reason[:1].lower() + reason[1:])


def _method(record: CandidateRecord | FrontierPoint) -> str:
    strength = record["strength"]
    return words(record["method"]) + ("" if strength is None else f" ({strength:.3g})")


def _candidates(run: TrainedRun) -> Table:
    """List the candidates of a run that has no record of alternatives, each as it was measured."""
    (name, style), rules = objective_of(run), run.final["rules"]
    rows = [
        Row(
            [
                _method(record) + (", chosen" if record["chosen"] else ""),
                style(record["objective"]),
                *(decimal(gap) for gap in record["gaps"] or [None] * len(rules)),
                percent(record["selection_rate"]),
                _chance(record["chance"]),
                "" if record["chosen"] else sentence(say(record["reason"] or "")),
            ],
            marked=record["chosen"],
        )
        for record in sorted(run.record["candidates"], key=lambda record: not record["chosen"])
    ]
    gaps, key = rule_columns(run)
    columns = ["Method (strength)", capital(name), *gaps, "Selected", "Chance of passing", "Why it lost"]
    return trimmed(Table("Every candidate", columns, rows, note=key, ends_in_words=True), BLANK)


def _chance(value: float | None) -> str:
    if value is None:
        return BLANK
    return "over 99%" if value > 0.99 else "under 1%" if value < 0.01 else f"{value:.0%}"


def unbeaten(options: list[Option], *, ratio: bool) -> list[Option]:
    """Return the options that no other matches in both the gap and the objective, fairest first."""
    edge: list[Option] = []
    for option in sorted(options, key=lambda each: (-each.gap if ratio else each.gap, -each.objective)):
        if not edge or option.objective > edge[-1].objective:
            edge.append(option)
    return edge


def _options(run: TrainedRun) -> tuple[list[Option], list[Option]]:
    """Return the models to plot, and the further settings. A record of alternatives gives both."""
    if record := run.record.get("alternatives"):
        models = [
            Option(
                _name(each["method"], "fitted" in run.record),
                each["gaps"][0],
                each["objective"],
                each["publishable"],
                each["chosen"],
            )
            for each in record["models"]
            if each["gaps"] and each["gaps"][0] is not None and each["objective"] is not None
        ]
        return models, [each for each in models if not each.publishable and not each.chosen]
    candidates = [
        Option(_method(each), gap, each["objective"], each["publishable"], each["chosen"])
        for each in run.record["candidates"]
        if (gap := next(iter(each["gaps"]), None)) is not None and each["objective"] is not None
    ]
    settings = [
        Option(_method(each), each["gap"], each["objective"], each["publishable"])
        for each in run.record["frontier"]
        if each["gap"] is not None and each["objective"] is not None
    ]
    return candidates, settings


def _frontier(run: TrainedRun) -> list[Chart]:
    """Chart the objective against the first rule's figure, if there are two options to compare."""
    rule, (name, style) = run.final["rules"][0], objective_of(run)
    candidates, settings = _options(run)
    options = [each for each in (*candidates, *settings) if each.publishable or each.chosen]
    edge = unbeaten(options, ratio=is_ratio(rule))
    barred = unbeaten([each for each in settings if not each.publishable], ratio=is_ratio(rule))
    chosen = [each for each in candidates if each.chosen]
    if len(options) < 2 or not chosen:
        return []
    plot = Frontier(
        x_axis=f"{capital(measured(rule))}: {title_of(rule)}",
        y_axis=capital(name),
        tried=_points([each for each in candidates if each.publishable]),
        references=_points(barred),
        edge=_points(edge),
        chosen=_points(chosen)[0],
        limit=limit_of(rule),
        limit_is_floor=is_ratio(rule),
        percent=style is percent,
    )
    listed = [*chosen, *(each for each in _spaced(edge) if each is not chosen[0])]
    listed.sort(key=lambda each: each.gap, reverse=is_ratio(rule))
    rows = [
        Row(
            [_label(each), decimal(each.gap), style(each.objective)],
            marked=each is chosen[0],
        )
        for each in [*listed, *_spaced(barred, 3)]
    ]
    table = Table(
        f"The trade-off between {name} and fairness",
        ["Model", capital(measured(rule)), capital(name)],
        rows,
        note="The line joins the best that were found. A model is chosen for its chance of passing on other "
        "rows too, so it need not be the best on these.",
    )
    return [Chart(plot, table)]


def _label(option: Option) -> str:
    standing = ", chosen" if option.chosen else "" if option.publishable else ", not publishable"
    return option.name + standing


def _points(options: list[Option]) -> list[Point]:
    return [Point(each.gap, each.objective) for each in options]


def _spaced(edge: list[Option], most: int = _MOST_EDGE_ROWS) -> list[Option]:
    if len(edge) <= most:
        return edge
    return [edge[round(step * (len(edge) - 1) / (most - 1))] for step in range(most)]
