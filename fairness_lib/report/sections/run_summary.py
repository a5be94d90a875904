"""The first screen of a run: the verdict, who is affected, what it cost and what the reviewer must do."""

import shlex
from typing import Any

from fairness_lib.arrays import Document
from fairness_lib.report.blocks import Summary, Tone, tone_of
from fairness_lib.report.explanations import subject_of, who_is_affected
from fairness_lib.report.formatting import (
    Style,
    capital,
    decimal,
    moment,
    named,
    percent,
    sentence,
    some,
    style_for,
    words,
)
from fairness_lib.report.sections.audit_summary import HEADLINES, cautions_of, meaning_of, rows_wanted
from fairness_lib.text import UNKNOWN, count

_CLOSED = {
    "rejected": "Nothing. A reviewer rejected this model, and it was not published.",
    "expired": "Nothing. The request expired unanswered; a new run makes a new one.",
    "superseded": "Nothing here. A newer run replaced this request: read that run's report instead.",
    "approved": "Nothing. It is approved, and its publication has not finished.",
}


def run_summary(run: Document) -> Summary:
    final = run["final"]
    if final is None:
        return _stopped(run)
    tone, headline, meaning = _verdict(run)
    return Summary(
        tone=tone,
        headline=headline,
        meaning=meaning,
        affected=who_is_affected(final, before_of(run)),
        subject=subject_of(run["policy"], trained=True),
        cost=_cost(run),
        action=_action(run),
        cautions=_cautions(run),
    )


def before_of(run: Document) -> Document | None:
    """The baseline on the audited rows, unless it is the choice (in every fold, when cross-fitted)."""
    same = run["chosen"] == "baseline" and run["baseline_test"]["groups"] == run["final"]["groups"]
    return None if same else run["baseline_test"]


def state_of(run: Document) -> str:
    """The ledger's word, which tells a rejected or expired request from a refused run."""
    return run.get("state") or run["status"].replace("awaiting_approval", "waiting")


def standing_of(run: Document) -> str:
    state = state_of(run)
    if state == "published":
        replaced = "" if run.get("live", run["version"]) == run["version"] else ", no longer live"
        return f"Published as version {run['version']}{replaced}"
    return {"waiting": "Waiting for a reviewer", "refused": "Not published"}.get(state, capital(state))


def objective_of(run: Document) -> tuple[str, Style]:
    """The objective's name for people, and how its values are written. Higher is always better."""
    name = run["objective"]["name"]
    if name in ("accuracy", "balanced_accuracy"):
        return words(name), percent
    return ("R²", decimal) if run["regression"] else ("score (minus the cost of mistakes)", decimal)


def answer_commands(run: Document, options: str = "") -> list[str]:
    signed = " --key KEY_FILE" if run["signers"] else ""
    rest = f"{shlex.quote(run['run'])} --by NAME --reason TEXT{signed}{options}"
    return [f"fairgate approve {rest}{' --waive' if run['needs_waiver'] else ''}", f"fairgate reject {rest}"]


def is_estimated(run: Document, attributes: list[str]) -> bool:
    return any(run["policy"]["sensitive"][name]["probabilities"] for name in attributes)


def with_status(results: list[Document] | None, status: str) -> list[Document]:
    return [result for result in results or () if result["status"] == status]


def _stopped(run: Document) -> Summary:
    failed = [sentence(check["detail"]) for check in with_status(run["checks"], "fail")]
    return Summary(
        tone="bad",
        headline="Stopped: the data failed a check",
        meaning=" ".join(failed) or run["reason"],
        affected=["Nobody. No model was trained, and any live model is unchanged."],
        action=["There is nothing to approve. Ask the model's owner to mend the data and run it again."],
        cautions=[*(run["notes"] or ()), *_warned(run)],
    )


def _verdict(run: Document) -> tuple[Tone, str, str]:
    final, pooled = run["final"], run["evidence"] == "cross_fit"
    rows = count(final["rows"], "row") + (" held out in turn" if pooled else " kept back from training")
    meaning = meaning_of(final, rows)
    if pooled:
        meaning += " This judges the training procedure, not the stored model itself."
    if guards := with_status(run["guards"], "fail"):
        details = " ".join(sentence(guard["detail"]) for guard in guards)
        return (
            "bad",
            "Refused: the model failed a safeguard",
            f"{details} Its fairness verdict is {final['verdict']}.",
        )
    return tone_of(final["verdict"]), HEADLINES[final["verdict"]], meaning


