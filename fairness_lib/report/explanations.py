"""Says what a rule measures and whom it affects, for a reader who knows no statistics."""

from fairness_lib.arrays import Document
from fairness_lib.policy.rule import RATE_METRICS
from fairness_lib.report.formatting import beside, group_name, named, percent, some, style_for

ASKS = {
    "demographic_parity": "Do groups get the favourable decision equally often?",
    "equal_opportunity": "Among people whose outcome was favourable, are groups favoured equally often?",
    "equalized_odds": "Are both kinds of mistake equally common in every group?",
    "average_odds": "On average, are the two kinds of mistake equally common in every group?",
    "false_positive_rate": "Among people whose outcome was unfavourable, are groups favoured equally often?",
    "predictive_parity": "Is a favourable decision borne out equally often in every group?",
    "accuracy": "Are decisions right equally often in every group?",
    "f1": "Are the right people found equally well in every group?",
    "calibration": "Does a score mean the same chance in every group?",
    "individual": "Do people who are much alike get the same decision?",
    "mean_prediction": "Is the average prediction alike across groups? The gap is in standard deviations.",
    "distribution": "Are predictions spread alike in every group?",
    "error": "Are predictions equally close to the truth in every group?",
}
MEASURES = {
    "selection_rate": "share who get the favourable decision",
    "tpr": "share favoured among those whose real outcome was favourable",
    "fpr": "share favoured among those whose real outcome was unfavourable",
    "precision": "share of favourable decisions that were borne out",
    "accuracy": "share of decisions that were right",
    "f1": "F1 score",
    "mean_prediction": "average prediction",
    "rmse": "typical error",
}
_REGRESSION_MEASURES = {"mean_prediction": ("mean_prediction",), "error": ("rmse",)}
ESTIMATE = "These figures are estimates from each person's probable group, not measurements."


def subject_of(policy: Document, *, trained: bool) -> str:
    """What "favourable" means here, since it need not be the outcome that sounds good."""
    data, decisions = policy["data"], None if trained else policy["decisions"]
    if data["better"]:
        what = decisions["column"] if decisions else f"The predicted {data['label']}"
        return f"{what} is better for the person when it is {data['better']}."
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


def _either(table: Document) -> str:
    return " or ".join(f"“{value}”" for value in table["favourable"])


def measures_of(rule: Document) -> tuple[str, ...]:
    """The keys of the group table that a rule compares."""
    return RATE_METRICS.get(rule["metric"]) or _REGRESSION_MEASURES.get(rule["metric"], ())


def is_ratio(rule: Document) -> bool:
    return rule["min_ratio"] is not None


def limit_of(rule: Document) -> float:
    return rule["min_ratio"] if is_ratio(rule) else rule["max_gap"]


def limit_in_words(rule: Document) -> str:
    return f"{'at least' if is_ratio(rule) else 'at most'} {limit_of(rule):g}"


def measured(rule: Document) -> str:
    return ("estimated " if rule["estimated"] else "") + ("ratio" if is_ratio(rule) else "gap")


def title_of(rule: Document) -> str:
    return rule["description"].rpartition(", ")[0]


def groups_by(audit: Document, by: list[str]) -> list[Document]:
    return [group for group in audit["groups"] if group["by"] == by]


def who_is_affected(audit: Document, before: Document | None = None, most: int = 2) -> list[str]:
    """The rules that did worst come first."""
    earlier = before["rules"] if before else [None] * len(audit["rules"])
    order = ("fail", "inconclusive", "pass")
    pairs = sorted(
        zip(audit["rules"], earlier, strict=True), key=lambda pair: order.index(pair[0]["verdict"])
    )
    said = [_account(audit, rule, old) for rule, old in pairs[:most]]
    if rest := [rule["verdict"] for rule, _ in pairs[most:]]:
        said.append("Other rules: " + ", ".join(f"{rest.count(v)} {v}" for v in order if v in rest) + ".")
    return said


