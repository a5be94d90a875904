"""Says what a rule measures and whom it affects, for a reader who knows no statistics."""

import re

from fairness_lib.audit.comparisons import find_group
from fairness_lib.audit.rates import RATES
from fairness_lib.policy.decision_kind import DecisionKind
from fairness_lib.policy.metrics import METRICS, FigureName
from fairness_lib.policy.section import PolicyRecord
from fairness_lib.records.audit import (
    AuditRecord,
    Finding,
    GroupRecord,
    RuleRecord,
    RuleResult,
    exceptions_of,
)
from fairness_lib.report.formatting import beside, group_name, named, percent, some, style_for
from fairness_lib.report.trained_run import BEFORE
from fairness_lib.report.wording.table import say
from fairness_lib.statements import statement
from fairness_lib.text import count

_MEANS = {"mean_prediction": "average prediction", "mean_label": "average outcome", "rmse": "typical error"}
_METHODS = {
    "drop_feature": "one feature left out",
    "retune": "other settings and seeds",
}
ESTIMATE = "These figures are estimates from each person's probable group, not measurements."
CORRECTED = (
    "Groups are estimated from probabilities, and corrected by the people whose own group is known. That is "
    "right only if those were drawn at random."
)


def assumptions_of(audit: AuditRecord) -> list[str]:
    """Say what the figures rest on besides measurement: estimated groups, and rows with no label."""
    said = [
        CORRECTED if "random_sample" in rule and rule["random_sample"]["rows"] else ESTIMATE
        for rule in audit["rules"]
        if rule["estimated"]
    ]
    unlabelled = max(rule.get("unlabelled_used", 0) for rule in audit["rules"])
    return [
        *dict.fromkeys(said),
        *([say(statement("unlabelled_evidence", rows=unlabelled))] if unlabelled else []),
    ]


def measure_of(key: FigureName) -> str:
    """Name a group's rate or mean in plain words."""
    return RATES[key].plain or RATES[key].phrase if key in RATES else _MEANS[key]


def kind_of(audit: AuditRecord) -> DecisionKind:
    """Return the kind of decision that was audited. Only an audit of numeric predictions has "rmse"."""
    return DecisionKind.of(regression="rmse" in audit)


def subject_of(policy: PolicyRecord, *, trained: bool) -> str:
    """Say what "favourable" means under a policy, since it need not be the outcome that sounds good."""
    data, decisions = policy["data"], None if trained else policy["decisions"]
    kind = DecisionKind.of(regression=data["better"] is not None)
    return kind.pick(yes_or_no=_what_is_favourable, numeric=_what_is_better)(data, decisions)


def _what_is_better(data: PolicyRecord, decisions: PolicyRecord | None) -> str:
    what = decisions["column"] if decisions else f"The predicted {data['label']}"
    return f"{what} is better for the person when it is {data['better']}."


def _what_is_favourable(data: PolicyRecord, decisions: PolicyRecord | None) -> str:
    if decisions is None:
        return f"The favourable decision is the model's prediction that {data['label']} is {_either(data)}."
    if decisions["favourable"]:
        reading = _either(decisions)
    elif (below := decisions["favourable_below"]) is not None:
        reading = f"under {below:g}"
    else:
        start = decisions["favourable_from"]
        reading = "above its median" if start == "median" else f"{start:g} or more"
    outcome = f" The favourable outcome is that {data['label']} is {_either(data)}." if data["label"] else ""
    return f"A decision is favourable where {decisions['column']} is {reading}.{outcome}"


def _either(table: PolicyRecord) -> str:
    return " or ".join(f"“{value}”" for value in table["favourable"])


def is_ratio(rule: RuleRecord) -> bool:
    return rule["min_ratio"] is not None


def limit_of(rule: RuleRecord) -> float:
    limit = rule["min_ratio"] if is_ratio(rule) else rule["max_gap"]
    assert limit is not None, "A rule has one of the two limits."
    return limit


def limit_in_words(rule: RuleResult) -> str:
    return f"{'at least' if is_ratio(rule) else 'at most'} {limit_of(rule):g}"


def measured(rule: RuleResult) -> str:
    """Name the figure that a rule limits, as in "gap" or "estimated ratio"."""
    return ("estimated " if rule["estimated"] else "") + ("ratio" if is_ratio(rule) else "gap")


def title_of(rule: RuleResult) -> str:
    """Return a rule's description without its limit."""
    title = re.split(r", (?=(?:one-sided )?(?:gap|ratio) (?:to|at) )", rule["description"])[0]
    return f"{title}, against {reference_of(rule)}" if rule.get("one_sided") else title


def reference_of(rule: RuleRecord) -> str:
    parts = rule["reference"] if isinstance(rule["reference"], list) else [rule["reference"]]
    return group_name(list(map(str, parts)))


