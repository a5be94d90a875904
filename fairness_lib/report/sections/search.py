"""What else was tried, from which a reviewer sees whether a fairer model was to be had."""

from collections.abc import Iterable
from dataclasses import dataclass

from fairness_lib.records.audit import WalkRecord
from fairness_lib.records.search import Alternative, Alternatives, CandidateRecord, FrontierPoint
from fairness_lib.report.blocks import Chart, Frontier, Point, ReportTable, Row, Section
from fairness_lib.report.formatting import BLANK, capital, decimal, percent, words
from fairness_lib.report.views import TrainedRun, rules_of
from fairness_lib.statements import Text, passage

_ENDS = {"corrected": "The most corrected", "baseline": "The least corrected"}
_MOST_EDGE_ROWS, _MOST_REFERENCES = 8, 3


@dataclass(frozen=True)
class Option:
    """A candidate, or a setting that a method tried, as a point of the trade-off under the first rule."""

    name: str
    gap: float
    objective: float
    publishable: bool
    chosen: bool = False

    @property
    def point(self) -> Point:
        return Point(self.gap, self.objective)

    @property
    def label(self) -> str:
        return self.name + (", chosen" if self.chosen else "" if self.publishable else ", not publishable")


def alternatives_section(run: TrainedRun) -> Section | None:
    if not run.policy.trains or not run.record["candidates"]:
        return None
    lead = [
        f"Chosen: {_name(run, run.chosen)}.",
        run.record["choice_reason"] or "",
        "These figures come from the development rows, each scored by a model that did not train on it. "
        "They are not the verdict.",
        "The fitted model alone may have trained on them, which would flatter it." if run.fitted else "",
    ]
    record = run.record.get("alternatives")
    table = _on_one_basis(run, record) if record else _candidates(run)
    return Section("The alternatives", passage(lead), [table.trimmed(), *_frontier(run)])


def walk_section(run: TrainedRun) -> Section | None:
    """Show the fixed-sequence test on the test rows: what it proves, and each of its steps."""
    if (walk := run.final.get("walk")) is None:
        return None
    (headings, key), rows, two_ended = _rule_headings(run), [], walk["kind"] == "two-ended"
    for step in walk["steps"]:
        correction = f"{step['correction']:.1%}"
        figures = {"Correction": correction} if two_ended else {}
        figures |= _gaps(headings, step["observed"])
        figures["Outcome"] = "Proved" if step["passed"] else "Not proved, so the walk stopped"
        label = _ENDS[step["end"]] if two_ended else correction
        rows.append(Row([label], figures, marked=step["correction"] == walk["correction"]))
    note = f"A correction of 0% is {run.baseline}, and 100% the model that {words(walk['method'])} gave."
    heading = "From which end" if two_ended else "Correction"
    table = ReportTable("Each step", [heading], rows, passage([note, key]), words="Outcome")
    return Section("The walk", _what_a_walk_proves(walk), [table])


def unbeaten(options: list[Option], *, ratio: bool) -> list[Option]:
    """Return the options that no other matches in both the gap and the objective, fairest first."""
    edge: list[Option] = []
    for option in sorted(options, key=lambda each: (-each.gap if ratio else each.gap, -each.objective)):
        if not edge or option.objective > edge[-1].objective:
            edge.append(option)
    return edge


def _name(run: TrainedRun, method: str) -> str:
    return "the fitted model" if run.fitted and method == "baseline" else words(method)


def _method(record: CandidateRecord | FrontierPoint) -> str:
    strength = record["strength"]
    return words(record["method"]) + ("" if strength is None else f" ({strength:.3g})")


def _rule_headings(run: TrainedRun) -> tuple[list[str], str]:
    """Return a heading for each rule's figure, and the key to them."""
    rules = dict(enumerate(rules_of(run.final), 1))
    if len(rules) == 1:
        return [capital(rules[1].measured)], ""
    key = " ".join(f"Rule {number}: {rule.title}." for number, rule in rules.items())
    return [f"Rule {number} {rule.measured}" for number, rule in rules.items()], key


def _gaps(headings: list[str], gaps: list[float | None]) -> dict[str, str]:
    """Return each rule's figure by its heading. A method that could not be fitted has none."""
    return dict(zip(headings, map(decimal, gaps or [None] * len(headings)), strict=True))


def _on_one_basis(run: TrainedRun, record: Alternatives) -> ReportTable:
    (name, style), (headings, key) = run.objective_shown, _rule_headings(run)
    rows, why = [], "What changed, and why it lost"
    for model in sorted(
        record["models"], key=lambda each: (each["method"] != "baseline", not each["chosen"])
    ):
        figures: dict[str, Text] = {
            capital(name): style(model["objective"]),
            "AUC": decimal(model["auc"]),
            "Selected": percent(model["selection_rate"]),
            "Unfavourable among them": percent(model["unfavourable_among_selected"]),
            **_gaps(headings, model["gaps"]),
            why: passage([model["changed"], *([] if model["chosen"] else ["Not chosen.", model["reason"]])]),
        }
        label = capital(_name(run, model["method"])) + (", chosen" if model["chosen"] else "")
        rows.append(Row([label], figures, marked=model["chosen"]))
    rate = record["selection_rate"]
    basis = f"Every model is measured on the same {record['rows']:,} rows"
    basis += "." if rate is None else f", with its cut-off moved to select {percent(rate)} of them."
    return ReportTable("Every alternative", ["Model"], rows, passage([basis, key]), words=why)


