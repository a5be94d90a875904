"""Every candidate and the frontier, from which a reviewer sees whether a fairer model was to be had."""

from fairness_lib.arrays import Document
from fairness_lib.report.blocks import Block, Chart, Frontier, Point, Row, Section, Table, trimmed
from fairness_lib.report.explanations import is_ratio, limit_of, measured, title_of
from fairness_lib.report.formatting import BLANK, capital, decimal, percent, sentence, words
from fairness_lib.report.sections.run_summary import objective_of

_MOST_EDGE_ROWS = 8


def alternatives_section(run: Document) -> Section:
    lead = (
        f"Chosen: {words(run['chosen'])}. {sentence(run['choice_reason'])} These figures come from the "
        "development rows, each scored by a model that did not train on it. They are not the verdict."
    )
    blocks: list[Block] = [*_frontier(run), _candidates(run)]
    return Section("The alternatives", lead, blocks)


def _method(record: Document) -> str:
    strength = record["strength"]
    return words(record["method"]) + ("" if strength is None else f" ({strength:.3g})")


def _candidates(run: Document) -> Table:
    (name, style), rules = objective_of(run), run["final"]["rules"]
    rows = [
        Row(
            [
                _method(record) + (", chosen" if record["chosen"] else ""),
                style(record["objective"]),
                *(decimal(gap) for gap in record["gaps"] or [None] * len(rules)),
                percent(record["selection_rate"]),
                _chance(record["chance"]),
                "" if record["chosen"] else sentence(record["reason"] or ""),
            ],
            marked=record["chosen"],
        )
        for record in sorted(run["candidates"], key=lambda record: not record["chosen"])
    ]
    gaps, key = [capital(measured(rules[0]))], ""
    if len(rules) > 1:
        gaps = [f"Rule {number} {measured(rule)}" for number, rule in enumerate(rules, 1)]
        key = " ".join(f"Rule {number}: {title_of(rule)}." for number, rule in enumerate(rules, 1))
    columns = ["Method (strength)", capital(name), *gaps, "Selected", "Chance of passing", "Why it lost"]
    return trimmed(Table("Every candidate", columns, rows, note=key, ends_in_words=True), BLANK)


def _chance(value: float | None) -> str:
    if value is None:
        return BLANK
    return "over 99%" if value > 0.99 else "under 1%" if value < 0.01 else f"{value:.0%}"


def unbeaten(options: list[Document], *, ratio: bool) -> list[Document]:
    """Those that no other matches in both the gap and the objective, fairest first."""
    edge: list[Document] = []
    for option in sorted(
        options, key=lambda each: (-each["gap"] if ratio else each["gap"], -each["objective"])
    ):
        if not edge or option["objective"] > edge[-1]["objective"]:
            edge.append(option)
    return edge


def _frontier(run: Document) -> list[Chart]:
    """Drawn against the first rule."""
    rule, (name, style) = run["final"]["rules"][0], objective_of(run)
    candidates = _placed([record | {"gap": next(iter(record["gaps"]), None)} for record in run["candidates"]])
    settings = _placed(run["frontier"])
    options = [each for each in (*candidates, *settings) if each["publishable"] or each.get("chosen")]
    edge = unbeaten(options, ratio=is_ratio(rule))
    barred = unbeaten([each for each in settings if not each["publishable"]], ratio=is_ratio(rule))
    chosen = [each for each in candidates if each["chosen"]]
    if len(options) < 2 or not chosen:
        return []
    plot = Frontier(
        x_axis=f"{capital(measured(rule))}: {title_of(rule)}",
        y_axis=capital(name),
        tried=_points([each for each in candidates if each["publishable"]]),
        references=_points(barred),
        edge=_points(edge),
        chosen=_points(chosen)[0],
        limit=limit_of(rule),
        limit_is_floor=is_ratio(rule),
        percent=style is percent,
    )
    listed = [*chosen, *(each for each in _spaced(edge) if each is not chosen[0])]
    listed.sort(key=lambda each: each["gap"], reverse=is_ratio(rule))
    rows = [
        Row(
            [_label(each), decimal(each["gap"]), style(each["objective"])],
            marked=each is chosen[0],
        )
        for each in [*listed, *_spaced(barred, 3)]
    ]
    table = Table(
        f"The trade-off between {name} and fairness",
        ["Method (strength)", capital(measured(rule)), capital(name)],
        rows,
        note="The line joins the best settings found, and the table gives points along it. The search aims "
        "inside the limit, because a model tuned right up to it lands beyond it about half the time.",
    )
    return [Chart(plot, table)]


def _label(option: Document) -> str:
    standing = ", chosen" if option.get("chosen") else "" if option["publishable"] else ", not publishable"
    return _method(option) + standing


def _placed(options: list[Document]) -> list[Document]:
    return [each for each in options if each["gap"] is not None and each["objective"] is not None]


def _points(options: list[Document]) -> list[Point]:
    return [Point(each["gap"], each["objective"]) for each in options]


def _spaced(edge: list[Document], most: int = _MOST_EDGE_ROWS) -> list[Document]:
    if len(edge) <= most:
        return edge
    return [edge[round(step * (len(edge) - 1) / (most - 1))] for step in range(most)]
