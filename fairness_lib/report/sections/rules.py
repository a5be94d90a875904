"""Each rule against its limit, and what the audit could not judge."""

from collections.abc import Sequence
from dataclasses import replace

from fairness_lib.policy.metrics import METRICS
from fairness_lib.records.audit import AuditRecord, DecidingPeriod, Finding, RuleResult, Verdict
from fairness_lib.report.blocks import Badge, Block, Chart, Estimate, Notes, Ranges, Row, Section, Table
from fairness_lib.report.explanations import (
    assumptions_of,
    is_ratio,
    left_unruled,
    limit_in_words,
    limit_of,
    measured,
    reference_of,
    rule_pairs,
    title_of,
)
from fairness_lib.report.formatting import (
    BLANK,
    beside,
    capital,
    group_name,
    named,
    percent,
    some,
    span,
    whole,
)
from fairness_lib.report.trained_run import BEFORE
from fairness_lib.text import UNKNOWN

AFTER = "This model"
POOLED = "all periods together"
MOST_PLOTTED = 14


def rules_section(
    audit: AuditRecord, before: AuditRecord | None = None, subject: str = AFTER, earlier: str = BEFORE
) -> Section:
    """Chart each rule against its limit. `subject` and `earlier` name what the two audits judged."""
    lead = (
        "The policy compares the observed figures with the limits, and makes no allowance for chance."
        if audit["confidence"] is None
        else "A figure from a sample is uncertain, so each has a range. A rule passes only when the whole "
        "range is within the limit, and fails when the whole range is beyond it. Anything else is "
        "inconclusive."
    )
    blocks = [_rule_chart(rule, old, subject, earlier) for rule, old in rule_pairs(audit, before)]
    return Section("The rules", lead, blocks)


def rules_table(audit: AuditRecord, before: AuditRecord | None = None) -> Table:
    """Return all rules in a few columns, for the terminal and for Markdown."""
    rows = []
    for rule, old in rule_pairs(audit, before):
        title = title_of(rule) + (" (estimated)" if rule["estimated"] else "")
        limit = f"{'ratio ≥' if is_ratio(rule) else 'gap ≤'} {limit_of(rule):g}"
        was = [_figure(old, old)] if old else []
        if period := rule.get("period"):
            pooled = _cells(rule, rule, period["pooled_verdict"])
            rows.append(
                Row([f"{title}: rows {period['label']}", limit, *[BLANK] * len(was), *_cells(rule, period)])
            )
            rows.append(Row([f"{title}: {POOLED}", limit, *was, *pooled]))
        else:
            rows.append(Row([title, limit, *was, *_cells(rule, rule)]))
    figures = ["Before", "After"] if before else ["Found"]
    return Table("The rules", ["Rule", "Limit", *figures, "Range", "Verdict"], rows)


def _cells(rule: RuleResult, part: Finding | DecidingPeriod, verdict: Verdict | None = None) -> list[str]:
    return [_figure(rule, part), _range(rule, part), Badge(verdict or part["verdict"])]


def _figure(rule: RuleResult, part: Finding | DecidingPeriod) -> str:
    return beside(part["observed"], limit_of(rule))


def _range(rule: RuleResult, part: Finding | DecidingPeriod) -> str:
    return span(part["low"], part["high"], lambda value: beside(value, limit_of(rule)))


