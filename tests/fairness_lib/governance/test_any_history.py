"""Any order of runs, edits, decisions and renames, against its own account of the truth."""

import contextlib
import shutil
import tempfile
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from fairness_lib.errors import Damaged, NotAllowed, Suspended
from fairness_lib.governance.approvals import Act, record_window, recover
from fairness_lib.governance.gc import collect, erase
from fairness_lib.governance.state import models, publication
from fairness_lib.governance.verify import verify_store
from fairness_lib.jobs import review
from fairness_lib.storage.store import Store
from support.recorded import policy_with, record

PEOPLE = st.sampled_from(["ann", "bob", "cat"])
VERDICTS = st.sampled_from(["pass", "pass", "pass", "pass", "inconclusive", "fail"])
FINDINGS = st.sampled_from(["acknowledged", "quiet", "raised", "worse", "ended", "ended by the first"])
RETRIES = st.sampled_from(["blank line", None, "new people", "new name"])


@dataclass
class Try:
    """A run, as its author knows it."""

    id: str
    name: str
    author: str
    cohort: int
    terms: tuple
    passed: bool
    exception: bool
    number: int
    # Runs on one file have the same weights.
    file: int
    rejected: bool = False


@dataclass
class Truth:
    """One name's history, from the answers that people were given."""

    tries: list = field(default_factory=list)
    versions: list = field(default_factory=list)
    live: Try | None = None
    vetoed: bool = False
    approved: bool = False
    accepted: bool = False
    misses: int = 0
    suspended: bool = False
    # The ids of the runs whose suspension nobody has lifted, each with the run that was suspended.
    stopped: dict = field(default_factory=dict)
    # Each standing alarm with who acknowledged it, and the runs whose own windows never ended it.
    alarms: dict = field(default_factory=dict)
    alarmed: set = field(default_factory=set)
    windows: int = 0


