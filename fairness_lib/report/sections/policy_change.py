"""A changed policy, as a plain before-and-after."""

from collections.abc import Iterator, Sequence

from fairness_lib.policy.keys import is_passkey
from fairness_lib.records.run import PolicyChange, PolicySource, RunRecord, SettingChange
from fairness_lib.report.blocks import Row, Table
from fairness_lib.report.formatting import beside, capital, some, words
from fairness_lib.report.settings import PLAIN, plain_name

# A policy's record leaves these out while they have their defaults.
_LATER_DEFAULTS = {"gate.min_approvers": 1, "gate.min_identity": "self-declared", "gate.max_looks": 1}
_IDENTITIES = {
    "self-declared": "a typed name",
    "invited": "an invitation",
    "oidc": "a company account",
    "signed": "a pinned key",
}


def change_table(run: RunRecord) -> Table | None:
    if not (change := run.get("policy_change")):
        return None
    note = "This run was judged by the new settings. Approving it approves them too."
    note = " ".join([*_under_the_old_limits(run, change), note])
    return settings_table(title_of(change, run["name"]), change["settings"], note)


def settings_table(title: str, changes: Sequence[SettingChange], note: str) -> Table:
    rows = [Row([_heading(each), *_both(each)]) for each in changes]
    return Table(title, ["Setting", "Before", "Now"], rows, labels=3, note=note)


def key_in_words(line: str) -> str:
    """Name a public key by enough of its end for its owner to know it."""
    return f"{'passkey' if is_passkey(line) else 'key'} ending in {line[-8:]}"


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
    moves = [f"{_name(each)} from {' to '.join(_both(each))}" for each in change["settings"]]
    return f"{title_of(change, name)}: {some(moves, 3)}."


def _heading(change: SettingChange) -> str:
    """Return a setting's name with a capital, unless it is a bare key, which must stay as it is typed."""
    name = _name(change) if change["rule"] else plain_name(change["key"])
    return name if name == change["key"] else capital(name)


def _name(change: SettingChange) -> str:
    key = change["key"]
    if change["rule"]:
        return f"{PLAIN.get(key, words(key.rpartition('.')[2]))} for {change['rule']}"
    return key if plain_name(key) == key else f"{plain_name(key).partition(':')[0]} ({key})"


def _both(change: SettingChange) -> list[str]:
    """Write a setting before and after. A switch that is not set is off."""
    values = [change["before"], change["after"]]
    if change["key"] == "gate.walk":
        return ["no" if value is False else "yes" for value in values]
    if any(isinstance(value, bool) for value in values):
        return ["yes" if value else "no" for value in values]
    if change["key"].startswith("gate.approvers."):
        return [key_in_words(str(value)) if value else "none" for value in values]
    if change["key"] in _LATER_DEFAULTS:
        values = [_LATER_DEFAULTS[change["key"]] if value is None else value for value in values]
    if change["key"] == "gate.min_identity":
        return [_IDENTITIES[str(value)] for value in values]
    return list(map(_shown, values))


def _shown(value: object) -> str:
    if isinstance(value, dict):
        given = [f"{key}: {_shown(each)}" for key, each in value.items() if each not in (None, False, [], {})]
        return "; ".join(given) or "listed"
    if isinstance(value, list):
        return ", ".join(map(_shown, value)) or "none"
    return "none" if value is None else str(value).lower() if isinstance(value, bool) else str(value) or '""'
