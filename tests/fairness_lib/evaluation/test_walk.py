"""The walk along a frozen path, and the planned test share."""

from dataclasses import replace

import numpy as np
import pytest

from fairness_lib import audit_decisions, run_policy
from fairness_lib.audit.verdict import judge
from fairness_lib.data import simulation
from fairness_lib.data.checks.forecast import plan_test_share
from fairness_lib.data.tables.reading import Table
from fairness_lib.evaluation import walk as walking
from fairness_lib.evaluation.decisions import decide
from fairness_lib.governance.recording import commit, propose
from fairness_lib.jobs.run import retrain
from fairness_lib.mitigation.choice import choose_among
from fairness_lib.mitigation.planning import plan_methods
from fairness_lib.mitigation.runner import Search
from fairness_lib.mitigation.runner import train as train_baseline
from fairness_lib.models.decider import Decider
from fairness_lib.models.path import CandidatePath
from fairness_lib.pipeline.order import select_and_audit
from fairness_lib.pipeline.stages import Sources, read_dataset
from fairness_lib.policy.loading import policy_from
from fairness_lib.policy.schema import Policy
from fairness_lib.report.sections.search import walk_section
from fairness_lib.report.views import as_trained
from fairness_lib.storage.store import Store
from support.commands import fairgate
from support.reports import first_screen
from support.training import gap, prepare

DATA = 'label = "repaid", favourable = ["yes"], id = "applicant", test_share = 0.4'
CUTOFFS = 'attribute_use = "decision", methods = ["threshold"]'


@pytest.fixture(scope="module")
def table():
    return simulation.loans(rows=5000, historical=1)


def frozen(policy, dataset):
    search = Search.resume(dataset, policy, train_baseline(dataset, policy))
    assessed, tried = search.assess(), [search.attempt(each) for each in plan_methods(policy, None)[0]]
    choice = choose_among(lambda: search.problem, policy, assessed, tried)
    return CandidatePath.load(choice.record["path"], assessed.files, choice.files)


@pytest.fixture(scope="module")
def laid_out(table, tmp_path_factory):
    policy, dataset = prepare(
        tmp_path_factory.mktemp("walk"), table, data=DATA, mitigation='methods = ["reweight"]'
    )
    return policy, dataset, frozen(policy, dataset)


def with_ends(path, closing):
    return replace(path, record={**path.record, "closing": closing})


def test_the_path_owes_nothing_to_the_test_rows(laid_out):
    policy, dataset, path = laid_out
    test, features = dataset.targets["test"], dataset.features.copy()
    features.loc[test, "income"] = features.loc[test, "income"].to_numpy()[::-1]
    targets = dataset.targets.assign(label=dataset.targets["label"].mask(test, 1 - dataset.targets["label"]))
    assert frozen(policy, replace(dataset, features=features, targets=targets)).digest == path.digest


def test_a_walk_audits_a_scorecard_with_the_scores_at_its_cutoff_on_their_own_side(tmp_path):
    rows = simulation.loans(rows=6000, historical=1)[["applicant", "sex", "repaid", "income"]]
    low, high = rows["income"].quantile([0.3, 0.6]).round()
    bins = [f'income,"[-inf, {low})",20', f'income,"[{low}, {high})",10', f'income,"[{high}, inf)",0']
    (tmp_path / "risk.csv").write_text("\n".join(["feature,bin,points", *bins]))
    model = 'fitted = "risk.csv", high_score = "unfavourable", cutoff = 10'
    policy, _ = prepare(tmp_path, rows, model=model)
    dataset, _ = read_dataset(policy, Sources.take(policy))
    champion = Search.resume(dataset, policy, train_baseline(dataset, policy)).assess().files
    record = {"method": "threshold", "corrections": [0.0], "offsets": [0.0], "fallback": 0, "closing": None}
    (step,) = walking.walk(dataset, policy, CandidatePath.load(record, champion, champion))["steps"]
    approved = dataset.features["income"].iloc[dataset.test] >= high
    assert step["observed"] == [pytest.approx(gap(approved, dataset.groups["sex"].iloc[dataset.test]))]


