"""Holds a window against the alarms that stand: which it repeats, proves worse, or ends."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

from fairness_lib.audit.comparisons import excess_limit
from fairness_lib.audit.rows import AuditRows
from fairness_lib.data.identity import Pool
from fairness_lib.errors import InputError
from fairness_lib.governance.lifecycle import ModelHistory, StandingAlarm
from fairness_lib.models.serving.published_model import PublishedModel
from fairness_lib.monitoring.alarms import alarm_name, continued, judge_window, poolable
from fairness_lib.monitoring.breaches import breach_that_matters, waived_breach
from fairness_lib.monitoring.changes import harm
from fairness_lib.monitoring.window import WindowRows
from fairness_lib.policy.rule import Rule
from fairness_lib.policy.schema import Policy
from fairness_lib.records.audit import RuleResult
from fairness_lib.records.monitoring import Alarm, FigureChange, WindowFindings, WindowRecord
from fairness_lib.statements import statement
from fairness_lib.storage.entries import Entry
from fairness_lib.storage.store import Store
from fairness_lib.storage.upgrade import read_record, window_details, without_rule

# What a rule's proof takes at least, even where the gate compares observed values.
_CONFIDENCE = 0.95
# Shared among all changes, this leaves each bound about two standard errors out, or more.
_CHANCE = 0.4
# The size taken for a change whose figures were withheld. On so few people, little less can be proved.
_WITHHELD = 0.5


@dataclass
class LaterRows:
    """The evidence on standing alarms: a window, and the windows since an alarm pooled with it."""

    policy: Policy
    model: PublishedModel
    alone: WindowFindings
    # None where the window's rows came before, so that they say nothing of what has happened since.
    read: WindowRows | None
    pool: Pool[AuditRows]
    # The place of each pooled window in order of first sight. The last is the window's own.
    places: Sequence[int]
    _judged: dict[int, list[WindowFindings]] = field(default_factory=dict)

    def after(self, place: int) -> list[WindowFindings]:
        """Return the findings on rows that came later than the window at this place."""
        if self.places[-1] <= place:
            return []
        windows = sum(each > place for each in self.places)
        if windows not in self._judged:
            self._judged[windows] = list(self._findings(windows))
        return self._judged[windows]

    def _findings(self, windows: int) -> Iterator[WindowFindings]:
        confidence = max(self.policy.gate.plain_standard().confidence or 0, _CONFIDENCE)
        gate, model = self.policy.gate.model_copy(update={"confidence": confidence}), self.model
        policy, rows = (
            self.policy.model_copy(update={"gate": gate}),
            self.pool.rows.take(self.pool.newest(windows)),
        )
        if read := self.read:
            found = judge_window(read.rows, policy, model.audit, model.policy, _CHANCE, read.readings)
            changes = {alarm_name(each): each for each in (*self.alone["changes"], *found["changes"])}
            yield found | {"changes": list(changes.values())}
        if (windows > 1 or not read) and len(rows) and (pooled := poolable(policy, rows)).rule:
            try:
                yield judge_window(rows, pooled, model.audit, model.policy, _CHANCE)
            except InputError:
                # Together the windows may have more groups or strata than an audit takes.
                return


@dataclass
class AlarmNews:
    """A window's alarms, and the earlier ones that it leaves standing or ends. Names are the ledger's."""

    raised: list[tuple[str, Alarm]] = field(default_factory=list)
    worse: list[str] = field(default_factory=list)
    standing: list[Alarm] = field(default_factory=list)
    ended: dict[str, Alarm] = field(default_factory=dict)


def alarm_news(
    store: Store, history: ModelHistory, raised: list[Alarm], later: LaterRows, *, in_force: bool
) -> AlarmNews:
    """Say what a window means for each alarm. Only decisions that are `in_force` can end one."""

    @cache
    def record(ref: str) -> WindowRecord | None:
        return read_record(store, ref) if store.intact(ref) else None

    def as_raised(name: str, window: Entry) -> tuple[Alarm, float, WindowRecord] | None:
        """Return an alarm as a window raised it, with its size then and that window."""
        details = window_details(window)
        if (found := record(details["artifacts"]["document"])) is None:
            return None
        alarm = found["alarms"][details["alarms"].index(name)]
        return alarm, _size(alarm, found), found

    news = AlarmNews()
    for alarm in raised:
        old_name = alarm_name(without_rule(alarm))
        name = old_name if old_name in history.alarms else alarm_name(alarm)
        if standing := history.alarms.get(name):
            sizes = [
                each[1] for window in (standing.first, standing.known) if (each := as_raised(name, window))
            ]
            since = history.places[window_details(standing.known)["data"]]
            if sizes and any(_is_worse(alarm, max(sizes), each) for each in later.after(since)):
                news.worse.append(name)
                alarm = continued(alarm, statement("alarm_worse"))
            if history.places[window_details(standing.first)["data"]] < later.places[-1]:
                alarm = _with_start(alarm, standing)
        news.raised.append((name, alarm))
    for name, standing in history.alarms.items():
        then = as_raised(name, standing.first) or as_raised(name, standing.last)
        if then is None or name in dict(news.raised):
            continue
        # After an erasure, old rows could pass for later ones, so a person must have seen the alarm.
        can_end = in_force and (standing.acknowledgement or not history.erased)
        evidence = later.after(standing.place) if can_end else []
        alarm, size, window = then
        if any(_sees_as_much(name, window, e) and _is_over(name, alarm, size, e, later) for e in evidence):
            news.ended[name] = _with_start(alarm, standing)
        else:
            news.standing.append(_with_start(alarm, standing))
    return news


def _with_start(alarm: Alarm, standing: StandingAlarm) -> Alarm:
    alarm = continued(alarm, statement("alarm_stands", since=standing.first.at[:10]))
    return alarm | {"since": standing.first.time.isoformat(timespec="seconds")}


def _excess(rule: RuleResult, figure: float) -> float:
    """Put a gap and a ratio on one scale, on which more is worse."""
    return figure if rule["min_ratio"] is None else 1 - figure


def _bounds(rule: RuleResult) -> list[float]:
    """Return the least and the most that a rule's gap can be, on that scale."""
    low, high = rule["low"], rule["high"]
    return (
        [-float("inf"), float("inf")]
        if low is None or high is None
        else sorted([_excess(rule, low), _excess(rule, high)])
    )


