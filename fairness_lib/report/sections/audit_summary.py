"""The first screen of an audit, for a reader who knows no statistics. A run's and a window's build on it."""

from collections.abc import Iterable, Iterator, Sequence

from fairness_lib.data.knockouts import Knockouts
from fairness_lib.policy.inputs import Data, Decisions
from fairness_lib.policy.metrics import FigureName
from fairness_lib.policy.schema import Policy
from fairness_lib.records.audit import (
    AuditRecord,
    FilesAudit,
    Finding,
    GroupRecord,
    RuleResult,
    UnprovedGroup,
    exceptions_of,
)
from fairness_lib.report.blocks import Notes, Section, Summary, Tone, tone_of
from fairness_lib.report.formatting import beside, group_name, named, percent, some, step_name
from fairness_lib.report.sections.groups import style_of
from fairness_lib.report.sections.rules import estimates_in, left_unruled
from fairness_lib.report.views import (
    WORST_FIRST,
    Before,
    ShownRule,
    code_of,
    groups_by,
    kind_of,
    measure_of,
    results_of,
)
from fairness_lib.report.wording.findings import settled_by
from fairness_lib.statements import Text, is_statement, passage
from fairness_lib.text import count

_HEADLINES = {
    "pass": "Pass: within the policy's limits",
    "fail": "Fail: beyond the policy's limits",
    "inconclusive": "Inconclusive: not shown to be within the limits",
}
_ACTIONS = {
    "pass": "Check that the policy's rules are the right ones for this decision, and keep this report.",
    "fail": "Take this to whoever owns the decisions, and ask why the groups differ and what will change.",
    "inconclusive": "Do not treat this as a pass. Ask for the missing evidence, and for a new audit.",
}
_EXCEPTIONS_ACTION = (
    "Decide whether the decisions may stand though the pass does not cover the small groups named above. "
    "To require proof for one, ask the policy's owner to have a rule judge it."
)
_HARM_ACTION = "Take the harm named above to whoever owns the decisions, and decide whether they may stand."
_MOST_RULES, _MOST_EXCEPTIONS = 2, 3


def audit_summary(audit: FilesAudit, subject: str = "") -> Summary:
    noun = kind_of(audit).pick(yes_or_no="decision", numeric="prediction")
    excepted = [_HARM_ACTION if "harm" in each else _EXCEPTIONS_ACTION for each in exceptions_of(audit)]
    action = distinct(excepted) if pass_except(audit) else [_ACTIONS[audit["verdict"]]]
    return Summary(
        *headline_of(audit),
        meaning=meaning_of(audit, count(audit["rows"], noun)),
        affected=who_is_affected(audit),
        action=[*action, *rows_wanted(audit)],
        subject=subject,
        assumptions=audit.get("assumptions", []),
        cautions=distinct([*cautions_of(audit), *filter(is_statement, audit["notes"])]),
        notes=plain_notes(audit["notes"]),
        left_out=rows_left_out(audit["notes"], excluded=audit["excluded"]),
    )


def headline_of(audit: AuditRecord) -> tuple[Tone, str]:
    """Return the verdict's headline. In a test of swapped cases, any proved difference comes first."""
    partial, verdict = pass_except(audit), audit["verdict"]
    headline = partial or _HEADLINES[verdict]
    if worse := _names(each for each in exceptions_of(audit) if each.get("harm") == "treated_differently"):
        rest = "Pass, except for that" if len(worse) == len(_names(exceptions_of(audit))) else partial
        headline = f"The same case does worse as {some(worse, 3)}. {rest if partial else verdict.title()}"
    return "doubt" if partial else tone_of(verdict), headline


def pass_except(audit: AuditRecord) -> str | None:
    """Return "Pass, except for …" with the groups that a pass does not cover; None for any other audit."""
    names = _names(
        sorted(exceptions_of(audit), key=lambda each: ("harm" not in each, not each["observed_breach"]))
    )
    return f"Pass, except for {some(names, 3)}" if names and audit["verdict"] == "pass" else None