def _candidates(run: TrainedRun) -> ReportTable:
    """List the candidates of a run that has no record of alternatives, each as it was measured."""
    (name, style), (headings, key), rows = run.objective_shown, _rule_headings(run), []
    for each in sorted(run.record["candidates"], key=lambda each: not each["chosen"]):
        figures: dict[str, Text] = {
            capital(name): style(each["objective"]),
            **_gaps(headings, each["gaps"]),
            "Selected": percent(each["selection_rate"]),
            "Chance of passing": _chance(each["chance"]),
            "Why it lost": "" if each["chosen"] else each["reason"] or "",
        }
        rows.append(
            Row([_method(each) + (", chosen" if each["chosen"] else "")], figures, marked=each["chosen"])
        )
    return ReportTable("Every candidate", ["Method (strength)"], rows, key, words="Why it lost")


def _chance(value: float | None) -> str:
    if value is None:
        return BLANK
    return "over 99%" if value > 0.99 else "under 1%" if value < 0.01 else f"{value:.0%}"


def _options(run: TrainedRun) -> tuple[list[Option], list[Option]]:
    """Return the models to plot, and the further settings. A record of alternatives gives both."""
    if record := run.record.get("alternatives"):
        models = _measured((_name(run, each["method"]), each) for each in record["models"])
        return models, [each for each in models if not each.publishable and not each.chosen]
    settings = [
        Option(_method(each), each["gap"], each["objective"], each["publishable"])
        for each in run.record["frontier"]
        if each["gap"] is not None and each["objective"] is not None
    ]
    return _measured((_method(each), each) for each in run.record["candidates"]), settings


def _measured(models: Iterable[tuple[str, Alternative | CandidateRecord]]) -> list[Option]:
    """Return the options among some named models: those that have both figures."""
    return [
        Option(name, each["gaps"][0], each["objective"], each["publishable"], each["chosen"])
        for name, each in models
        if each["gaps"] and each["gaps"][0] is not None and each["objective"] is not None
    ]


def _frontier(run: TrainedRun) -> list[Chart]:
    """Chart the objective against the first rule's figure, if there are two options to compare."""
    rule, (name, style) = rules_of(run.final)[0], run.objective_shown
    candidates, settings = _options(run)
    options = [each for each in (*candidates, *settings) if each.publishable or each.chosen]
    chosen = next((each for each in candidates if each.chosen), None)
    if len(options) < 2 or chosen is None:
        return []
    edge = unbeaten(options, ratio=rule.is_ratio)
    barred = unbeaten([each for each in settings if not each.publishable], ratio=rule.is_ratio)
    measured, objective = capital(rule.measured), capital(name)
    plot = Frontier(
        x_axis=f"{measured}: {rule.title}",
        y_axis=objective,
        tried=[each.point for each in candidates if each.publishable],
        references=[each.point for each in barred],
        edge=[each.point for each in edge],
        chosen=chosen.point,
        limit=rule.limit,
        limit_is_floor=rule.is_ratio,
        percent=style is percent,
    )
    listed = [chosen, *(each for each in _spaced(edge, _MOST_EDGE_ROWS) if each is not chosen)]
    listed.sort(key=lambda each: each.gap, reverse=rule.is_ratio)
    rows = [
        Row(
            [each.label],
            {measured: decimal(each.gap), objective: style(each.objective)},
            marked=each is chosen,
        )
        for each in [*listed, *_spaced(barred, _MOST_REFERENCES)]
    ]
    note = (
        "The line joins the best that were found. A model is chosen for its chance of passing on other "
        "rows too, so it need not be the best on these."
    )
    return [Chart(plot, ReportTable(f"The trade-off between {name} and fairness", ["Model"], rows, note))]


def _spaced(edge: list[Option], most: int) -> list[Option]:
    if len(edge) <= most:
        return edge
    return [edge[round(step * (len(edge) - 1) / (most - 1))] for step in range(most)]


def _what_a_walk_proves(walk: WalkRecord) -> str:
    how = (
        "They were audited from the most corrected one back, until one did not pass."
        if walk["kind"] == "back"
        else "From the most corrected end, the audit asked whether the gaps that the correction closes are "
        "within the limits; from the other, whether those that it opens are. Each end had half the allowed "
        "chance of error, and stopped at its first doubt."
    )
    outcome = (
        f"The model in this report has {walk['correction']:.1%} of the correction."
        if walk["proved"]
        else f"None was proved. This report is of the one named beforehand, at {walk['correction']:.1%}."
    )
    return (
        f"Before any test row was read, {walk['candidates']} candidates were put in order, by how much they "
        f"are corrected for fairness. {how} {outcome} Because the order was fixed, the chance of passing an "
        "unfair one is no greater than in a single audit."
    )
