"""The search, judged by the real audit on rows that it never saw."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

from fairness_lib import InputError, Rule, audit_decisions, audit_predictions
from fairness_lib.data import simulation
from fairness_lib.mitigation import Retune, Threshold, runner
from fairness_lib.mitigation.planning import plan_methods
from fairness_lib.mitigation.runner import Search
from fairness_lib.models.decider import Decider
from fairness_lib.pipeline.order import cross_fit
from fairness_lib.pipeline.runner import Result
from fairness_lib.report.wording.table import say
from fairness_lib.statements import statement
from support.training import PARITY, gap, loans, prepare, shorten_training, train, train_on

BY_GROUP = 'attribute_use = "decision", methods = ["threshold"]'


@pytest.fixture(autouse=True)
def short_training(monkeypatch):
    shorten_training(monkeypatch)


@pytest.fixture(scope="module")
def biased():
    table = simulation.loans(rows=20_000, seed=3, historical=1, measurement=1)
    random = np.random.default_rng(0)
    table["race"] = random.choice(["a", "b", "c"], len(table), p=[0.5, 0.3, 0.2])
    table["job"] = random.choice(["day", "night"], len(table))
    numeric = table.drop(columns="applicant").select_dtypes("number").columns[0]
    table[numeric] += 0.6 * table[numeric].std() * (table["race"] == "b")
    return table


def final_audit(trained, **more):
    groups = trained.groups.assign(
        **dict(trained.dataset.part("stratum:").iloc[trained.dataset.test].reset_index(drop=True).items())
    )
    return audit_decisions(
        trained.decided["favourable"], groups, labels=trained.labels, rules=trained.policy.rule, **more
    )


@pytest.mark.parametrize(
    "rules",
    [
        PARITY + ', { metric = "demographic_parity", by = ["race"], min_ratio = 0.8, min_rate = 0.4 }',
        '{ metric = "equalized_odds", by = ["sex"], max_gap = 0.08 }',
        '{ metric = "average_odds", by = ["sex"], max_gap = 0.08 }',
        '{ metric = "equal_opportunity", by = ["sex"], max_gap = 0.1, within = ["job"] }',
        '{ metric = "demographic_parity", by = ["sex"], max_gap = 0.1, given = ["job"] }',
    ],
)
@pytest.mark.parametrize("mitigation", [BY_GROUP, 'methods = ["constrained"]'])
def test_rules_hold_on_the_test_rows(tmp_path, biased, rules, mitigation):
    trained = train(tmp_path, biased, rules=rules, sensitive="sex = {}, race = {}", mitigation=mitigation)
    assert trained.assessed.record["audit"]["verdict"] != "pass"
    audit = final_audit(trained).to_dict()
    assert not any(rule["observed_breach"] or rule["under_min_rate"] for rule in audit["rules"])
    constant = max(trained.labels.mean(), 1 - trained.labels.mean())
    assert audit["accuracy"] - constant > (trained.assessed.record["audit"]["accuracy"] - constant) / 2


def test_with_no_walk_the_test_rows_change_nothing(tmp_path, biased):
    policy, dataset = prepare(
        tmp_path,
        biased[:2000],
        model="",
        mitigation='methods = ["threshold", "resample"]',
        gate="walk = false",
    )
    test = dataset.targets["test"]
    targets = dataset.targets.assign(
        label=dataset.targets["label"].where(~test, 1 - dataset.targets["label"])
    )
    features = dataset.features.copy()
    features.loc[test, features.select_dtypes("number").columns] = np.float32(0)
    spoiled = replace(dataset, targets=targets, features=features)
    assert train_on(policy, spoiled).choice == train_on(policy, dataset).choice


def test_group_cutoffs_are_never_computed_where_they_are_not_allowed(tmp_path, biased):
    trained = train(tmp_path, biased, mitigation='methods = ["threshold", "reweight"]')
    records = trained.choice.record["candidates"]
    assert {record["method"] for record in records} == {"baseline", "threshold", "reweight"}
    assert not any("fallback_groups" in record["settings"] for record in records)
    assert "sex" not in trained.decider.columns
    assert len(trained.decider.thresholds["cutoffs"]) == 1
    assert sum(record["chosen"] for record in records) == 1
    assert all(record["reason"] for record in records)
    assert {point["method"] for point in trained.choice.record["frontier"]} >= {"baseline", "reweight"}
    assert final_audit(trained).verdict == "pass"


@pytest.mark.parametrize("method", ["threshold", "group_models"])
def test_reading_one_attribute_allows_no_decision_by_another(tmp_path, biased, method):
    trained = train(
        tmp_path,
        biased[:8000],
        rules=PARITY + ', { metric = "demographic_parity", by = ["race"], max_gap = 0.3 }',
        sensitive="sex = {}, race = {}",
        mitigation=f'attribute_use = {{ sex = "decision" }}, methods = ["{method}"]',
    )
    model = Decider.load(search_of(trained).attempt(method).files)
    assert model.group_columns == ["sex"]


def test_an_attribute_kept_for_the_audit_shapes_no_training(tmp_path, biased):
    def model(table):
        trained = train(
            tmp_path,
            table,
            rules=PARITY + ', { metric = "demographic_parity", by = ["race"], max_gap = 0.9 }',
            sensitive="sex = {}, race = {}",
            mitigation='attribute_use = { race = "audit" }, methods = [], '
            "options = { reweight = { strength = 1 } }",
        )
        return Decider.load(search_of(trained).attempt("reweight").files).scorer.deciding.weights[0]

    table = biased[:4000]
    assert (
        model(table) == model(table.assign(race=np.where(table["repaid"] == "yes", "a", table["race"])))
    ).all()


def search_of(trained):
    return Search.resume(trained.dataset, trained.policy, runner.train(trained.dataset, trained.policy))


def test_no_search_is_made_where_no_model_could_pass(tmp_path, biased):
    female = np.where(biased["sex"] == "female", 0.8, 0.2)
    estimated = biased.drop(columns="sex").assign(f=female, m=1 - female)
    for table, sensitive in (
        (estimated, 'sex = { probabilities = { female = "f", male = "m" } }'),
        (biased.assign(sex=biased["sex"].where(biased.index % 2 == 0)), "sex = {}"),
    ):
        choice = train(tmp_path, table[:6000], sensitive=sensitive).choice.record
        assert choice["reason"] == statement("no_pass_possible")
        assert [(each["method"], each["chance"]) for each in choice["candidates"]] == [("baseline", 0)]


def test_a_random_sample_of_true_groups_lets_a_search_run_and_sets_its_chance(tmp_path, biased):
    female = np.where(biased["sex"] == "female", 0.6, 0.4)
    female = np.where(np.random.default_rng(0).random(len(biased)) < female, 0.6, 0.4)
    sampled = 'sex = { probabilities = { female = "f", male = "m" }, random_sample = "told" }'

    def chance(one_in):
        table = biased.assign(told=biased["sex"].where(biased.index % one_in == 0), f=female, m=1 - female)
        trained = train(tmp_path, table.drop(columns="sex"), sensitive=sampled)
        return trained.records("constrained")[0]["chance"]

    # About 500 sampled test rows prove a gap of 0.1 at most four times in five, even where there is none.
    assert 0.05 < chance(20) < 0.85 < chance(2)


def test_a_group_that_is_judged_only_for_its_weight_is_mitigated(tmp_path, biased):
    table = biased[(biased["sex"] == "male") | (biased.index % 60 == 0)]
    trained = train(
        tmp_path,
        table.assign(w=np.where(table["sex"] == "male", 1, 30)),
        rules=PARITY.replace("0.1", "0.2"),
        data='label = "repaid", favourable = ["yes"], id = "applicant", weight = "w"',
        mitigation='attribute_use = "decision", budget = 1',
    )
    assert (table["sex"] == "female").mean() < trained.policy.gate.min_group_share
    assert trained.choice.record["chosen"] == "threshold"
    assert gap(trained.decided["favourable"], trained.groups["sex"]) < 0.2


def test_the_diagnosis_is_of_the_baselines_own_decisions_where_one_fold_measured_it(tmp_path):
    policy, dataset = prepare(tmp_path, simulation.loans(rows=2000, historical=1), model='kind = "mlp"')
    search = Search.resume(dataset, policy, runner.train(dataset, policy))
    assert len(search.problem.baseline.measured) < len(dataset.development)
    assert statement("diagnosed_stand_in") not in search.diagnose(dataset)["caveats"]


def test_proxies_are_dropped_for_an_attribute_that_may_only_be_audited(tmp_path, biased):
    policy, _ = prepare(
        tmp_path,
        biased[:500].assign(age=["old", "young"] * 250),
        rules=f"{PARITY}, {PARITY.replace('sex', 'age')}",
        sensitive="sex = {}, age = {}",
        mitigation='attribute_use = { sex = "audit" }',
    )
    assert plan_methods(policy, None)[0] == ["threshold", "constrained", "drop_proxies"]


def test_the_reserve_is_tried_only_where_a_pass_is_in_doubt(tmp_path, biased):
    def tried(rows):
        return {each["method"] for each in train(tmp_path, biased[:rows]).choice.record["candidates"]}

    assert tried(20_000) == {"baseline", "threshold", "constrained"}
    assert tried(500) == {"baseline", "threshold", "constrained", "resample", "adversarial"}


def test_a_fair_baseline_is_not_mitigated(tmp_path):
    trained = train(tmp_path, simulation.loans(rows=10_000, seed=1))
    assert trained.assessed.record["likely"]
    assert [record["method"] for record in trained.choice.record["candidates"]] == ["baseline"]


def test_the_baseline_wins_over_mitigation_that_widens_the_gap(tmp_path):
    table = simulation.loans(rows=8000, seed=1, historical=0.3)
    options = 'methods = ["relabel"], options = { relabel = { strength = 9 } }'
    trained = train(tmp_path, table, mitigation=options)
    (harmful,), (baseline,) = trained.records("relabel"), trained.records("baseline")
    assert harmful["objective"] < baseline["objective"]
    assert trained.choice.record["chosen"] == "baseline"


def test_the_budget_limits_the_candidates(tmp_path, biased):
    trained = train(
        tmp_path, biased, mitigation='methods = ["drop_proxies", "reweight", "relabel"], budget = 2'
    )
    assert [record["method"] for record in trained.choice.record["candidates"]] == [
        "baseline",
        "drop_proxies",
        "reweight",
    ]


@pytest.mark.parametrize("mitigation", [BY_GROUP, 'methods = ["reweight"]'])
def test_a_fixed_selection_rate_is_kept(tmp_path, biased, mitigation):
    trained = train(tmp_path, biased, model='kind = "logistic", selection_rate = 0.3', mitigation=mitigation)
    assert trained.decided["favourable"].mean() == pytest.approx(0.3, abs=0.025)
    assert gap(trained.decided["favourable"], trained.groups["sex"]) < 0.1


def test_a_fixed_cutoff_is_kept(tmp_path, biased):
    trained = train(
        tmp_path, biased, model='kind = "logistic", cutoff = 0.7', mitigation='methods = ["reweight"]'
    )
    assert trained.choice.record["chosen"] == "reweight"
    assert trained.decider.thresholds["cutoffs"][0]["cutoff"] == pytest.approx(0.7, abs=1e-12)


def test_costs_put_the_cutoff_where_the_closed_form_does(tmp_path):
    model = 'kind = "logistic", costs = { false_positive = 4, false_negative = 1 }'
    trained = train(tmp_path, simulation.loans(rows=20_000), model=model, mitigation="methods = []")
    assert trained.decider.thresholds["cutoffs"][0]["cutoff"] == pytest.approx(4 / 5, abs=0.03)


def test_weights_count_as_repeated_rows(tmp_path):
    table = simulation.loans(rows=10_000)
    data = 'label = "repaid", favourable = ["yes"], id = "applicant"'
    plain = train(tmp_path, table, mitigation="methods = []").decided["score"]
    table["w"] = np.where(table["repaid"] == "yes", 3, 1)
    weighted = train(tmp_path, table, data=f'{data}, weight = "w"', mitigation="methods = []").decided[
        "score"
    ]
    assert np.median(weighted / (1 - weighted) / (plain / (1 - plain))) == pytest.approx(3, rel=0.05)


def test_rare_labels_get_a_useful_objective(tmp_path):
    table = simulation.loans(rows=10_000)
    trained = train(
        tmp_path, table[(table["repaid"] == "no") | (table.index % 14 == 0)], mitigation="methods = []"
    )
    assert trained.choice.record["objective"] == "balanced_accuracy"
    assert 0.15 < trained.decided["favourable"].mean() < 0.6


def test_cutoffs_come_from_rows_that_the_model_did_not_train_on():
    features, labels, sex = loans(3000, historical=1)
    rules = [Rule("equal_opportunity", by=["sex"], max_gap=0.1)]
    method = Threshold(rules=rules, estimator=DecisionTreeClassifier()).fit(
        features, labels, sensitive_features=sex
    )
    assert method.candidates_[0]["accuracy"] < 0.8


def test_an_estimator_gives_its_reasons_in_the_words_that_a_run_would():
    features, labels, sex = loans(600, historical=1)
    method = Retune(rules=Rule("demographic_parity", by=["sex"], max_gap=0.1))
    candidates = method.fit(features, labels, sensitive_features=sex).candidates_
    assert candidates[-1]["reason"] == say(statement("other_strength_better"))


def test_a_group_with_no_favourable_label_gets_the_fallback(tmp_path, biased):
    table = biased.assign(
        sex=biased["sex"].astype(str).mask((biased["repaid"] == "no") & (biased.index % 8 == 0), "X")
    )
    trained = train(
        tmp_path,
        table,
        rules='{ metric = "equal_opportunity", by = ["sex"], max_gap = 0.05 }',
        mitigation=BY_GROUP,
    )
    assert trained.records("threshold")[0]["settings"]["fallback_groups"] == 1
    assert list(trained.decided["fallback"]) == list(trained.groups["sex"] == "X")
    assert final_audit(trained).verdict != "pass"


@pytest.mark.parametrize("metric", ["mean_prediction", "distribution"])
def test_regression_rules_hold_on_the_test_rows(tmp_path, metric):
    trained = train(
        tmp_path,
        simulation.linear(rows=10_000, mu_scale=1),
        rules=f'{{ metric = "{metric}", by = ["a"], max_gap = 0.2 }}',
        data='label = "y", better = "higher"',
        sensitive="a = {}",
        mitigation='attribute_use = "decision", methods = ["quantile", "residualise"]',
    )
    assert trained.assessed.record["audit"]["verdict"] == "fail"
    audit = audit_predictions(
        trained.decided["prediction"],
        trained.groups,
        rules=trained.policy.rule,
        better="higher",
        labels=trained.labels,
    ).to_dict()
    assert audit["verdict"] == "pass"
    assert audit["r2"] > 0.75


def test_partly_known_groups_are_enough_to_train_on(tmp_path, biased):
    hidden = biased.assign(sex=biased["sex"].where(biased.index % 4 == 0))
    trained = train(tmp_path, hidden, mitigation='methods = ["penalty"]')
    assert gap(trained.decided["favourable"], biased["sex"].iloc[trained.dataset.test]) < 0.1


def test_cross_fitting_decides_each_row_with_a_model_that_never_saw_it(tmp_path):
    table = simulation.loans(rows=600)
    table["repaid"] = np.random.default_rng(0).choice(["yes", "no"], len(table))
    model = 'estimator = "sklearn.tree.DecisionTreeClassifier", cutoff = 0.5'
    policy, dataset = prepare(
        tmp_path, table, model=model, mitigation="methods = []", gate='evidence = "cross_fit"'
    )
    pooled = cross_fit(policy, Result.of(dataset)).compute().tables["pooled"]
    assert len(pooled) == len(table)
    assert (pooled["outcome"] == dataset.targets["label"]).mean() == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize(
    ("mitigation", "message"),
    [
        ('attribute_use = { age = "decision" }', "'age', which is not under"),
        ('methods = ["resampel"]', "Did you mean 'resample'"),
        ('methods = ["residualise"]', 'needs attribute_use = "decision"'),
        ('methods = ["inferred_threshold"]', 'needs attribute_use = "decision"'),
        ('attribute_use = "audit", methods = ["reweight"]', 'needs attribute_use = "training"'),
        ('attribute_use = "decision", methods = ["quantile"]', "does not handle a yes-or-no label"),
        ('options = { resample = { hwo = "over" } }', "Did you mean 'how'"),
        ('options = { resample = { how = "up" } }', "'over'"),
        ("options = { resample = { strength = -1 } }", "from 0 up"),
    ],
)
def test_a_method_that_the_policy_cannot_use_is_an_error(tmp_path, biased, mitigation, message):
    with pytest.raises(InputError, match=message):
        prepare(tmp_path, biased[:100], mitigation=mitigation)


def test_many_small_groups_do_not_drive_the_search_to_one_decision(tmp_path):
    table = simulation.loans(rows=4000, historical=1)
    table["sex"] = table["sex"].astype(str) + (table.index % 5).astype(str)
    trained = train(tmp_path, table, mitigation=BY_GROUP)
    (own,), (baseline,) = trained.records("threshold"), trained.records("baseline")
    assert own["gaps"][0] < 0.1 < baseline["gaps"][0]
    assert own["objective"] > baseline["objective"] - 0.04