def test_a_walk_back_stops_where_separate_audits_of_the_stored_models_first_do_not_pass(laid_out):
    policy, dataset, path = laid_out
    groups, verdicts = dataset.groups.iloc[dataset.test].reset_index(drop=True), []
    for step in reversed(range(len(path))):
        decided = decide(Decider.load(path.model(step).to_files()), dataset, policy, dataset.test)
        verdicts.append(audit_decisions(decided.outcomes, groups, rules=policy.rule).verdict == "pass")
    # Start from the first that passes, since a two-ended path may begin beyond the other limit.
    start = verdicts.index(True)
    keep = slice(len(path) - start)
    record = {**path.record, "corrections": path.record["corrections"][keep], "closing": None, "fallback": 0}
    walk, passed = walking.walk(dataset, policy, replace(path, record=record)), verdicts[start:].index(False)
    assert [step["passed"] for step in walk["steps"]] == [True] * passed + [False]
    assert walk["correction"] == record["corrections"][-passed]


def test_a_two_ended_walk_proves_each_side_at_half_the_error(laid_out):
    policy, dataset, path = laid_out
    closing = [{"rule": 0, "rate": "selection_rate", "high": ["male"], "low": ["female"]}]
    walk = walking.walk(dataset, policy, with_ends(path, closing))
    groups, step = (
        dataset.groups.iloc[dataset.test].reset_index(drop=True),
        path.record["corrections"].index(walk["correction"]),
    )
    verdicts = [
        audit_decisions(
            decide(path.model(at), dataset, policy, dataset.test).outcomes,
            groups,
            rules=policy.rule,
            confidence=0.975,
        ).verdict
        for at in (step - 1, step)
    ]
    assert (walk["kind"], verdicts) == ("two-ended", ["inconclusive", "pass"])


def test_a_model_that_the_walk_did_not_reach_cannot_pass(laid_out):
    policy, dataset, path = laid_out
    good = path.record["corrections"].index(walking.walk(dataset, policy, path)["correction"])
    # With no comparison left to the corrected end, the baseline must prove them all, and cannot.
    stuck = replace(path, record={**path.record, "closing": [], "fallback": good})
    walk = walking.walk(dataset, policy, stuck)
    evidence = decide(path.model(good), dataset, policy, dataset.test).evidence(dataset, policy)
    assert (walk["proved"], judge(evidence)["verdict"]) == (False, "pass")
    assert judge(replace(evidence, walk=walk))["verdict"] == "inconclusive"


@pytest.mark.parametrize("mitigation", [CUTOFFS, 'methods = ["constrained"]'])
def test_the_published_bundle_is_the_step_that_passed_and_costs_less(mitigation, table, tmp_path):
    later, found = simulation.loans(rows=40_000, historical=1, seed=1), {}
    for walks in ("true", "false"):
        policy, dataset = prepare(tmp_path, table, data=DATA, mitigation=mitigation, gate=f"walk = {walks}")
        subject, evaluation = select_and_audit(dataset, policy, diagnose=False)
        selected = Decider.load(subject.model.files).decide(Table(later, "later"))["favourable"]
        final = evaluation["final"]
        found[walks] = final, np.mean(selected == (later["repaid"] == "yes")), gap(selected, later["sex"])
    (final, accuracy, true_gap), (plain, plain_accuracy, _) = found["true"], found["false"]
    step = next(each for each in final["walk"]["steps"] if each["correction"] == final["walk"]["correction"])
    assert (final["verdict"], step["observed"]) == ("pass", [final["rules"][0]["observed"]])
    assert "walk" not in plain
    assert accuracy > plain_accuracy
    assert true_gap < 0.1