def _cost(run: Document) -> list[str]:
    name, style = objective_of(run)
    sign = 1
    if run["objective"]["name"] == "negative_cost":
        name, sign = "the average cost of mistakes", -1

    def figures(part: Document, *keys: str) -> list[Any]:
        return [None if part[key] is None else sign * part[key] for key in keys]

    before, after, constant = figures(run["objective"], "baseline", "final", "constant")
    floor = f" With no model it would be {style(constant)}."
    floor = " That is the share of the variation that it explains." if run["regression"] else floor
    if before_of(run) is None:
        said = [
            f"Nothing: the model was not adjusted for fairness. {capital(name)} is {style(after)}.{floor}"
        ]
    else:
        same = style(before) == style(after) or before is None or after is None
        verb = "went" if same else "fell" if after < before else "rose"
        said = [
            f"With the adjustment for fairness, {name} {verb} from {style(before)} to {style(after)}.{floor}",
            *_who_lost(run),
        ]
    if (champion := run["champion"]) and champion["difference"] is not None:
        live, own = figures(champion, "objective_live", "objective_candidate")
        said.append(
            f"On the same rows, version {champion['version']}, then live, has {style(live)} "
            f"and this model {style(own)}" + (", which is clearly worse." if champion["worse"] else ".")
        )
    return said


def _who_lost(run: Document) -> list[str]:
    by = run["final"]["rules"][0]["by"]
    rows = [change for change in run["changes"] if change["by"] == by and change["rows"]]
    known = [change for change in rows if UNKNOWN not in change["group"] and not is_estimated(run, by)]
    if run["regression"]:
        if not known:
            return []
        low, high = (pick(known, key=lambda change: change["mean_change"]) for pick in (min, max))
        style = style_for(change["mean_change"] for change in known)
        return [
            f"The average prediction moved by {style(high['mean_change'])} for {named(by, high['group'])} "
            f"and by {style(low['mean_change'])} for {named(by, low['group'])}."
        ]
    gained, lost = (sum(change[key] for change in rows) for key in ("gained", "lost"))
    nets = sorted((change["gained"] - change["lost"], named(by, change["group"])) for change in known)
    balance = [f"{name} gained most ({net:,})" for net, name in nets[-1:] if net > 0]
    balance += [f"{name} lost most ({-net:,})" for net, name in nets[:1] if net < 0]
    return [
        f"Of those audited, {gained:,} gained the favourable decision and {lost:,} lost it."
        + (f" On balance, {' and '.join(balance)}." if balance else "")
    ]


def _action(run: Document) -> list[str]:
    status = state_of(run)
    if status == "published":
        live = run.get("live", run["version"])
        since = [] if live == run["version"] else [f"The live model is now version {live}."]
        waived = "" if run["verdict"] == "pass" else ", under a reviewer's waiver"
        return [f"Nothing. This model was published as version {run['version']}{waived}.", *since]
    if status == "refused":
        wanted = [] if with_status(run["guards"], "fail") else rows_wanted(run["final"])
        return [
            "There is nothing to approve: the policy does not allow this model to be published.",
            *(wanted or ["Ask the model's owner for a better model or more data."]),
        ]
    if status != "waiting":
        return [_CLOSED[status]]
    said = [
        "Approve or reject this model, and give your reason. It is not used until you approve. "
        f"The request expires on {moment(run['expires'])}."
    ]
    if run["needs_waiver"]:
        said.append("It did not pass, so approving it is a waiver, recorded under your name.")
    return [*said, *rows_wanted(run["final"])]


def _cautions(run: Document) -> list[str]:
    thresholds, incumbent = run["thresholds"] or {}, run["incumbent"] or {}
    said = [
        *run["needs_person"],
        *cautions_of(run["final"]),
        *filter(None, [incumbent.get("warning")]),
    ]
    if thresholds.get("by"):
        said.append(
            f"A person's {'inferred ' if thresholds.get('inferred') else ''}{' and '.join(thresholds['by'])} "
            "enters the decision. Some hiring and credit rules bar that."
        )
    elif run["policy"]["mitigation"]["attribute_use"] == "decision":
        said.append(
            "The policy lets a person's group enter the decision. Some hiring and credit rules bar that."
        )
    return list(dict.fromkeys([*said, *_warned(run), *run["notes"]]))


def _warned(run: Document, most: int = 3) -> list[str]:
    warned = with_status(run["checks"], "warn")
    rest = some([words(check["name"]) for check in warned[most:]], len(warned))
    said = [f"Data check: {sentence(check['detail'])}" for check in warned[:most]]
    return [*said, f"These data checks also warned: {rest}."] if rest else said