def method_in_words(method: str) -> str:
    """Name a mitigation method, with what it does where its name does not say."""
    glosses = [_METHODS[name] for name in re.findall(r"\w+", method) if name in _METHODS]
    return method.replace("_", " ") + (f" ({'; '.join(glosses)})" if glosses else "")


def groups_by(audit: AuditRecord, by: list[str]) -> list[GroupRecord]:
    return [group for group in audit["groups"] if group["by"] == by]


def rule_pairs(audit: AuditRecord, before: AuditRecord | None) -> list[tuple[RuleResult, RuleResult | None]]:
    """Return each rule's result with its result before adjustment, if there is one."""
    return list(zip(audit["rules"], before["rules"] if before else [None] * len(audit["rules"]), strict=True))


def who_is_affected(
    audit: AuditRecord, before: AuditRecord | None = None, most: int = 2, earlier: str = BEFORE
) -> list[str]:
    """Say whom each of the `most` worst rules affects, and count the verdicts of the others.

    A rule that is held back comes before one that only lacks rows, and its cause before its figures.
    """
    order = ("fail", "inconclusive", "pass")
    pairs = sorted(
        rule_pairs(audit, before),
        key=lambda pair: (order.index(pair[0]["verdict"]), "held_back" not in pair[0]),
    )
    said = [
        " ".join([*rule.get("held_back", []), _account(audit, rule, old, earlier)])
        for rule, old in pairs[:most]
    ]
    if rest := [rule["verdict"] for rule, _ in pairs[most:]]:
        said.append("Other rules: " + ", ".join(f"{rest.count(v)} {v}" for v in order if v in rest) + ".")
    return [*excepted_groups(audit), *said]


def left_unjudged(audit: AuditRecord) -> list[str]:
    """Name the groups that were too small to judge, in one sentence or none."""
    names = dict.fromkeys(named(rule["by"], group) for rule in audit["rules"] for group in rule["unjudged"])
    return [f"Too small to judge, so no pass covers them: {some(list(names))}."] if names else []


def pass_except(audit: AuditRecord) -> str | None:
    """Return "Pass, except for …" with the groups that a pass does not cover; None for any other audit."""
    groups = sorted(exceptions_of(audit), key=lambda group: not group["observed_breach"])
    names = list(dict.fromkeys(named(group["by"], group["group"]) for group in groups))
    return f"Pass, except for {some(names, 3)}" if names and audit["verdict"] == "pass" else None


def excepted_groups(audit: AuditRecord, most: int = 3) -> list[str]:
    """Give the size and the figure of each group that a pass does not cover, the worst first."""
    said = {}
    for rule in audit["rules"] if audit["verdict"] == "pass" else ():
        for each in rule.get("exceptions", []):
            groups = groups_by(audit, each["by"])
            if own := next((group for group in groups if group["group"] == each["group"]), None):
                said[_exception(rule, own, groups)] = each["observed_breach"]
    return sorted(said, key=lambda text: not said[text])[:most]


def _exception(rule: RuleResult, own: GroupRecord, groups: list[GroupRecord]) -> str:
    who = f"{' and '.join(own['by'])} “{group_name(own['group'])}”, with {count(own['rows'], 'audited row')}"
    figures = []
    for key in METRICS[rule["metric"]].figures:
        others = [value for group in groups if group["judged"] and (value := group[key]) is not None]
        if own[key] is not None and others:
            style = percent if key in RATES else style_for([own[key], *others])
            ends = " to ".join(dict.fromkeys(map(style, (min(others), max(others)))))
            figures.append(f" The {measure_of(key)} is {style(own[key])}, against {ends} in judged groups.")
    return f"Not covered: {who}.{''.join(figures)}"


def seen_beyond(audit: AuditRecord) -> list[str]:
    """Name the unjudged groups that are observed beyond a limit, in one sentence or none."""
    groups = [group for group in exceptions_of(audit) if group["observed_breach"]]
    names = list(dict.fromkeys(named(group["by"], group["group"]) for group in groups))
    return [f"Observed beyond a limit, on too few rows to prove it: {some(names)}."] if names else []


def left_unruled(audit: AuditRecord) -> list[str]:
    """Name the attributes that no rule covers, in one sentence or none."""
    ruled = {name for rule in audit["rules"] for name in rule["by"]}
    names = [name for name in dict.fromkeys(group["by"][0] for group in audit["groups"]) if name not in ruled]
    return [f"No rule covers {some(names, 12)}: those figures are shown, and not judged."] if names else []


