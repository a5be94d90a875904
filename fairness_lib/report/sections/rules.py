"""Each rule against its limit, and what the audit could not judge."""

from collections.abc import Iterator, Sequence

from fairness_lib.records.audit import AuditRecord, Finding, RuleResult, Verdict
from fairness_lib.report.blocks import Badge, Block, Chart, Estimate, Notes, Ranges, ReportTable, Row, Section
from fairness_lib.report.formatting import BLANK, capital, group_name, named, percent, some, step_name
from fairness_lib.report.views import (
    MOST_PLOTTED,
    THIS_MODEL,
    WORST_FIRST,
    Before,
    Figured,
    ShownRule,
    has_labels,
    results_of,
)
from fairness_lib.statements import Text, statement
from fairness_lib.text import UNKNOWN

ESTIMATE = "These figures are estimates from each person's probable group, not measurements."
CORRECTED = (
    "Groups are estimated from probabilities, and corrected by the people whose own group is known. That is "
    "right only if those were drawn at random."
)
_POOLED = "all periods together"


def rules_section(audit: AuditRecord, before: Before | None = None, subject: str = THIS_MODEL) -> Section:
    """Chart each rule against its limit. `subject` names what the audit judged."""
    lead = (
        "The policy compares the observed figures with the limits, and makes no allowance for chance."
        if audit["confidence"] is None
        else "A figure from a sample is uncertain, so each has a range. A rule passes only when the whole "
        "range is within the limit, and fails when the whole range is beyond it. Anything else is "
        "inconclusive."
    )
    blocks: list[Block] = []
    for rule, result, old in results_of(audit, before):
        versions = {before.heading: old, subject: result} if before and old else {subject: result}
        if "steps" in result:
            blocks.append(_steps_chart(rule, versions))
        if "steps" not in result or rule.within or "period" in result:
            blocks.append(_rule_chart(rule, {subject: result} if "steps" in result else versions))
    return Section("The rules", lead, blocks)


def rules_table(
    audit: AuditRecord, before: Before | None = None, title: str = "The rules in brief"
) -> ReportTable:
    """Return all rules in a few columns, for the terminal and for Markdown."""
    rows, now = [], "After" if before else "Found"
    for rule, result, old in results_of(audit, before):
        name = rule.title + (" (estimated)" if rule.estimated else "")
        limit = {"Limit": f"{'ratio ≥' if rule.is_ratio else 'gap ≤'} {rule.limit:g}"}
        was = {"Before": rule.figure(old["observed"])} if old else {}
        for place, step in enumerate(result.get("steps", ())):
            was = {"Before": rule.figure(old["steps"][place]["observed"])} if old else {}
            rows.append(Row([f"{name}: {step_name(step)}"], limit | was | _figures(rule, step, now)))
        # A doubt about the whole rule can leave its verdict worse than that of any step.
        if result["verdict"] in [step["verdict"] for step in result.get("steps", ())]:
            continue
        if period := result.get("period"):
            figures = limit | dict.fromkeys(was, BLANK) | _figures(rule, period, now)
            rows.append(Row([f"{name}: rows {period['label']}"], figures))
            name += f": {_POOLED}"
        rows.append(
            Row([name], limit | was | _figures(rule, result, now, period and period["pooled_verdict"]))
        )
    return ReportTable(title, ["Rule"], rows)


def unjudged_section(audit: AuditRecord, first: Sequence[str] = ()) -> Section:
    """List what the verdict does not cover, after the sentences in `first`."""
    said: list[Text] = list(first)
    for rule, result, _ in results_of(audit):
        if names := [named(rule.by, group) for group in result["unjudged"]]:
            said.append(f"Too small to judge for {rule.title}: {some(names, 40)}.")
        if result["verdict"] == "inconclusive":
            said.append(f"Not settled: {rule.title}. {result['reason']}")
    said += [
        f"Rows whose {group['by'][0]} is unknown are in no comparison: {group['rows']:,}."
        for group in audit["groups"]
        if group["group"] == [UNKNOWN] and not group.get("estimated")
    ]
    said += [*left_unruled(audit), *estimates_in(audit)]
    if not has_labels(audit):
        said.append("True outcomes are not known, so nothing here says whether the decisions were right.")
    lead = (
        "A verdict is about the policy's rules, on these rows. It does not say that the decisions are "
        "lawful, that the recorded outcomes are themselves fair, or that future applicants will be like "
        "these."
    )
    return Section(
        "What could not be judged", lead, [Notes("", said or ["Every group under every rule was judged."])]
    )


def estimates_in(audit: AuditRecord) -> Iterator[Text]:
    """Say what the figures rest on besides measurement: estimated groups, and rows with no label."""
    yield from dict.fromkeys(
        CORRECTED if "random_sample" in rule and rule["random_sample"]["rows"] else ESTIMATE
        for rule in audit["rules"]
        if rule["estimated"]
    )
    if unlabelled := max(rule.get("unlabelled_used", 0) for rule in audit["rules"]):
        yield statement("unlabelled_evidence", rows=unlabelled)