def left_unjudged(audit: Document) -> list[str]:
    names = dict.fromkeys(named(rule["by"], group) for rule in audit["rules"] for group in rule["unjudged"])
    return [f"Too small to judge, so no pass covers them: {some(list(names))}."] if names else []


def left_unruled(audit: Document) -> list[str]:
    ruled = {name for rule in audit["rules"] for name in rule["by"]}
    names = [name for name in dict.fromkeys(group["by"][0] for group in audit["groups"]) if name not in ruled]
    return [f"No rule covers {some(names, 12)}: those figures are shown, and not judged."] if names else []


def _account(audit: Document, rule: Document, old: Document | None) -> str:
    subject = f"By {' and '.join(rule['by'])}"
    if rule["observed"] is None or rule["affected"] is None:
        obstacles = rule["reason"].partition("The verdict covers")[0]
        return f"{subject}, nobody could be compared. {obstacles}".strip()
    part, groups = rule, groups_by(audit, rule["by"])
    if rule["within"]:
        part = next(
            s for s in rule["strata"] if rule["reason"].startswith(f"In {group_name(s['stratum'])}: ")
        )
        subject, groups = f"{subject}, in {named(rule['within'], part['stratum'])}", part.get("groups", [])
    contrast = None if rule["given"] else _contrast(rule, part, groups)
    contrast = contrast or f"the group served worst is {named(rule['by'], part['affected'])}"
    was = "" if old is None or rule["within"] else f" (before adjustment, {_size(rule, old['observed'])})"
    limit = f"{_scale(rule) * limit_of(rule):g}"
    among = f" among people alike in {some(rule['given'])}" if rule["given"] else ""
    floor = [named(rule["by"], group) for group in part["under_min_rate"]]
    return (
        f"{subject}, {contrast}. The {measured(rule)}{among} is {_size(rule, part['observed'])}"
        + f"{_unit(rule)}{was}; "
        + (f"the policy requires at least {limit}." if is_ratio(rule) else f"the policy allows {limit}.")
        + (f" Under the policy's floor of {percent(rule['min_rate'])}: {some(floor)}." if floor else "")
    )


def _scale(rule: Document) -> int:
    """A gap between rates is given in percentage points."""
    return 100 if rule["metric"] in RATE_METRICS and not is_ratio(rule) else 1


def _unit(rule: Document) -> str:
    if rule["metric"] == "mean_prediction":
        return " standard deviations"
    return " points" if _scale(rule) == 100 else ""


def _size(rule: Document, value: float | None) -> str:
    scale = _scale(rule)
    return (
        "undefined"
        if value is None
        else beside(scale * value, scale * limit_of(rule), 3 if scale == 1 else 1)
    )


def _contrast(rule: Document, part: Document, groups: list[Document]) -> str | None:
    """The affected group beside the one with which the rule's figure compares it, if the table shows it."""
    own = next((group for group in groups if group["group"] == part["affected"]), None)
    options = [
        (key, other)
        for key in measures_of(rule)
        for other in groups
        if own and other is not own and own[key] is not None and other[key] is not None
    ]
    if own is None or not options:
        return None
    if rule["metric"] in RATE_METRICS and rule["metric"] != "average_odds":
        options = [(key, other) for key, other in options if _gives(rule, part, own[key], other[key])]
    if not options:
        return None
    key, other = max(options, key=lambda pair: (pair[1]["judged"], abs(own[pair[0]] - pair[1][pair[0]])))
    style = percent if rule["metric"] in RATE_METRICS else style_for([own[key], other[key]])
    return (
        f"the {'estimated ' if rule['estimated'] else ''}{MEASURES[key]} is "
        f"{style(own[key])} for {named(rule['by'], own['group'])} "
        f"and {style(other[key])} for {named(rule['by'], other['group'])}"
    )


def _gives(rule: Document, part: Document, own: float, other: float) -> bool:
    figure = (own / other if other else -1) if is_ratio(rule) else other - own
    return abs(figure - part["observed"]) < 1e-9