def _rule_chart(rule: RuleResult, old: RuleResult | None, subject: str, earlier: str) -> Block:
    versions = {earlier: old, subject: rule} if old else {subject: rule}
    parts: dict[str, Sequence[Finding]] = {
        name: each.get("strata", [each]) for name, each in versions.items()
    }
    strata = [group_name(part["stratum"]) for part in rule["strata"]] if "strata" in rule else [""]
    rows = []
    for place, stratum in enumerate(strata):
        for name, version in versions.items():
            each = parts[name][place]
            label = f"{stratum}: {name.lower()}" if stratum and old else stratum or name
            verdict, reason = each["verdict"], each["reason"]
            if not stratum and (pooled := version.get("period")):
                label, verdict, reason = (
                    f"{label}: {POOLED}",
                    pooled["pooled_verdict"],
                    pooled["pooled_reason"],
                )
            rows.append(Row([label, *_cells(rule, each, verdict)], reason if name == subject else ""))
    if period := rule.get("period"):
        rows.append(
            Row([f"{subject}: rows {period['label']}", *_cells(rule, period)], "These decide the rule.")
        )
    table = Table(
        capital(title_of(rule)),
        [capital(" and ".join(rule["within"])) or "Of", capital(measured(rule)), "Range", "Verdict"],
        rows,
        note=_explanation(rule),
    )
    if rule["observed"] is None:
        return table
    order = ("fail", "inconclusive", "pass")
    places = sorted(range(len(parts[subject])), key=lambda at: order.index(parts[subject][at]["verdict"]))
    shown = sorted(places[:MOST_PLOTTED])
    plot = Ranges(
        axis=capital(measured(rule))
        + (f" to {reference_of(rule)}" if rule.get("one_sided") else " between groups"),
        labels=[strata[at] for at in shown],
        series={name: [_estimate(each[at]) for at in shown] for name, each in parts.items()},
        limit=limit_of(rule),
        limit_is_floor=is_ratio(rule),
    )
    if period:
        series = {
            name: [*each, _estimate(period) if name == subject else (None, None, None)]
            for name, each in plot.series.items()
        }
        labels = [*(label or capital(POOLED) for label in plot.labels), f"Rows {period['label']}"]
        plot = replace(plot, labels=labels, series=series)
    return Chart(plot, table, f"The {len(shown)} that did worst." if len(shown) < len(places) else "")


def _explanation(rule: RuleResult) -> str:
    said = [METRICS[rule["metric"]].question, f"The {measured(rule)} must be {limit_in_words(rule)}."]
    if rule.get("one_sided"):
        beyond = "a ratio may be above 1" if is_ratio(rule) else "a gap may be negative"
        said.append(f"Only doing worse than {reference_of(rule)} counts, so {beyond}.")
    elif rule["reference"] is not None:
        said.append(f"Groups are compared with {reference_of(rule)} only, in both directions.")
    if rule["given"]:
        said.append(f"People are compared only with those alike in {some(rule['given'])}.")
    if len(rule["by"]) > 1:
        said.append("Each attribute is also judged alone.")
    if rule["min_rate"] is not None:
        said.append(f"Each group's rate must be shown to be at least {percent(rule['min_rate'])}.")
    said += rule.get("held_back", [])
    if rule["advice"]:
        said.append(f"For the model's owner: {rule['advice']}")
    return " ".join(said)


def _estimate(part: Finding | DecidingPeriod) -> Estimate:
    return part["observed"], part["low"], part["high"]


def unjudged_section(audit: AuditRecord, extra: list[str] | None = None) -> Section:
    """List what the verdict does not cover, after any `extra` sentences."""
    said = list(extra or ())
    for rule in audit["rules"]:
        if rule["unjudged"]:
            names = some([named(rule["by"], group) for group in rule["unjudged"]], 40)
            said.append(f"Too small to judge for {title_of(rule)}: {names}.")
        if rule["verdict"] == "inconclusive":
            said.append(f"Not settled: {title_of(rule)}. {rule['reason']}")
    for group in audit["groups"]:
        if group["group"] == [UNKNOWN] and not group.get("estimated"):
            said.append(
                f"Rows whose {group['by'][0]} is unknown are in no comparison: {whole(group['rows'])}."
            )
    said += left_unruled(audit)
    said += assumptions_of(audit)
    if audit["accuracy"] is None and audit.get("rmse") is None:
        said.append("True outcomes are not known, so nothing here says whether the decisions were right.")
    lead = (
        "A verdict is about the policy's rules, on these rows. It does not say that the decisions are "
        "lawful, that the recorded outcomes are themselves fair, or that future applicants will be like "
        "these."
    )
    return Section(
        "What could not be judged", lead, [Notes("", said or ["Every group under every rule was judged."])]
    )
