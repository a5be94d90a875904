"""The diagnosis chooses a remedy for each source of bias, and each remedy does what it says."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from fairness_lib import Rule
from fairness_lib.data import simulation
from fairness_lib.diagnosis.development import diagnose_development, remedy_for
from fairness_lib.mitigation import ARL, BalanceGroups, DropMismeasured, GroupModels, LatentGroups
from fairness_lib.mitigation.methods.reweighting import group_factors
from fairness_lib.mitigation.planning import plan_methods
from fairness_lib.mitigation.runner import Search, train
from fairness_lib.models.decider import Decider
from fairness_lib.models.training.linear import Linear
from fairness_lib.policy.loading import policy_from
from fairness_lib.policy.schema import Policy
from fairness_lib.report.sections.diagnosis import findings_of
from fairness_lib.report.wording.table import say
from support.training import PARITY, gap, loans, prepare, shorten_training

REMEDIES = {
    "historical": "reweight",
    "representation": "balance_groups",
    "measurement": "drop_mismeasured",
    "aggregation": "group_models",
}
DECISION = 'attribute_use = "decision"'


def planned(sources, *, by="sex", features=("income",), model=None, **mitigation):
    """Return the plan and the remedies for made-up findings."""
    policy = policy_from(
        {
            "name": "test",
            "data": {"source": "rows.csv", "label": "repaid", "favourable": "yes"},
            "sensitive": {"sex": {}, "age": {}},
            "rule": [{"metric": "demographic_parity", "by": "sex", "max_gap": 0.1}],
            "model": model or {},
            "mitigation": mitigation,
        },
        Policy,
    )
    findings = [
        {"source": each, "attribute": by, "evidence": {"features": list(features)}} for each in sources
    ]
    remedies = [remedy_for(finding, policy) for finding in findings]
    return plan_methods(policy, {"methods": [], "remedies": remedies, "rows": 1000}), remedies


def searching(folder, table, **parts):
    policy, dataset = prepare(folder, table, **parts)
    return Search.resume(dataset, policy, train(dataset, policy))


@pytest.mark.parametrize(("source", "remedy"), REMEDIES.items())
def test_the_remedy_for_a_simulated_source_is_tried_first_and_named(tmp_path, source, remedy):
    policy, dataset = prepare(tmp_path, simulation.loans(rows=5_000, **{source: 1}), mitigation=DECISION)
    diagnosis = diagnose_development(dataset, policy)
    plan = plan_methods(policy, diagnosis)
    assert plan[0][0] == diagnosis["methods"][0] == remedy
    assert {"threshold", "constrained"} <= set(plan[0])
    assert [(each["source"], each["methods"][0]) for each in diagnosis["remedies"]] == [(source, remedy)]
    assert f"Its remedy is {remedy}" in say(findings_of(diagnosis)[0])


@pytest.mark.parametrize(
    ("sources", "mitigation", "expected"),
    [
        ([], {}, "threshold constrained; resample adversarial"),
        (
            ["historical", "measurement"],
            {"budget": 5},
            "reweight drop_mismeasured threshold constrained; resample",
        ),
        (["aggregation"], {"attribute_use": "decision", "budget": 2}, "group_models threshold"),
        (["historical"], {"budget": 3}, "reweight threshold constrained"),
        (["historical"], {"budget": 1}, "reweight"),
        (
            ["historical"],
            {"options": {"adversarial": {}}},
            "reweight threshold constrained adversarial; resample",
        ),
        (["historical"], {"methods": ["penalty", "relabel"]}, "penalty relabel"),
        (["measurement"], {"attribute_use": "audit"}, "drop_mismeasured threshold drop_proxies"),
    ],
)
def test_remedies_lead_the_first_round(sources, mitigation, expected):
    assert planned(sources, **mitigation)[0] == [each.split() for each in expected.split(";")]


@pytest.mark.parametrize(
    ("source", "settings", "why"),
    [
        ("aggregation", {}, "method_needs_use"),
        ("historical", {"attribute_use": "audit"}, "method_needs_use"),
        ("historical", {"by": "age"}, "no_rule_by_attribute"),
        ("historical", {"methods": ["penalty"]}, "remedy_not_listed"),
        ("measurement", {"model": {"keep": ["Income"]}}, "mismeasured_features_kept"),
        ("measurement", {"features": ()}, "no_mismeasured_feature"),
    ],
)
def test_a_barred_remedy_says_why_and_leaves_the_plan_alone(source, settings, why):
    plan, [remedy] = planned([source], **settings)
    assert plan == planned([], **settings)[0]
    finding = {"source": source, "attribute": remedy["attribute"], "summary": "Found."}
    barred = remedy["barred"]
    assert barred["code"] == why
    assert "attribute_use" not in say(barred, "signer")
    assert ("needs attribute_use" in say(barred)) == (why == "method_needs_use")
    assert say(barred) in say(findings_of({"findings": [finding], "remedies": [remedy], "subgroup": None})[0])


@pytest.mark.parametrize(
    ("keep", "expected"), [("", ["income", "credit_score"]), ('"income"', ["credit_score"])]
)
def test_the_very_features_that_the_diagnosis_names_are_dropped_unless_kept(tmp_path, keep, expected):
    search = searching(
        tmp_path,
        simulation.loans(rows=3_000, measurement=1),
        model=f'kind = "logistic", keep = [{keep}]',
        mitigation="options = { drop_mismeasured = { strength = 1 } }",
    )
    output = search.attempt("drop_mismeasured")
    model = Decider.load(output.files)
    assert output.record["candidates"][0]["settings"]["dropped"] == expected
    assert {model.schema.names[at] for at in model.scorer.ignored} == set(expected)


@pytest.fixture
def linear(monkeypatch):
    monkeypatch.setattr("fairness_lib.mitigation.method.tuned_learner", lambda *_: Linear())


@pytest.mark.usefixtures("linear")
def test_a_blend_shrinks_a_feature_and_does_not_claim_to_drop_it():
    features, labels, sex = loans(6_000, measurement=1)
    method = DropMismeasured(rules=[Rule("demographic_parity", by=["sex"], max_gap=0.12)])
    settings = method.fit(features, labels, sensitive_features=sex).candidates_[0]["settings"]
    assert 0 < settings["blend"] < 1
    assert (settings["dropped"], settings["shrunk"]) == ([], ["income"])


@pytest.mark.usefixtures("linear")
def test_a_real_difference_in_income_is_not_dropped():
    features, labels, sex = loans(3_000, historical=1)
    with pytest.warns(UserWarning, match="no feature"):
        model = DropMismeasured(strength=1).fit(features, labels, sensitive_features=sex)
    assert (model.predict(features.assign(income=0)) != model.predict(features)).any()


@pytest.mark.parametrize(
    ("sex", "rules", "female"),
    [
        ("{}", PARITY, 0.5),
        ("{ population = { Female = 0.3, male = 0.7 } }", PARITY, 0.3),
        ("{}", f"{PARITY}, {PARITY.replace('sex', 'side')}", 0.5),
    ],
    ids=["equal", "population", "two attributes"],
)
def test_a_scarce_group_is_weighted_up_to_its_due_share(tmp_path, sex, rules, female):
    table = simulation.loans(rows=1_500, representation=1).assign(side=np.resize(["a", "b"], 1_500))
    problem = searching(tmp_path, table, sensitive=f"sex = {sex}, side = {{}}", rules=rules).problem
    is_female = (problem.rows.groups["sex"] == "female").to_numpy()
    assert is_female.mean() < 0.15
    assert np.average(is_female, weights=group_factors(problem, problem.sample, 1)) == pytest.approx(
        female, abs=1e-3
    )


def two_slopes(rows, share):
    random = np.random.default_rng(0)
    side, x = np.where(np.arange(rows) < share * rows, "few", "many"), random.normal(size=(rows, 1))
    return x, np.where(side == "few", -1, 1) * x[:, 0] + random.normal(size=rows) / 10, side


@pytest.mark.parametrize(("share", "weight"), [(0.2, 4), (0.02, 10)])
def test_balancing_is_weighted_least_squares_with_a_cap(share, weight):
    x, y, side = two_slopes(1_500, share)
    model = BalanceGroups(strength=1, regression=True, estimator=LinearRegression())
    expected = LinearRegression().fit(x, y, np.where(side == "few", weight, 1)).predict(x)
    assert model.fit(x, y, sensitive_features=side).predict(x) == pytest.approx(expected, abs=1e-4)


def test_each_large_group_gets_its_own_fit_and_all_others_the_pooled_one():
    x, y, side = two_slopes(1_000, 0.3)
    side[-50:] = "tiny"
    model = GroupModels(strength=1, regression=True, estimator=LinearRegression())
    model = GroupModels.from_files(model.fit(x, y, sensitive_features=side).to_files())
    for name in ("few", "many", "tiny", "new"):
        rows = side == name if name in ("few", "many") else slice(None)
        expected = LinearRegression().fit(x[rows], y[rows]).predict(x)
        assert model.predict(x, sensitive_features=[name] * len(x)) == pytest.approx(expected, abs=1e-4)


def test_group_models_keep_to_monotone(tmp_path):
    table = simulation.loans(rows=2_000, aggregation=1)
    table.loc[table.sex == "female", "income"] *= -1
    model = 'kind = "logistic", monotone = { income = "increasing" }'
    decider = Decider.load(
        searching(tmp_path, table, model=model, mitigation=DECISION).attempt("group_models").files
    )
    richer = decider.made_up + 5_000 * (np.array(decider.schema.names) == "income").astype(np.float32)
    for group in (0, 1):
        groups = np.full(len(richer), group)
        assert (decider.scorer.margin(richer, groups) >= decider.scorer.margin(decider.made_up, groups)).all()


def offsetting(rows=1_500):
    """Two features favour opposite groups, and cancel. Evening out one of them uncovers the other."""
    random = np.random.default_rng(0)
    side, district = random.random((2, rows)) < 0.5
    district = np.where(random.random(rows) < 0.9, side, district)
    merit = random.normal(size=rows) + 1.35 * side
    labels = random.logistic(size=rows) < 2 * merit - 3 * district
    return pd.DataFrame({"merit": merit, "district": np.where(district, "north", "south")}), labels, side


def test_latent_groups_warns_where_it_widens_the_gap_and_only_there(monkeypatch):
    shorten_training(monkeypatch, steps=140, trees=30)
    features, labels, side = offsetting()
    method = LatentGroups(related=("district",), strength=2)
    with pytest.warns(UserWarning, match="widens the gap") as caught:
        method.fit(features, labels, sensitive_features=side)
    assert f"to {gap(method.predict(features), side):.3f}" in str(caught[0].message)

    labels = labels & (features["district"] == "north")
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        method.fit(features, labels, sensitive_features=side)


def test_with_no_groups_the_caution_is_given(monkeypatch):
    shorten_training(monkeypatch, steps=35, trees=5)
    with pytest.warns(UserWarning, match="can widen the gap"):
        ARL().fit(*offsetting(300)[:2])


@pytest.mark.parametrize(
    ("sensitive", "code"), [("sex = {}", "widens_gap"), ('sex = { related = ["district"] }', "may_widen_gap")]
)
def test_a_run_records_the_warning(tmp_path, monkeypatch, sensitive, code):
    shorten_training(monkeypatch, steps=140)
    features, labels, side = offsetting(5_000)
    table = features.assign(y=labels.astype(int), **{"sex": side} if sensitive == "sex = {}" else {})
    options = 'options = { latent_groups = { related = ["district"], strength = 2 } }'
    search = searching(
        tmp_path, table, data='label = "y", favourable = [1]', sensitive=sensitive, mitigation=options
    )
    assert search.attempt("latent_groups").record["candidates"][0]["settings"]["warning"]["code"] == code