def _account(audit: AuditRecord, rule: RuleResult, old: RuleResult | None, earlier: str) -> str:
    subject = f"{'Over all periods together, by' if 'period' in rule else 'By'} {' and '.join(rule['by'])}"
    if rule["observed"] is None:
        reason = rule["period"]["pooled_reason"] if "period" in rule else rule["reason"]
        obstacles = reason.partition("The verdict covers")[0]
        for text in rule.get("held_back", []):
            # Under `within`, the reason names the stratum once, and each cause names it again.
            obstacles = obstacles.replace(f"{text} ", "").replace(f"{text.partition(': ')[2] or text} ", "")
        outcome = "there is no figure" if rule["verdict"] == "pass" else "nobody could be compared"
        return f"{subject}, {outcome}. {obstacles}".strip()
    part: Finding = rule
    groups = groups_by(audit, rule["by"])
    if rule["within"]:
        part = rule["strata"][rule.get("deciding_stratum", 0)]
        subject, groups = f"{subject}, in {named(rule['within'], part['stratum'])}", part.get("groups", [])
    contrast = None if rule["given"] else _contrast(rule, part, groups)
    if part["affected"] is None:
        contrast = f"no judged group does worse than {reference_of(rule)}"
    contrast = contrast or f"the group served worst is {named(rule['by'], part['affected'] or [])}"
    was = "" if old is None or rule["within"] else _before(rule, old, earlier)
    limit = f"{_scale(rule) * limit_of(rule):g}"
    among = f" among people alike in {some(rule['given'])}" if rule["given"] else ""
    floor = [named(rule["by"], group) for group in part["under_min_rate"]]
    return (
        f"{subject}, {contrast}. The {measured(rule)}{among} is {_size(rule, part['observed'])}"
        + f"{_unit(rule)}{was}; "
        + (f"the policy requires at least {limit}." if is_ratio(rule) else f"the policy allows {limit}.")
        + _at_worst(rule, part)
        + (f" Under the policy's floor of {percent(rule['min_rate'])}: {some(floor)}." if floor else "")
    )


def _at_worst(rule: RuleResult, part: Finding) -> str:
    """Give the far end of an inconclusive range, which is what a waiver accepts."""
    bound, limit = part["low"] if is_ratio(rule) else part["high"], limit_of(rule)
    if (
        part["verdict"] != "inconclusive"
        or bound is None
        or (bound >= limit if is_ratio(rule) else bound <= limit)
    ):
        return ""
    return f" It may truly be as {'low' if is_ratio(rule) else 'wide'} as {_size(rule, bound)}{_unit(rule)}."


def _before(rule: RuleResult, old: RuleResult, earlier: str) -> str:
    """Give the figure before adjustment, and name its group where that is not the one just named."""
    size, then = (
        _size(rule, old["observed"]),
        earlier.lower() if earlier == BEFORE else f"with {earlier.lower()}",
    )
    if old["affected"] in (None, rule["affected"]):
        return f" ({then}, {size})"
    return f" ({then} it was {size}, with {named(old['by'], old['affected'] or [])} served worst)"


def _scale(rule: RuleResult) -> int:
    """Return 100 for a gap between rates, which is given in percentage points, and otherwise 1."""
    return 100 if METRICS[rule["metric"]].rates and not is_ratio(rule) else 1


def _unit(rule: RuleResult) -> str:
    if rule["metric"] == "mean_prediction":
        return " standard deviations"
    return " points" if _scale(rule) == 100 else ""


def _size(rule: RuleResult, value: float | None) -> str:
    scale = _scale(rule)
    return (
        "undefined"
        if value is None
        else beside(scale * value, scale * limit_of(rule), 3 if scale == 1 else 1)
    )


def _contrast(rule: RuleResult, part: Finding, groups: list[GroupRecord]) -> str | None:
    """Set the affected group beside the one that the rule's figure compares it with, if the table has it."""
    metric = METRICS[rule["metric"]]
    own = next((group for group in groups if group["group"] == part["affected"]), None)
    options = [
        (key, other, ours, theirs)
        for key in metric.figures
        for other in groups
        if own and other is not own and _are_compared(rule, own, other)
        if (ours := own[key]) is not None and (theirs := other[key]) is not None
        if not metric.rates or rule["metric"] == "average_odds" or _gives(rule, part, ours, theirs)
    ]
    if own is None or not options:
        return None
    key, other, ours, theirs = max(options, key=lambda each: (each[1]["judged"], abs(each[2] - each[3])))
    style = percent if metric.rates else style_for([ours, theirs])
    return (
        f"the {'estimated ' if rule['estimated'] else ''}{measure_of(key)} is "
        f"{style(ours)} for {named(rule['by'], own['group'])} "
        f"and {style(theirs)} for {named(rule['by'], other['group'])}"
    )


def _are_compared(rule: RuleResult, own: GroupRecord, other: GroupRecord) -> bool:
    if (reference := rule["reference"]) is None:
        return True
    wanted = tuple(reference) if isinstance(reference, list) else reference
    is_own, is_other = find_group(wanted, [tuple(own["group"]), tuple(other["group"])])
    return bool(is_other or (is_own and not rule.get("one_sided")))


def _gives(rule: RuleResult, part: Finding, own: float, other: float) -> bool:
    """Return whether these two groups' rates give the observed figure."""
    figure = (own / other if other else -1) if is_ratio(rule) else other - own
    return part["observed"] is not None and abs(figure - part["observed"]) < 1e-9