def meaning_of(audit: AuditRecord, rows: str) -> str:
    """Say what the verdict means, and how surely. `rows` is a phrase such as "500 decisions"."""
    if audit["verdict"] == "inconclusive":
        unsettled = [rule for rule in audit["rules"] if rule["verdict"] == "inconclusive"]
        if all(rule.get("held_back") for rule in unsettled):
            return f"On {rows}, not every rule is shown to be met, for the reason below. That is not a pass."
        breach = any(rule["observed_breach"] for rule in audit["rules"])
        return f"On {rows}, " + (
            "there is an observed breach: a figure is beyond its limit, though that is not proved."
            if breach
            else "there is too little evidence to say that every rule is met. That is not a pass."
        )
    surely = (
        "as observed, with no allowance for chance"
        if audit["confidence"] is None
        else f"with {100 * audit['confidence']:g}% confidence"
    )
    if audit["verdict"] == "pass":
        return f"On {rows}, every rule is met {surely}, for the groups large enough to judge."
    failed = [rule for rule in audit["rules"] if rule["verdict"] == "fail"]
    share = "the rule is" if len(audit["rules"]) == 1 else f"{len(failed)} of {len(audit['rules'])} rules"
    verb = "" if len(audit["rules"]) == 1 else " is" if len(failed) == 1 else " are"
    where = " in the newest period" if all("period" in rule for rule in failed) else ""
    # A floor is compared with the observed rate, so no confidence goes with it.
    return f"On {rows}, {share}{verb} broken{where}" + (
        "." if any(rule["under_min_rate"] for rule in failed) else f", {surely}."
    )


def subject_of(data: Data, decisions: Decisions | None = None) -> str:
    """Say what "favourable" means under a policy, since it need not be the outcome that sounds good."""
    return data.kind.pick(yes_or_no=_what_is_favourable, numeric=_what_is_better)(data, decisions)


def audit_subject(policy: Policy) -> str:
    """Say the same of what `audit` judges, which is a function's answers if the policy has one."""
    if not policy.model.function:
        return subject_of(policy.data, policy.decisions)
    ranked = policy.decisions if policy.top else None
    return model_subject(policy, ranked and ranked.model_copy(update={"column": "the function's score"}))


def model_subject(policy: Policy, ranked: Decisions | None = None) -> str:
    """Say the same of a policy's own model, with its levels and knock-outs."""
    said = [subject_of(policy.data, ranked)]
    if not ranked and (levels := [f"“{each}”" for each in policy.model.levels]):
        said.append(f"It is called {levels[-1]}, the best of the levels {', '.join(levels)}.")
    return " ".join([*said, *knockouts_in_words(policy.model.refuse)])


def knockouts_in_words(refuse: Knockouts) -> list[str]:
    listed = [
        f"whose {name} is {' or '.join('blank' if each == '' else f'“{each}”' for each in values)}"
        for name, values in refuse.items()
    ]
    said = f"Anyone {', or '.join(listed)} is refused whatever the score, and counts in the audit."
    return [said] if listed else []


def who_is_affected(audit: AuditRecord, before: Before | None = None) -> list[Text]:
    """Say whom the worst rules affect, and count the verdicts of the others.

    A rule with a doubt comes before one that only lacks rows, and its doubts before its figures.
    """
    results = results_of(audit, before)
    results.sort(key=lambda each: (WORST_FIRST.index(each[1]["verdict"]), "held_back" not in each[1]))
    said = [
        " ".join(
            [*result.get("held_back", []), *_account(audit, rule, result, _was(rule, result, old, before))]
        )
        for rule, result, old in results[:_MOST_RULES]
    ]
    if rest := [result["verdict"] for _, result, _ in results[_MOST_RULES:]]:
        said.append(f"Other rules: {', '.join(f'{rest.count(v)} {v}' for v in WORST_FIRST if v in rest)}.")
    return [*harms_of(audit)[:_MOST_EXCEPTIONS], *_excepted_groups(audit), *said]


