"""A changed policy, as a plain before-and-after."""

from collections.abc import Iterator, Sequence

from fairness_lib.records.run import PolicyChange, PolicySource, RunRecord, SettingChange
from fairness_lib.report.blocks import Row, Table
from fairness_lib.report.formatting import beside, capital, some, words

# Any other setting is shown by its key alone.
_PLAIN = {
    "rule": "the rule",
    "rule.max_gap": "widest gap allowed",
    "rule.min_ratio": "lowest ratio allowed",
    "rule.min_rate": "lowest rate allowed",
    "rule.must_judge": "groups judged however small",
    "rule.within": "judged separately for each",
    "rule.given": "differences excused by",
    "rule.reference": "group that others are compared with",
    "data.label": "the outcome that is predicted",
    "data.favourable": "outcomes that count as favourable",
    "data.missing": "values read as missing",
    "data.exclude": "rows left out",
    "data.drop": "columns kept from the model",
    "data.features": "columns that the model may use",
    "data.weight": "column that weights the rows",
    "data.window": "how far back the rows go",
    "data.test": "how the test rows are chosen",
    "data.time": "column that dates the rows",
    "model.objective": "what the model is measured by",
    "model.costs": "costs of mistakes",
    "data.test_share": "share of rows kept for the test",
    "sensitive": "groups",
    "mitigation.attribute_use": "use allowed of a person's group",
    "checks": "data check",
    "gate.approval": "approval of a pass",
    "gate.approvers": "who may sign",
    "gate.waive": "verdicts that a reviewer may waive",
    "gate.confidence": "confidence required",
    "gate.min_group_share": "smallest group that is judged",
    "gate.max_unknown_share": "largest share of unknown group",
    "gate.max_objective_loss": "largest loss allowed for fairness",
}


def change_table(run: RunRecord) -> Table | None:
    if not (change := run.get("policy_change")):
        return None
    rows = [
        Row([_heading(each), _shown(each["before"]), _shown(each["after"])]) for each in change["settings"]
    ]
    note = "This run was judged by the new settings. Approving it approves them too."
    note = " ".join([*_under_the_old_limits(run, change), note])
    return Table(title_of(change, run["name"]), ["Setting", "Before", "Now"], rows, labels=3, note=note)


def _under_the_old_limits(run: RunRecord, change: PolicyChange) -> Iterator[str]:
    """Say where a rule passes only because its limit was loosened."""
    for each in change["settings"]:
        if each["key"] not in ("rule.max_gap", "rule.min_ratio") or not isinstance(
            old := each["before"], int | float
        ):
            continue
        gap = each["key"] == "rule.max_gap"
        for rule in run["final"]["rules"] if run["final"] else ():
            same = subject_of(rule["metric"], rule["by"]) == each["rule"]
            if not same or rule["max_gap" if gap else "min_ratio"] != each["after"]:
                continue
            plain = run["policy"]["gate"]["confidence"] is None
            bound = rule["observed"] if plain else rule["high" if gap else "low"]
            if rule["verdict"] == "pass" and bound is not None and (bound > old if gap else bound < old):
                reach = "" if plain else f" and may be {beside(bound, old)}"
                yield (
                    f"It would not pass the old limit of {old:g} for {each['rule']}: "
                    f"the {'gap' if gap else 'ratio'} is {beside(rule['observed'], old)}{reach}."
                )


def subject_of(metric: str, by: Sequence[str]) -> str:
    """Name a rule by what stays the same when its settings change."""
    return f"{words(metric)} by {' and '.join(by)}"


def title_of(change: PolicyChange, name: str) -> str:
    verb = "has changed since" if change["name"] == name else "differs from that of"
    return f"The policy {verb} {source_of(change, name)}"


def source_of(source: PolicySource, name: str) -> str:
    """Word whose policy a run of the model `name` is held against."""
    which = f"version {source['version']}" if source["version"] else f"run {source['run']}"
    return which if source["name"] == name else f"{which} of {source['name']!r}, a model of the same people"


def in_a_sentence(change: PolicyChange, name: str) -> str:
    moves = [
        f"{_name(each)} from {_shown(each['before'])} to {_shown(each['after'])}"
        for each in change["settings"]
    ]
    return f"{title_of(change, name)}: {some(moves, 3)}."


def _heading(change: SettingChange) -> str:
    """Return a setting's name with a capital, unless it is a bare key, which must stay as it is typed."""
    return name if (name := _name(change)) == change["key"] else capital(name)


def _name(change: SettingChange) -> str:
    key, parts = change["key"], change["key"].split(".")
    plain = _PLAIN.get(".".join(parts[:2])) or _PLAIN.get(parts[0])
    if change["rule"]:
        return f"{_PLAIN.get(key, words(parts[-1]))} for {change['rule']}"
    return f"{plain} ({key})" if plain else key


def _shown(value: object) -> str:
    if isinstance(value, dict):
        given = [f"{key}: {_shown(each)}" for key, each in value.items() if each not in (None, False, [], {})]
        return "; ".join(given) or "listed"
    if isinstance(value, list):
        return ", ".join(map(_shown, value)) or "none"
    return "none" if value is None else str(value).lower() if isinstance(value, bool) else str(value) or '""'