class TestPlannedShare:
    @staticmethod
    def run(store, rows, limit=0.1, bias=0, tables=None, **data):
        simulation.loans(rows=rows, historical=bias).to_csv(source := f"{store.location}.csv", index=False)
        given = {
            "name": "loans",
            "data": {"label": "repaid", "favourable": "yes", "id": "applicant", **data},
            "sensitive": {"sex": {}},
            "rule": [{"metric": "demographic_parity", "by": "sex", "max_gap": limit}],
        } | (tables or {"model": {"kind": "logistic"}, "mitigation": {"methods": []}})
        submission = retrain(store, policy_from(given, Policy, source), "author")
        return commit(store, propose(store, replace(submission, draw=lambda _: "")))

    def test_it_is_kept_until_a_pass_and_then_planned_again(self, tmp_path):
        store = Store.open(tmp_path / "store", create=True)
        runs = [self.run(store, 3000, bias=1), *(self.run(store, rows) for rows in (12_000, 12_000, 12_100))]
        assert [run["verdict"] for run in runs] == ["fail", "pass", "pass", "pass"]
        # A fair model needs (1.645 + 1.282)² × 0.25 × 4 / 0.1² = 857 rows; four times that is 28% of these.
        assert [run["test_share"] for run in runs] == [0.5, 0.5, 0.5, 0.3]
        assert runs[2]["repeated"]
        assert runs[3]["rows"]["test"] == pytest.approx(0.3 * 12_100, rel=0.05)

    @pytest.mark.parametrize(
        ("limit", "verdict", "share"), [(0.3, "pass", 0.5), (0.01, "inconclusive", 0.25)]
    )
    def test_a_share_that_was_given_is_kept_only_until_a_pass(self, tmp_path, limit, verdict, share):
        store = Store.open(tmp_path / "store", create=True)
        first = self.run(store, 3000, limit=limit, test_share=0.25)
        assert (first["verdict"], "test_share" in first) == (verdict, False)
        assert self.run(store, 3100)["test_share"] == share

    def test_a_run_that_only_judged_a_fitted_model_leaves_the_share_to_be_planned(self, tmp_path):
        (card := tmp_path / "card.csv").write_text(
            "feature,bin,points\ndebt_ratio,<0.3,9\ndebt_ratio,>=0.3,1\n"
        )
        judging = {"model": {"fitted": str(card), "cutoff": 5, "high_score": "favourable", "unseen": True}}
        store = Store.open(tmp_path / "store", create=True)
        judged = self.run(store, 3000, tables=judging)
        assert (judged["rows"]["test"], judged["verdict"]) == (3000, "inconclusive")
        assert self.run(store, 3000, tables=judging | {"mitigation": {"methods": []}})["test_share"] == 0.5

    @pytest.mark.parametrize(
        ("rows", "share"), [(40_000, 0.2), (70_000, 0.3), (100_000, 0.3), (200_000, 0.2)]
    )
    def test_rows_that_training_can_spare_go_to_the_test_while_they_help(self, rows, share, tmp_path):
        """A fair model needs about 860 rows here, and 32 times that narrows the margin to a tenth."""
        policy, dataset = prepare(tmp_path, simulation.loans(rows=2000))
        assert plan_test_share(dataset.population(policy), rows, policy).share == share

    def test_check_explains_it(self, table, tmp_path):
        table.to_csv(tmp_path / "loans.csv", index=False)
        (policy := tmp_path / "policy.toml").write_text(
            """name = "loans"
            data = { source = "loans.csv", label = "repaid", favourable = "yes", id = "applicant" }
            sensitive = { sex = {} }
            rule = [{ metric = "demographic_parity", by = "sex", max_gap = 0.1 }]"""
        )
        assert (
            "The test share is 50%. It is planned" in fairgate("check", policy, "--store", tmp_path / "s").out
        )


def test_the_report_says_what_a_walk_proves(table, tmp_path):
    given = {
        "name": "loans",
        "data": {"label": "repaid", "favourable": "yes", "id": "applicant"},
        "sensitive": {"sex": {}},
        "rule": [{"metric": "demographic_parity", "by": "sex", "max_gap": 0.1}],
        "model": {"kind": "logistic"},
        "mitigation": {"methods": ["reweight"]},
    }
    (result := run_policy(given, table)).save_report(page := tmp_path / "report.html")
    section = walk_section(as_trained(run := result.to_dict()))
    assert "proved to be within the limits, but its figures" in first_screen(page.read_text()).text
    assert len(section.blocks[0].rows) == len(run["final"]["walk"]["steps"])
    assert sum(each["chosen"] for each in run["alternatives"]["models"]) == 1