def harms_of(audit: AuditRecord) -> list[Text]:
    """Say each harm once, however many rules it is an exception to."""
    harms = [each for each in exceptions_of(audit) if "detail" in each]
    return list({(each["harm"], *each["by"], *each["group"]): each["detail"] for each in harms}.values())


def slices_of(audit: AuditRecord) -> list[Text]:
    """Say which slices are served worst, and how surely."""
    surely = {
        True: "That is proved beyond the limit.",
        False: "The gap is real, and may be beyond the limit.",
    }
    return [passage([each["summary"], surely[each["proved"]]]) for each in audit.get("slices", [])]


def harm_section(audit: AuditRecord) -> Section:
    lead = "This changes no verdict. Slices are only reported, since on large data some always differ."
    slices = f"Slices served worst, in {count(audit.get('sliced_rows', 0), 'row')} searched"
    blocks = [Notes("Exceptions to a pass", harms_of(audit)), Notes(slices, slices_of(audit))]
    return Section("Harm that no rule names", lead, [each for each in blocks if each.sentences])


def cautions_of(audit: AuditRecord) -> Iterator[Text]:
    """Yield what qualifies a verdict: estimates, groups and attributes not judged, and warnings."""
    yield from estimates_in(audit)
    if beyond := _names(group for group in exceptions_of(audit) if group["observed_breach"]):
        yield f"Observed beyond a limit, on too few rows to prove it: {some(beyond)}."
    if small := [named(rule["by"], group) for rule in audit["rules"] for group in rule["unjudged"]]:
        yield f"Too small to judge, so no pass covers them: {some(list(dict.fromkeys(small)))}."
    yield from (passage(["Served worst:", each]) for each in slices_of(audit)[:1])
    yield from left_unruled(audit)
    yield from audit["warnings"]
    yield from (warning for rule in audit["rules"] for warning in rule["warnings"])


def rows_wanted(audit: AuditRecord) -> list[str]:
    """Say how many more rows would settle an inconclusive audit, if every open rule has such a number."""
    unsettled = [rule for rule in audit["rules"] if rule["verdict"] == "inconclusive"]
    if audit["verdict"] != "inconclusive" or not unsettled:
        return []
    # With no random sample yet, its size is said with the cause.
    samples = [each for rule in unsettled if (each := rule.get("random_sample")) and each["trusted"]]
    if len(samples) == len(unsettled) and all(each["needed"] for each in samples):
        return [settled_by(max(samples, key=lambda each: each["needed"] or 0))]
    if not all(needs := [rule["more_rows"] or 0 for rule in unsettled]):
        return []
    outcome = ", as a fail" if any(rule["observed_breach"] for rule in unsettled) else ""
    return [
        f"About {max(needs):,} more audited rows would settle it{outcome}, if the figures stay as they are."
    ]


def rows_left_out(notes: Iterable[Text], *, excluded: int = 0, unlabelled: int = 0) -> list[str]:
    """Count the rows that are in no figure, unless a note does, and those in none that needs an outcome."""
    untold = excluded and "rows_left_out" not in map(code_of, notes)
    said = [f"{count(excluded, 'row')} left out of every figure."] if untold else []
    if unlabelled:
        said.append(f"{count(unlabelled, 'row')} with no known outcome: counted only where none is needed.")
    return said


def plain_notes(notes: Iterable[Text]) -> list[str]:
    """Return the notes that have no code, and so no wording for a signer."""
    return list(dict.fromkeys(note for note in notes if isinstance(note, str)))


def distinct(texts: Sequence[Text]) -> list[Text]:
    return [text for place, text in enumerate(texts) if text not in texts[:place]]


def _names(groups: Iterable[UnprovedGroup]) -> list[str]:
    return list(dict.fromkeys(named(group["by"], group["group"]) for group in groups))