def left_unruled(audit: AuditRecord) -> list[str]:
    """Name the attributes that no rule covers, in one sentence or none."""
    ruled = {name for rule in audit["rules"] for name in rule["by"]}
    names = [name for name in dict.fromkeys(group["by"][0] for group in audit["groups"]) if name not in ruled]
    return [f"No rule covers {some(names, 12)}: those figures are shown, and not judged."] if names else []


def _figures(rule: ShownRule, part: Figured, heading: str, verdict: Verdict | None = None) -> dict[str, str]:
    figure, badge = rule.figure(part["observed"]), Badge(verdict or part["verdict"])
    return {heading: figure, "Range": rule.bounds(part), "Verdict": badge}


def _steps_chart(rule: ShownRule, versions: dict[str, RuleResult]) -> Block:
    """Chart a rule at each step of the decision, which shows where a disparity arises."""
    *_, result = versions.values()
    labels, measured = list(map(step_name, result["steps"])), capital(rule.measured)
    rows = [
        Row(
            [f"{label}: {name.lower()}" if len(versions) > 1 else label],
            _figures(rule, version["steps"][place], measured),
            result["reason"] if version is result and place == result["deciding_step"] else "",
        )
        for place, label in enumerate(labels)
        for name, version in versions.items()
    ]
    note = " ".join([*_explanation(rule), "It must hold at every step."])
    series = {name: list(map(_estimate, each["steps"])) for name, each in versions.items()}
    plot = Ranges(_axis(rule), labels, series, limit=rule.limit, limit_is_floor=rule.is_ratio)
    return Chart(plot, ReportTable(capital(rule.title), ["Step"], rows, note))


def _axis(rule: ShownRule) -> str:
    return f"{capital(rule.measured)} {f'to {rule.reference_name}' if rule.one_sided else 'between groups'}"


def _rule_chart(rule: ShownRule, versions: dict[str, RuleResult]) -> Block:
    """Chart a rule's results by the names of what they judged. The last is the one that counts."""
    *_, (subject, result) = versions.items()
    parts: dict[str, Sequence[Finding]] = {
        name: each.get("strata", [each]) for name, each in versions.items()
    }
    strata = [group_name(part["stratum"]) for part in result["strata"]] if "strata" in result else [""]
    rows, measured = [], capital(rule.measured)
    for place, stratum in enumerate(strata):
        for name, version in versions.items():
            part = parts[name][place]
            label = f"{stratum}: {name.lower()}" if stratum and len(versions) > 1 else stratum or name
            verdict, reason = part["verdict"], part["reason"]
            if not stratum and (pooled := version.get("period")):
                label += f": {_POOLED}"
                verdict, reason = pooled["pooled_verdict"], pooled["pooled_reason"]
            rows.append(
                Row([label], _figures(rule, part, measured, verdict), reason if name == subject else "")
            )
    if period := result.get("period"):
        label = f"{subject}: rows {period['label']}"
        rows.append(Row([label], _figures(rule, period, measured), "These decide the rule."))
    note = " ".join([*_explanation(rule), *result.get("held_back", [])])
    table = ReportTable(capital(rule.title), [capital(" and ".join(rule.within)) or "Of"], rows, note)
    if result["observed"] is None:
        return table
    places = sorted(range(len(strata)), key=lambda at: WORST_FIRST.index(parts[subject][at]["verdict"]))
    shown = sorted(places[:MOST_PLOTTED])
    labels = [strata[at] for at in shown]
    series = {name: [_estimate(each[at]) for at in shown] for name, each in parts.items()}
    if period:
        labels = [*(label or capital(_POOLED) for label in labels), f"Rows {period['label']}"]
        for name, estimates in series.items():
            estimates.append(_estimate(period) if name == subject else (None, None, None))
    plot = Ranges(_axis(rule), labels, series, limit=rule.limit, limit_is_floor=rule.is_ratio)
    return Chart(plot, table, f"The {len(shown)} that did worst." if len(shown) < len(places) else "")


def _explanation(rule: ShownRule) -> Iterator[str]:
    yield f"{rule.info.question} The {rule.measured} must be {rule.limit_in_words}."
    if rule.one_sided:
        beyond = "a ratio may be above 1" if rule.is_ratio else "a gap may be negative"
        yield f"Only doing worse than {rule.reference_name} counts, so {beyond}."
    elif rule.reference is not None:
        yield f"Groups are compared with {rule.reference_name} only, in both directions."
    if rule.given:
        yield f"People are compared only with those alike in {some(rule.given)}."
    if len(rule.by) > 1:
        yield "Each attribute is also judged alone."
    if rule.min_rate is not None:
        yield f"Each group's rate must be shown to be at least {percent(rule.min_rate)}."


def _estimate(part: Figured) -> Estimate:
    return part["observed"], part["low"], part["high"]