def _results(alarm: Alarm, found: WindowFindings) -> list[RuleResult]:
    return [rule for rule in found["audit"]["rules"] if rule["description"] == alarm.get("rule")]


def _changes(name: str, changes: Sequence[FigureChange]) -> list[FigureChange]:
    return [change for change in changes if alarm_name(change) == name]


def _size(alarm: Alarm, window: WindowRecord) -> float:
    """Return the gap or the change that a window saw, alone or in its pool, whichever is larger."""
    pooled = window.get("pooled")
    changes = _changes(alarm_name(alarm), [*window["changes"], *(pooled["changes"] if pooled else ())])
    sizes = [abs(each["now"] - each["before"]) for each in changes]
    for rule in _results(alarm, window):
        figures = [rule["observed"], pooled and pooled["observed"][window["audit"]["rules"].index(rule)]]
        sizes += [_excess(rule, each) for each in figures if isinstance(each, float)]
    return max(sizes, default=0.0)


def _is_worse(alarm: Alarm, size: float, found: WindowFindings) -> bool:
    """Return whether later rows prove a gap wider by half its limit, or a change half as large again."""
    return any(
        _bounds(rule)[0] > size + breach_that_matters(excess_limit(Rule.from_record(rule)))
        for rule in _results(alarm, found)
    ) or any(
        harm(each["kind"], -(each["high"] or 0), each["low"] or 0) > 1.5 * size
        for each in _changes(alarm_name(alarm), found["changes"])
    )


def _sees_as_much(name: str, raised: WindowRecord, found: WindowFindings) -> bool:
    """Return whether later rows have what an alarm rested on: a log, its steps, or everyone's labels."""
    had, has = ({step["step"] for step in each["audit"].get("steps", ())} for each in (raised, found))
    if raised.get("decisions") and not had <= has:
        return False
    if raised.get("decisions") and not any(each["kind"] == "overrides" for each in found["changes"]):
        return False
    then, now = (any("among_selected" in c for c in _changes(name, e["changes"])) for e in (raised, found))
    return then or not now


def _is_over(name: str, alarm: Alarm, size: float, found: WindowFindings, later: LaterRows) -> bool:
    """Return whether later rows prove the rule kept, or the figure nearer to the audit's than to the alarm's.

    Where an approved policy no longer has the rule or the attribute, they must prove all of its own rules.
    """
    rules, published = later.policy.rule, later.model.audit
    then, now = (
        [
            each["judged"]
            for each in audit["groups"]
            if (each["by"], each["group"]) == (alarm["by"], alarm["group"])
        ]
        for audit in (published, found["audit"])
    )
    if alarm["kind"] != "rule" and set(alarm["by"]) <= set(later.policy.sensitive):
        changes = _changes(name, found["changes"])
        if not changes and not then:
            # A group that came and has gone has no figure, so those of the other groups speak for it.
            changes = [
                each
                for each in found["changes"]
                if (each["kind"], each["by"]) == (alarm["kind"], alarm["by"])
            ]
        return bool(changes) and all(_is_back(each, size) for each in changes)
    # A pass that leaves out the group which was harmed says nothing of it.
    if any(then) and not any(now):
        return False
    results = {each["description"]: each for each in found["audit"]["rules"]}
    asked = [rule for rule in rules if rule.describe() == alarm.get("rule")] or rules
    return all(_is_kept(results.get(rule.describe()), waived_breach(rule, published)) for rule in asked)


def _is_back(change: FigureChange, size: float) -> bool:
    low, high = change["low"], change["high"]
    if change["alarm"] or low is None or high is None:
        return False
    return harm(change["kind"], -low, high) < (size or _WITHHELD) / 2


def _is_kept(rule: RuleResult | None, waived: RuleResult | None) -> bool:
    """Return whether a rule is proved met, or else no worse than the breach that was waived."""
    if rule is None or waived is None or (rule["under_min_rate"] and not waived["under_min_rate"]):
        return rule is not None and rule["verdict"] == "pass"
    return rule["verdict"] == "pass" or _bounds(rule)[1] < _bounds(waived)[1]