def _what_is_better(data: Data, decisions: Decisions | None) -> str:
    what = decisions.column if decisions else f"The predicted {data.label}"
    return f"{what} is better for the person when it is {data.better}."


def _what_is_favourable(data: Data, decisions: Decisions | None) -> str:
    if decisions is None and data.label is None:
        return "The team's own function tells which decision is the favourable one."
    if decisions is None:
        return f"The favourable decision is the model's prediction that {data.label} is {_either(data)}."
    if decisions.levels:
        reading = f"higher, in the order {', '.join(f'“{each}”' for each in decisions.levels)}"
    elif top := decisions.top:
        reading = f"among the highest {int(top) if top >= 1 else f'{100 * top:g}%'} of its {decisions.pool}"
    elif decisions.favourable:
        reading = _either(decisions)
    elif decisions.favourable_below is not None:
        reading = f"under {decisions.favourable_below:g}"
    else:
        start = decisions.favourable_from
        reading = "above its median" if start == "median" else f"{start:g} or more"
    outcome = f" The favourable outcome is that {data.label} is {_either(data)}." if data.label else ""
    return f"A decision is favourable where {', and then '.join(decisions.columns)} is {reading}.{outcome}"


def _either(table: Data | Decisions) -> str:
    return " or ".join(f"“{value}”" for value in table.favourable)


def _excepted_groups(audit: AuditRecord) -> list[str]:
    """Give the size and the figure of each group that a pass does not cover, the worst first."""
    found = {
        (rule.info.figures, *each["by"], *each["group"]): (each["observed_breach"], rule, group)
        for rule, result, _ in results_of(audit)
        for each in result["exceptions"]
        for group in groups_by(audit, each["by"])
        if audit["verdict"] == "pass" and group["group"] == each["group"] and "harm" not in each
    }
    worst = sorted(found.values(), key=lambda each: not each[0])[:_MOST_EXCEPTIONS]
    return [_exception(rule, group, groups_by(audit, group["by"])) for _, rule, group in worst]


def _exception(rule: ShownRule, own: GroupRecord, groups: list[GroupRecord]) -> str:
    who = f"{' and '.join(own['by'])} “{group_name(own['group'])}”, with {count(own['rows'], 'audited row')}"
    said, judged = f"Not covered: {who}.", [group for group in groups if group["judged"]]
    for key in rule.info.figures:
        others = [value for group in judged if (value := group[key]) is not None]
        if own[key] is not None and others:
            style = style_of(key, [own, *judged])
            ends = " to ".join(dict.fromkeys(map(style, (min(others), max(others)))))
            said += f" The {measure_of(key)} is {style(own[key])}, against {ends} in judged groups."
    return said


def _account(audit: AuditRecord, rule: ShownRule, result: RuleResult, was: str) -> Iterator[str]:
    """Say who does worst under a rule and by how much. `was` gives the figure before adjustment."""
    subject = f"{'Over all periods together, by' if 'period' in result else 'By'} {' and '.join(rule.by)}"
    if result["observed"] is None:
        yield f"{subject}, there is no figure."
        # Doubts are the usual cause, and have been said.
        if "held_back" not in result:
            yield result["reason"]
        return
    part: Finding = result
    groups = groups_by(audit, rule.by)
    if "steps" in result:
        worst = audit["steps"][result["deciding_step"]]
        subject, groups = f"{subject}, at the step “{step_name(worst)}”", groups_by(worst, rule.by)
    if rule.within:
        part = result["strata"][result["deciding_stratum"]]
        subject, groups = f"{subject}, in {named(rule.within, part['stratum'])}", part.get("groups", [])
    yield f"{subject}, {_contrast(rule, part, groups)}."
    among = f" among people alike in {some(rule.given)}" if rule.given else ""
    asks = f"{'requires at least' if rule.is_ratio else 'allows'} {_scale(rule) * rule.limit:g}"
    size = f"{_size(rule, part['observed'])}{_unit(rule)}{was}"
    yield f"The {rule.measured}{among} is {size}; the policy {asks}."
    # The far end of an inconclusive range is what a waiver accepts.
    bound = part["low"] if rule.is_ratio else part["high"]
    if part["verdict"] == "inconclusive" and bound is not None and rule.is_beyond(bound, rule.limit):
        yield f"It may truly be as {'low' if rule.is_ratio else 'wide'} as {_size(rule, bound)}{_unit(rule)}."
    # A fair whole is no defence of an unfair step, and the steps may fall on different groups.
    for step in result.get("steps", ()):
        figure, group = step["observed"], step["affected"]
        if (
            group
            and group != result["affected"]
            and figure is not None
            and rule.is_beyond(figure, rule.limit)
        ):
            size = f"{_size(rule, figure)}{_unit(rule)}"
            yield f"At “{step_name(step)}” it is {size}, with {named(rule.by, group)} served worst."
    if floor := [named(rule.by, group) for group in part["under_min_rate"]]:
        yield f"Under the policy's floor of {percent(rule.min_rate)}: {some(floor)}."


