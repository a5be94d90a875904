"""The first screen of a run: the verdict, who is affected, what it cost and what the reviewer must do."""

import shlex
from typing import assert_never

from fairness_lib.policy.decision_kind import DecisionKind
from fairness_lib.records.audit import AuditRecord
from fairness_lib.records.data import CheckResult
from fairness_lib.records.evaluation import GroupChange
from fairness_lib.records.run import RunRecord, State
from fairness_lib.report.blocks import Summary, Tone, tone_of
from fairness_lib.report.explanations import pass_except, subject_of, who_is_affected
from fairness_lib.report.formatting import (
    Style,
    capital,
    day,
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
from fairness_lib.report.sections.deciders import needs_the_console, quorum_in_words
from fairness_lib.report.sections.fitted import unknown_training
from fairness_lib.report.sections.policy_change import change_table, in_a_sentence
from fairness_lib.report.sections.scores import what_became_of_scores
from fairness_lib.report.trained_run import TrainedRun, as_trained, trains
from fairness_lib.report.wording.table import say
from fairness_lib.text import UNKNOWN, count

_FORECAST = "test_rows"
_WALKED = (
    "The adjustment was eased for as long as the audit still proved the rules. So the model is proved to be "
    "within the limits, but its figures and ranges are a little flattering."
)
_CLOSED = {
    "rejected": "Nothing. A reviewer rejected this model, and it was not published.",
    "expired": "Nothing. The request expired unanswered; a new run makes a new one.",
    "superseded": "Nothing here. A newer run replaced this request: read that run's report instead.",
    "approved": "Nothing. It is approved, and its publication has not finished.",
}


def run_summary(run: RunRecord) -> Summary:
    if (trained := as_trained(run)) is None:
        return _stopped(run)
    tone, headline, meaning = _verdict(trained)
    return Summary(
        tone=tone,
        headline=headline,
        meaning=meaning,
        affected=who_is_affected(trained.final, trained.before, earlier=trained.earlier),
        subject=subject_of(run["policy"], trained=True),
        cost=_cost(trained),
        action=_action(run, trained.final),
        cautions=_cautions(run, trained.final),
        change=change_table(run),
    )


def state_of(run: RunRecord) -> State:
    """Return the run's state in the ledger, or its status where the state was not read.

    Only the state tells a rejected or expired request from a refused run.
    """
    status = run["status"]
    return run.get("state") or ("waiting" if status == "awaiting_approval" else status)


def standing_of(run: RunRecord) -> str:
    """Word a run's state, as in "Waiting for a reviewer" or "Published as version 2"."""
    state = state_of(run)
    if state == "published":
        replaced = "" if run.get("live", run["version"]) == run["version"] else ", no longer live"
        return f"Published as version {run['version']}{replaced}"
    return {"waiting": "Waiting for a reviewer", "refused": "Not published"}.get(state, capital(state))


def objective_of(run: TrainedRun) -> tuple[str, Style]:
    """Return the objective's name for people, and the style of its values. Higher is always better."""
    name = run.objective["name"]
    if name in ("accuracy", "balanced_accuracy"):
        return words(name), percent
    return run.kind.pick(yes_or_no="score (minus the cost of mistakes)", numeric="R²"), decimal


def answer_commands(run: RunRecord, options: str = "") -> list[str]:
    """Return the commands that approve and reject a waiting run, each with `options` added."""
    if needs_the_console(run):
        return []
    signed = " --key KEY_FILE" if run["signers"] else ""
    rest = f"{shlex.quote(run['run'])} --by NAME --reason TEXT{signed}{options}"
    return [f"fairgate approve {rest}{' --waive' if run['needs_waiver'] else ''}", f"fairgate reject {rest}"]


def owners_options(run: RunRecord) -> list[str]:
    """Tell the model's owner which setting could turn this run into a pass."""
    if not trains(run):
        breached = any(rule["observed_breach"] for rule in run["final"]["rules"]) if run["final"] else False
        return ["To search for less discriminatory alternatives, add a [mitigation] table."] * breached
    if not (run["evidence"] == "test" and run["final"] and rows_wanted(run["final"])):
        return []
    more = max(rule["more_rows"] or 0 for rule in run["final"]["rules"])
    # The rows at hand are too few, or a new run would throw away the looks so far.
    if more > run["rows"]["development"] or ("look" in run and run["look"]["number"] > 1):
        return []
    pooling = ', or set evidence = "cross_fit"' * (run["chosen"] == "baseline" and "fitted" not in run)
    return [f"To audit more of the rows at hand, {_more_test_rows(run)}{pooling}."]


def _more_test_rows(run: RunRecord) -> str:
    data = run["policy"]["data"]
    if data["split"]:
        return f"mark more as test rows in {data['split']!r}"
    return "set an earlier test_from" if "test_from" in data else "raise test_share"


def is_estimated(run: RunRecord, attributes: list[str]) -> bool:
    """Return whether the groups of any of these attributes are known only as probabilities."""
    return any(run["policy"]["sensitive"][name]["probabilities"] for name in attributes)


def with_status(results: list[CheckResult] | None, status: str) -> list[CheckResult]:
    return [result for result in results or () if result["status"] == status]


def checks_of(run: RunRecord) -> list[CheckResult]:
    """Return the data checks. A verdict's figure for the rows needed replaces their forecast."""
    if (final := run["final"]) is None:
        return run["checks"]
    outcome = rows_wanted(final) or [f"The verdict, {final['verdict']}, replaces that forecast."]
    detail = f"Beforehand, these rows did not look able to prove every rule. {outcome[0]}"
    return [
        {**check, "detail": detail} if check["name"] == _FORECAST and check["status"] != "pass" else check
        for check in run["checks"]
    ]


def _stopped(run: RunRecord) -> Summary:
    failed = [sentence(say(check["detail"])) for check in with_status(run["checks"], "fail")]
    return Summary(
        tone="bad",
        headline="Stopped: the data failed a check",
        meaning=" ".join(failed) or say(run["reason"]),
        affected=["Nobody. No model was trained, and any live model is unchanged."],
        action=["There is nothing to approve. Ask the model's owner to mend the data and run it again."],
        cautions=[*map(say, run["notes"] or ()), *_warned(run)],
        change=change_table(run),
    )


def _verdict(run: TrainedRun) -> tuple[Tone, str, str]:
    final, pooled = run.final, run.record["evidence"] == "cross_fit"
    rows = count(final["rows"], "row")
    if period := final.get("period"):
        rows += f" dated {day(period['first'])} to {day(period['last'])}"
    if "fitted" not in run.record:
        rows += (" and" if period else "") + (" held out in turn" if pooled else " kept back from training")
    meaning = meaning_of(final, rows)
    if pooled:
        meaning += " This judges the training procedure, not the stored model itself."
    if "fitted" in run.record and run.record["chosen"] != "baseline":
        meaning += " This is an alternative to the fitted model, and not that model itself."
    if guards := with_status(run.record["guards"], "fail"):
        details = " ".join(sentence(say(guard["detail"])) for guard in guards)
        return (
            "bad",
            "Refused: the model failed a safeguard",
            f"{details} Its fairness verdict is {final['verdict']}.",
        )
    if partial := pass_except(final):
        return "doubt", partial, meaning
    return tone_of(final["verdict"]), HEADLINES[final["verdict"]], meaning


def _cost(run: TrainedRun) -> list[str]:
    name, style = objective_of(run)
    sign = 1
    if run.objective["name"] == "negative_cost":
        name, sign = "the average cost of mistakes", -1

    def figures(*values: float | None) -> list[float | None]:
        return [None if value is None else sign * value for value in values]

    before, after, constant = figures(
        run.objective["baseline"], run.objective["final"], run.objective["constant"]
    )
    floor = run.kind.pick(
        yes_or_no=f" With no model it would be {style(constant)}.",
        numeric=" That is the share of the variation that it explains.",
    )
    if run.before is None:
        said = [
            f"Nothing: the model was not adjusted for fairness. {capital(name)} is {style(after)}.{floor}",
            *what_became_of_scores(run.final, None),
        ]
    else:
        move = f"went from {style(before)} to"
        if style(before) == style(after):
            move = "stayed at"
        elif before is not None and after is not None:
            move = f"{'fell' if after < before else 'rose'} from {style(before)} to"
        opening = "Against the fitted model" if "fitted" in run.record else "With the adjustment for fairness"
        moved = f"{opening}, {name} {move} {style(after)}.{floor}"
        said = [" ".join([moved, *what_became_of_scores(run.final, run.before)]), *_who_lost(run)]
        said += _who_is_selected(run.before, run.final)
    if dropped := run.record.get("dropped"):
        said.append(f"It does without {some(dropped, 6)}, which {run.baseline} reads.")
    if (champion := run.record["champion"]) and champion["difference"] is not None:
        live, own = figures(champion["objective_live"], champion["objective_candidate"])
        said.append(
            f"On the same rows, {name} is {style(live)} for version {champion['version']}, then live, "
            f"and {style(own)} for this model" + (", which is clearly worse." if champion["worse"] else ".")
        )
    if (incumbent := run.record["incumbent"]) and incumbent["worse"]:
        theirs, own = figures(incumbent["objective_live"], incumbent["objective_candidate"])
        said.append(
            "It is clearly worse than the incumbent, the decisions made elsewhere: "
            f"{name} is {style(own)} against {style(theirs)}."
        )
    return said


def _who_is_selected(before: AuditRecord, after: AuditRecord) -> list[str]:
    """Give the share selected and their outcomes, since a gap can be closed by selecting many more."""
    rates = before["selection_rate"], after["selection_rate"]
    bad = before.get("unfavourable_among_selected"), after.get("unfavourable_among_selected")
    if None in rates or None in bad:
        return []
    return [
        f"It selects {percent(rates[1])} against {percent(rates[0])} before. Of those, {percent(bad[1])} "
        f"have the unfavourable outcome, against {percent(bad[0])}."
    ]


def _who_lost(run: TrainedRun) -> list[str]:
    by = run.final["rules"][0]["by"]
    rows = [change for change in run.record["changes"] if change["by"] == by and change["rows"]]
    known = [change for change in rows if UNKNOWN not in change["group"] and not is_estimated(run.record, by)]
    match run.kind:
        case DecisionKind.YES_OR_NO:
            return _changed_decisions(by, rows, known)
        case DecisionKind.NUMERIC:
            return _moved_predictions(by, known) if known else []
        case _:
            assert_never(run.kind)


def _moved_predictions(by: list[str], known: list[GroupChange]) -> list[str]:
    low, high = (pick(known, key=lambda change: change["mean_change"] or 0) for pick in (min, max))
    style = style_for(change["mean_change"] for change in known)
    return [
        f"The average prediction moved by {style(high['mean_change'])} for {named(by, high['group'])} "
        f"and by {style(low['mean_change'])} for {named(by, low['group'])}."
    ]


def _changed_decisions(by: list[str], rows: list[GroupChange], known: list[GroupChange]) -> list[str]:
    gained, lost = sum(change["gained"] for change in rows), sum(change["lost"] for change in rows)
    nets = sorted((change["gained"] - change["lost"], named(by, change["group"])) for change in known)
    balance = [f"{name} gained most ({net:,})" for net, name in nets[-1:] if net > 0]
    balance += [f"{name} lost most ({-net:,})" for net, name in nets[:1] if net < 0]
    return [
        f"Of those audited, {gained:,} gained the favourable decision and {lost:,} lost it."
        + (f" On balance, {' and '.join(balance)}." if balance else "")
    ]


def _action(run: RunRecord, final: AuditRecord) -> list[str]:
    status = state_of(run)
    if status == "published":
        live = run.get("live", run["version"])
        since = [] if live == run["version"] else [f"The live model is now version {live}."]
        waived = "" if run["verdict"] == "pass" else ", under a reviewer's waiver"
        return [f"Nothing. This model was published as version {run['version']}{waived}.", *since]
    if status == "refused":
        wanted = [] if with_status(run["guards"], "fail") else rows_wanted(final)
        return [
            "There is nothing to approve: the policy does not allow this model to be published.",
            *(wanted or ["Ask the model's owner for a better model or more data."]),
        ]
    if status != "waiting":
        return [_CLOSED[status]]
    assert run["expires"] is not None, "A waiting request has an expiry."
    said = [
        "Approve or reject this model, and give your reason. It is not used until you approve. "
        f"The request expires on {moment(run['expires'])}."
    ]
    if run["needs_waiver"]:
        said.append("It did not pass, so approving it is a waiver, recorded under your name.")
    if barred := run.get("cannot_approve"):
        said.append(f"It takes a second person: not {' or '.join([run['author'], *barred])}.")
    return [*said, *quorum_in_words(run), *rows_wanted(final)]


def _cautions(run: RunRecord, final: AuditRecord) -> list[str]:
    thresholds, incumbent = run["thresholds"], run["incumbent"]
    shown = (change := run.get("policy_change")) and in_a_sentence(change, run["name"])
    fitted = run.get("fitted")
    said = [
        *([unknown_training(fitted, is_baseline=run["chosen"] != "baseline")] if fitted else []),
        *(doubt for doubt in map(say, run["needs_person"]) if doubt != shown),
        *cautions_of(final),
        *([say(incumbent["warning"])] if incumbent and incumbent["warning"] else []),
    ]
    if thresholds and thresholds["by"]:
        said.append(
            f"A person's {'inferred ' if thresholds['inferred'] else ''}{' and '.join(thresholds['by'])} "
            "enters the decision. Some hiring and credit rules bar that."
        )
    elif run["policy"]["mitigation"]["attribute_use"] == "decision":
        said.append(
            "The policy lets a person's group enter the decision. Some hiring and credit rules bar that."
        )
    said += [_WALKED] * ("walk" in final and final["verdict"] == "pass")
    return list(dict.fromkeys([*said, *_warned(run), *map(say, run["notes"])]))


def _warned(run: RunRecord, most: int = 3) -> list[str]:
    # The run's notes already count the rows with no label, unless the first release recorded it.
    noted = ("missing_labels",) if run["rows"].get("unlabelled") else ()
    # A verdict says more than the forecast of one.
    known = (*noted, _FORECAST) if run["final"] else noted
    warned = [check for check in with_status(run["checks"], "warn") if check["name"] not in known]
    rest = some([words(check["name"]) for check in warned[most:]], len(warned))
    said = [f"Data check: {sentence(say(check['detail']))}" for check in warned[:most]]
    return [*said, f"These data checks also warned: {rest}."] if rest else said