class AnyHistory(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.mkdtemp()
        self.store = Store.open(self.folder, create=True)
        self.truths, self.tries, self.backup, self.erased = {}, {}, None, False
        self.name, self.cohort, self.file, self.gap, self.approval, self.model_seed = (
            "a",
            0,
            0,
            0.1,
            "auto",
            0,
        )

    def teardown(self):
        try:
            assert verify_store(self.store)["ok"]
        finally:
            shutil.rmtree(self.folder)

    @property
    def truth(self):
        return self.truths.setdefault(self.name, Truth())

    @initialize(versions=st.sampled_from([2, 1, 0]))
    def start(self, versions):
        for _ in range(versions):
            self.new_data("ann", "pass", fresh=True)

    @rule(by=PEOPLE, verdict=VERDICTS, fresh=st.booleans())
    def new_data(self, by, verdict, fresh):
        """Other people, or a blank line."""
        self.file, self.cohort = self.file + 1, self.cohort + fresh
        self.run(by, verdict, "none")

    @rule(by=PEOPLE, key=st.sampled_from(["gap", "gap", "approval"]), then=RETRIES)
    def edit_the_policy(self, by, key, then):
        setattr(self, key, {0.1: 0.35, 0.35: 0.1, "auto": "manual", "manual": "auto"}[getattr(self, key)])
        self.run(by, "pass", "none")
        self.retry(then)

    @rule(by=PEOPLE, name=st.sampled_from("bca"))
    def rename(self, by, name):
        self.name = name
        self.new_data(by, "pass", fresh=False)

    @rule(by=PEOPLE, verdict=VERDICTS, flaw=st.sampled_from(["drift", "exception"]), then=RETRIES)
    def try_another_model(self, by, verdict, flaw, then):
        self.model_seed += 1
        self.run(by, verdict, flaw)
        self.retry(then)

    def retry(self, how):
        """What a keen author does next. Left to chance, few histories would press on a doubt at once."""
        if how == "new name":
            self.rename("serve", f"model {self.file}")
        elif how:
            self.new_data("serve", "pass", fresh=how == "new people")

    def run(self, by, verdict, flaw):
        tables = {"rule": {"metric": "demographic_parity", "by": "sex", "max_gap": self.gap}}
        policy = policy_with(self.name, tables | {"model": {"seed": self.model_seed}}, approval=self.approval)
        small = [{"by": ["sex"], "group": ["other"], "observed_breach": False}] * (flaw == "exception")
        checks = [{"name": "label_rate_drift", "status": "warn"}] * (flaw == "drift")
        rows = range(100 * self.cohort, 100 * self.cohort + 100)
        run = record(
            self.store,
            self.file,
            verdict,
            policy,
            rows,
            rules=[{"exceptions": small}],
            author=by,
            checks=checks,
        )
        if run["repeated"]:
            return
        terms, truth = (self.gap, self.approval), self.truth
        new = Try(
            run["run"],
            self.name,
            by,
            self.cohort,
            terms,
            verdict == "pass",
            bool(small),
            len(self.tries),
            self.file,
        )
        doubts = set(self.doubts(new))
        if run["status"] == "published":
            assert not doubts
            truth.accepted &= new.exception
            self.went_live(new)
        elif not doubts and flaw == "none" and len(self.truths) == 1 and not (truth.stopped or self.erased):
            assert not all(each.passed for each in truth.tries), f"held back for nothing: {run['reason']}"
        truth.misses = 0 if new.passed else truth.misses + 1
        truth.tries.append(new)
        self.tries[new.id] = new

    def doubts(self, new):
        own = self.truth
        former = [each for each in self.truths.values() if any(t.cohort == new.cohort for t in each.tries)]
        yield from ["no pass"] * (not new.passed) + ["manual"] * (self.approval == "manual")
        yield from ["looks"] * own.misses + ["exception"] * (new.exception and not own.accepted)
        for truth in [own] if own.approved else [own, *former]:
            yield from ["veto"] * truth.vetoed + ["suspended"] * truth.suspended
            yield from (
                "policy" for t in ([truth.live] if truth.live else truth.tries) if t.terms != new.terms
            )
            yield from (
                "looks" for t in truth.tries if not own.approved and not t.passed and t.cohort == new.cohort
            )

    def went_live(self, run):
        truth = self.truths[run.name]
        truth.live, truth.suspended = run, False
        truth.versions.append(run)

    def undecided(self):
        return [each for each in self.truth.tries if each not in self.truth.versions and not each.rejected]

    @precondition(undecided)
    @rule(waive=st.booleans(), back=st.sampled_from([1, 1, 1, 2]))
    def approve(self, waive, back):
        """Everyone tries, those who have run the model first."""
        run, truth = self.undecided()[-back:][0], self.truth
        for by in dict.fromkeys([*(each.author for each in reversed(truth.tries)), "rex"]):
            with contextlib.suppress(NotAllowed):
                review.approve(self.store, run.id, Act(by, "Read."), waive=waive)
                break
        else:
            return
        assert run.passed or waive
        assert by != run.author
        if truth.live and truth.live.terms != run.terms:
            since = [each for each in truth.tries if truth.live.number < each.number <= run.number]
            assert by not in [each.author for each in since if each.terms == run.terms]
        truth.vetoed, truth.approved, truth.accepted = False, True, run.exception
        self.went_live(run)

    @rule(by=PEOPLE, then=RETRIES)
    def reject(self, by, then):
        if not self.undecided():
            self.try_another_model("ann", "pass", "drift", None)
        run = self.undecided()[-1]
        with contextlib.suppress(NotAllowed):
            review.reject(self.store, run.id, Act(by, "No."))
            self.truth.vetoed = run.rejected = True
        self.retry(then)

    @precondition(lambda self: len(self.truth.versions) > 1)
    @rule(by=PEOPLE, back=st.sampled_from([2, 1, 3]), then=RETRIES)
    def roll_back(self, by, back, then):
        truth = self.truth
        run = truth.versions[-back:][0]
        with contextlib.suppress(NotAllowed):
            review.rollback(self.store, self.name, Act(by, "No."), to=truth.versions.index(run) + 1)
            if run is not truth.live:
                truth.live, truth.vetoed, truth.accepted = run, True, run.exception
                truth.suspended |= run.id in truth.stopped
                truth.alarms = {name: None for name, of in truth.alarmed if of == run.id} | truth.alarms
        self.retry(then)

    @precondition(lambda self: self.truth.live)
    @rule(by=PEOPLE, then=RETRIES)
    def suspend(self, by, then):
        review.suspend(self.store, self.name, Act(by, "Harmful."))
        self.truth.suspended = True
        live = self.truth.live
        self.truth.stopped |= {each.id: live for each in self.truth.versions if each.file == live.file}
        self.retry(then)

    @precondition(lambda self: self.truth.suspended)
    @rule()
    def resume(self):
        """Its author tries first."""
        truth = self.truth
        for by in [truth.live.author, "rex"]:
            with contextlib.suppress(NotAllowed):
                review.resume(self.store, self.name, Act(by, "Looked into."))
                break
        assert by == "rex"
        truth.suspended = False
        truth.stopped = {id: of for id, of in truth.stopped.items() if truth.live.id not in (id, of.id)}

    @precondition(lambda self: self.truth.live)
    @rule(name=st.sampled_from("xy"), by=PEOPLE, then=st.lists(FINDINGS, max_size=3))
    def alarm(self, name, by, then):
        """Only a later window's proof ends it. One that was judged before proves nothing new."""
        self.window(name, "raised")
        for finding in then:
            self.acknowledge(by) if finding == "acknowledged" else self.window(name, finding)

    def window(self, name, finding):
        truth = self.truth
        version, raises = truth.versions.index(truth.live) + 1, finding in ("raised", "worse")
        summary = {
            "data": "window 0" if finding == "ended by the first" else f"window {truth.windows}",
            "rows": 100,
            "verdict": "fail" if raises else "pass",
            "alarm": raises,
            "alarms": [name] * raises,
            "worse": [name] * (finding == "worse"),
            "ended": [name] * finding.startswith("ended"),
            "versions": [version],
        }
        files = {"document": self.store.put_json({"alarms": []}), "report": self.store.put(b"", ".html")}
        record_window(self.store, self.name, version, summary, files)
        truth.windows += 1
        if raises:
            truth.alarms[name] = None if finding == "worse" else truth.alarms.get(name)
            truth.alarmed.add((name, truth.live.id))
        elif finding == "ended" and name in truth.alarms:
            del truth.alarms[name]
            truth.alarmed.discard((name, truth.live.id))

    @precondition(lambda self: self.truth.live)
    @rule(by=PEOPLE)
    def acknowledge(self, by):
        alarms = self.truth.alarms
        with nullcontext() if alarms else pytest.raises(NotAllowed, match="no alarm"):
            review.acknowledge(self.store, self.name, Act(by, f"At {len(self.store.links())}."))
        alarms |= dict.fromkeys([name for name in alarms if not alarms[name]] or alarms, by)

    @invariant()
    def an_alarm_stands_until_it_is_proved_over(self):
        for name, model in models(self.store).items():
            found = {
                key: each.acknowledgement and each.acknowledgement.by for key, each in model.alarms.items()
            }
            assert found == self.truths[name].alarms

    @precondition(lambda self: self.truth.tries)
    @rule(by=PEOPLE, then=RETRIES)
    def erase(self, by, then):
        """The truth forgets nothing, so every doubt must still hold a run back."""
        self.erased = True
        erase(self.store, self.name, Act(by, "Asked to."))
        assert len(self.truths) > 1 or not list(Path(self.folder).rglob("*.npy"))
        self.retry(then)

    @rule()
    def back_up(self):
        self.backup = Path(self.folder, "ledger.sqlite").read_bytes(), len(self.store.links())

    @precondition(lambda self: self.backup and self.backup[1] < len(self.store.links()))
    @rule()
    def restore_the_ledger(self):
        """Nothing is served, written or freed until a person recovers it, and then nothing is lost."""
        links = self.store.links()
        Path(self.folder, "ledger.sqlite").write_bytes(self.backup[0])
        assert not verify_store(self.store)["ok"]
        for act in (partial(publication, self.store, self.name), partial(collect, self.store, 0)):
            with pytest.raises(Damaged, match="back in time"):
                act()
        with pytest.raises(Damaged, match="back in time"):
            self.run("ann", "pass", "none")
        recover(self.store, Act("rex", "Restored from a backup."))
        assert self.store.links()[: len(links)] == links

    @invariant()
    def a_suspended_model_decides_on_nobody(self):
        for name, truth in self.truths.items():
            for version, run in enumerate(truth.versions, 1):
                with (
                    pytest.raises(Suspended) if truth.suspended or run.id in truth.stopped else nullcontext()
                ):
                    assert publication(self.store, name, version)[1].id == run.id

    @invariant()
    def nothing_else_is_live(self):
        live = {name: model.current_run.id for name, model in models(self.store).items() if model.live}
        truths = {name: truth for name, truth in self.truths.items() if truth.live and not truth.suspended}
        assert live == {name: truth.live.id for name, truth in truths.items()}


TestAnyHistory = seed(11)(AnyHistory).TestCase
TestAnyHistory.settings = settings(
    max_examples=40,
    stateful_step_count=10,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