def _contrast(rule: ShownRule, part: Finding, groups: list[GroupRecord]) -> str:
    """Set the affected group beside the one that the rule's figure compares it with."""
    if part["affected"] is None:
        return f"no judged group does worse than {rule.reference_name}"
    if is_statement(figures := part["figures"]) and "matched_by" in (facts := figures["facts"]):
        sides = zip(facts["values"], facts["groups"], strict=True)
        both = " and ".join(f"{percent(rate)} for {named(rule.by, group)}" for rate, group in sides)
        where = "within pools" if facts["matched_by"] == "pool" else "on the same cases"
        return f"the {measure_of(facts['measure'])} {where} is {both}"
    if is_statement(figures) and not rule.given:
        # The statement names the pair. Their records have the figures in the label's own units.
        pair = [group for name in figures["facts"]["groups"] for group in groups if group["group"] == name]
        keys = [key for key in rule.info.figures if all(group[key] is not None for group in pair)]
        if len(pair) == 2 and keys:
            # Where the rule's figure is an average of two rates, the one that differs most is given.
            measure = figures["facts"]["measure"]
            key = max(keys, key=lambda each: (each == measure, _distance(pair, each)))
            style = style_of(key, pair)
            both = " and ".join(f"{style(each[key])} for {named(rule.by, each['group'])}" for each in pair)
            return f"the {'estimated ' if rule.estimated else ''}{measure_of(key)} is {both}"
    return f"the group served worst is {named(rule.by, part['affected'])}"


def _distance(pair: list[GroupRecord], key: FigureName) -> float:
    return abs((pair[0][key] or 0) - (pair[1][key] or 0))


def _was(rule: ShownRule, result: RuleResult, old: RuleResult | None, before: Before | None) -> str:
    """Give the figure before adjustment, and name its group where that is not the one just named."""
    if old is None or before is None or rule.within:
        return ""
    size = _size(rule, old["observed"])
    then = "with the fitted model" if before.fitted else "before adjustment"
    if old["affected"] is None or old["affected"] == result["affected"]:
        return f" ({then}, {size})"
    return f" ({then} it was {size}, with {named(rule.by, old['affected'])} served worst)"


def _scale(rule: ShownRule) -> int:
    """Return 100 for a gap between rates, which is given in percentage points, and otherwise 1."""
    return 100 if rule.rates and not rule.is_ratio else 1


def _unit(rule: ShownRule) -> str:
    if rule.metric == "mean_prediction":
        return " standard deviations"
    return " points" if _scale(rule) == 100 else ""


def _size(rule: ShownRule, value: float | None) -> str:
    scale = _scale(rule)
    return "undefined" if value is None else beside(scale * value, scale * rule.limit, 3 if scale == 1 else 1)
