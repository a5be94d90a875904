"""Situations in which a rule's own figure looks fine, and a pass would be wrong."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from fairness_lib import InputError, Rule, audit_decisions, audit_predictions
from fairness_lib.audit.rows import joined_units
from fairness_lib.report.sections.audit_summary import pass_except, who_is_affected
from support.audits import parity, selections

PARITY = Rule("demographic_parity", by=["g"], max_gap=0.1)


def first(audit):
    return audit.to_dict()["rules"][0]


def lettered(columns, **cells):
    """Each letter of a cell's name is the value of one column; u is not recorded."""
    decisions, names = selections(**cells)
    return decisions, pd.DataFrame({c: names.g.str[i].replace("u", None) for i, c in enumerate(columns)})


def test_a_person_in_two_clusters_joins_them():
    units = joined_units(np.array([1, 1, 2, 3, 3, 4]), np.array([7, 8, 8, 9, 9, 5]))
    assert units.tolist() == [0, 0, 0, 1, 1, 2]
    assert joined_units(np.arange(3), None) is None


@pytest.mark.parametrize("key", ["ids", "clusters"])
def test_one_winner_to_a_job_has_the_bound_of_one_proportion(key):
    wins = np.arange(2000) < 1060
    groups, jobs = pd.DataFrame({"g": np.repeat(["a", "b"], 2000)}), np.tile(np.arange(2000), 2)
    rule = first(audit_decisions(np.r_[wins, ~wins], groups, rules=[PARITY], **{key: jobs}))
    exact = 2 * stats.beta.ppf(0.95, 1061, 940) - 1
    assert exact <= rule["high"] < exact + 0.003


def test_branches_that_differ_for_everyone_alike_do_not_hide_a_fair_model():
    random, branch = np.random.default_rng(0), np.repeat(np.arange(8), 1000)
    decisions, groups = random.random(8000) < 0.15 + branch / 10, pd.DataFrame({"g": np.arange(8000) % 2})
    plain, clustered = (
        first(audit_decisions(decisions, groups, rules=[PARITY], clusters=c)) for c in (None, branch)
    )
    assert clustered["verdict"] == "pass"
    assert clustered["high"] >= plain["high"]


def test_few_branches_give_no_narrower_a_bound_than_students_on_their_gaps():
    gaps = np.array([-0.1, 0, 0.02, 0.05, 0.08, 0.1, 0.15, 0.2])
    rates = np.c_[0.5 + gaps / 2, 0.5 - gaps / 2].ravel()
    decisions = (np.arange(1000) < np.rint(1000 * rates)[:, None]).ravel()
    groups, branch = pd.DataFrame({"g": np.arange(16_000) // 1000 % 2}), np.arange(16_000) // 2000
    rule = first(audit_decisions(decisions, groups, rules=[PARITY], clusters=branch))
    bound = stats.ttest_1samp(gaps, 0, alternative="less").confidence_interval().high
    assert bound <= rule["high"] < bound + 0.02


@pytest.mark.parametrize("selected", [245, 250, 259, 260, 280])
def test_a_floor_needs_its_lower_bound(selected):
    rule = parity({"a": (selected, 350), "b": (4000, 5000)}, max_gap=0.3, min_rate=0.7)["rules"][0]
    proved = stats.binomtest(selected, 350, 0.7, alternative="greater").pvalue < 0.05
    assert rule["verdict"] == ("pass" if proved else "inconclusive")
    assert ("to prove that it is at least 70.0%" in rule["reason"]) == (not proved)
    assert bool(rule["more_rows"]) == (245 < selected < 260)


@pytest.mark.parametrize(
    "keys", [{}, {"within": ["s"]}, {"given": ["s"]}, {"reference": ("m", "x")}, {"reference": "x"}]
)
@pytest.mark.parametrize(("selected", "verdict"), [(1200, "pass"), (360, "fail")])
def test_each_attribute_is_judged_alone_on_all_for_whom_it_is_known(keys, selected, verdict):
    cells = dict.fromkeys(("fxj", "fyj", "mxj", "myj"), (1900, 3800))
    data = lettered(["sex", "race", "s"], **cells, fuj=(selected, 2400), muj=(2400 - selected, 2400))
    audit = audit_decisions(
        *data, rules=[Rule("demographic_parity", by=["sex", "race"], max_gap=0.1, **keys)]
    )
    assert audit.verdict == verdict
    if verdict == "fail":
        assert (first(audit)["observed"], first(audit)["affected"]) == (
            pytest.approx(0.168),
            ["f", "any race"],
        )
        assert "f / any race" in who_is_affected(audit.to_dict())[0]


def test_an_attribute_with_one_group_has_nothing_to_prove():
    data = lettered(["sex", "race"], fx=(2000, 4000), fy=(2000, 4000))
    assert (
        audit_decisions(*data, rules=[Rule("demographic_parity", by=["sex", "race"], max_gap=0.1)]).verdict
        == "pass"
    )


@pytest.mark.parametrize("limit", [{"max_gap": 0.1}, {"min_ratio": 0.8}])
def test_opposite_gaps_in_given_strata_do_not_pass(limit):
    data = lettered("gs", ax=(700, 1000), bx=(300, 1000), ay=(300, 1000), by=(700, 1000))
    audit = audit_decisions(*data, rules=[Rule("demographic_parity", by=["g"], given=["s"], **limit)])
    assert (audit.verdict, first(audit)["more_rows"]) == ("inconclusive", None)
    assert who_is_affected(audit.to_dict())[0].startswith("Where s is y: The selection rate is 30.0% for a")


def test_many_noisy_strata_do_not_hold_back_a_fair_model():
    random, rule = np.random.default_rng(0), Rule("demographic_parity", by=["g"], given=["s"], max_gap=0.1)
    groups = pd.DataFrame({"g": np.arange(3000) % 2, "s": np.arange(3000) // 100})
    verdicts = [audit_decisions(random.random(3000) < 0.5, groups, rules=[rule]).verdict for _ in range(20)]
    assert verdicts == ["pass"] * 20


@pytest.mark.parametrize("limit", [{"max_gap": 0.2}, {"min_ratio": 0.8}])
@pytest.mark.parametrize(("signs", "verdict"), [((1, 1), "pass"), ((1, -1), "inconclusive")])
def test_predictions_too_high_for_one_group_and_too_low_for_another(limit, signs, verdict):
    groups = pd.DataFrame({"g": np.repeat(["a", "b"], 2000)})
    predictions = np.random.default_rng(0).normal(np.repeat(signs, 2000))
    rules = [Rule("error", by=["g"], **limit)]
    rule = first(audit_predictions(predictions, groups, rules=rules, labels=np.zeros(4000), better="higher"))
    assert (rule["verdict"], "too low for b" in rule["reason"]) == (verdict, verdict != "pass")


@pytest.mark.parametrize(
    ("misses", "verdict"),
    [((1, 1, 1, 1), "pass"), ((1, 1, -1, -1), "fail"), ((1, -1, -1, 1), "fail")],
)
def test_scores_too_high_for_one_group_and_too_low_for_another(misses, verdict):
    scores, groups = np.repeat([0.35, 0.65] * 2, 2000), pd.DataFrame({"g": np.repeat(["a", "b"], 4000)})
    labels = np.arange(8000) % 2000 / 2000 < scores - 0.15 * np.repeat(misses, 2000)
    rules = [Rule("calibration", by=["g"], max_gap=0.1)]
    assert audit_decisions(scores > 0.5, groups, rules=rules, labels=labels, scores=scores).verdict == verdict


@pytest.mark.parametrize("within", [[], ["s"]])
@pytest.mark.parametrize(("small", "breach"), [((10, 30), True), ((15, 30), False), ((750, 1500), None)])
def test_a_pass_names_the_small_groups_that_it_does_not_cover(within, small, breach):
    data = lettered("gs", ax=(25_000, 50_000), bx=(25_000, 50_000), cx=(small[0] + 1, small[1]))
    audit = audit_decisions(*data, rules=[PARITY.model_copy(update={"within": tuple(within)})]).to_dict()
    expected = [] if breach is None else [{"by": ["g"], "group": ["c"], "observed_breach": breach}]
    assert (audit["verdict"], audit["rules"][0]["exceptions"]) == ("pass", expected)
    assert pass_except(audit) == (None if breach is None else "Pass, except for c")


@pytest.mark.parametrize("shuffled", ["decisions", "groups", "labels", "a column of groups"])
def test_a_shuffled_argument_is_refused(shuffled):
    decisions, groups = selections(a=(1600, 2000), b=(1600, 2000))
    given = {"decisions": pd.Series(decisions), "groups": groups, "labels": pd.Series(np.ones(4000))}
    rules = [Rule("equal_opportunity", by=["g"], max_gap=0.1)]
    assert audit_decisions(**given, rules=rules).verdict == "pass"
    if shuffled in given:
        given[shuffled] = given[shuffled].sample(frac=1, random_state=0)
    else:
        given["groups"] = {"g": groups["g"].sample(frac=1, random_state=0)}
    with pytest.raises(InputError, match="in another order"):
        audit_decisions(**given, rules=rules)


@pytest.mark.parametrize("index", [np.arange(4000), np.arange(4000) % 2000])
def test_shuffled_predictions_are_refused_even_where_labels_repeat(index):
    groups = pd.DataFrame({"g": np.repeat(["a", "b"], 2000)}, index=index)
    predictions = pd.Series(np.arange(4000.0), index=index).sample(frac=1, random_state=0)
    rules = [Rule("mean_prediction", by=["g"], max_gap=0.2)]
    with pytest.raises(InputError, match="in another order"):
        audit_predictions(predictions, groups, rules=rules, better="higher")


@pytest.mark.parametrize(
    "keys", [{}, {"ids": np.arange(10_000) // 2}, {"weights": np.arange(10_000) % 2 + 1}]
)
@pytest.mark.parametrize(("selected", "doubts"), [(0, ["gap_among_the_unknown"]), (600, [])])
def test_the_refused_who_leave_their_group_blank_do_not_earn_a_pass(selected, doubts, keys):
    data = lettered("g", m=(4200, 7000), f=(1200, 2000), u=(selected, 1000))
    rule = first(audit_decisions(*data, rules=[PARITY], **keys))
    assert rule["observed"] == pytest.approx(0)
    assert [each["code"] for each in rule["doubts"]] == doubts
    assert rule["verdict"] == ("inconclusive" if doubts else "pass")
    for facts in (each["facts"] for each in rule["doubts"]):
        assert (facts["rows"], facts["group"]) == (1000, ["f"])
        assert facts["figures"]["facts"]["observed"] == pytest.approx(0.6 - 1200 / 3000)


def test_a_group_that_is_small_because_its_refused_left_it_blank_earns_no_pass():
    data = lettered("g", m=(3000, 5000), f=(3000, 5000), x=(108, 180), u=(0, 250))
    (doubt,) = first(audit_decisions(*data, rules=[PARITY]))["doubts"]
    assert doubt["facts"]["group"] == ["x"]
    assert doubt["facts"]["figures"]["facts"]["observed"] == pytest.approx(0.6 - 108 / 430)


@pytest.mark.parametrize(("selected", "doubts"), [(0, ["gap_in_the_unknown_stratum"]), (1120, [])])
def test_the_refused_of_one_group_who_have_no_stratum_earn_no_pass(selected, doubts):
    fair = dict.fromkeys(["ma", "mb", "fa", "fb"], (4000, 5000))
    rule = Rule("demographic_parity", by=["g"], given=["s"], max_gap=0.08)
    found = first(audit_decisions(*lettered("gs", **fair, fu=(selected, 1400)), rules=[rule]))["doubts"]
    assert [each["code"] for each in found] == doubts
    for each in found:
        assert each["facts"]["figures"]["facts"]["observed"] == pytest.approx(0.8 - 8000 / 11_400)


def test_the_unknown_join_only_an_intersection_that_they_could_be_in():
    fair = dict.fromkeys(["mb", "mw", "fw"], (3000, 5000))
    data = lettered("gr", **fair, fb=(600, 1000), fu=(0, 400), mu=(240, 400))
    (doubt,) = first(audit_decisions(*data, rules=[PARITY.model_copy(update={"by": ("g", "r")})]))["doubts"]
    assert (doubt["facts"]["rows"], doubt["facts"]["group"]) == (400, ["f", "b"])


def test_low_predictions_among_the_unknown_do_not_earn_a_pass():
    _, groups = lettered("g", m=(0, 7000), f=(0, 2000), u=(0, 1000))
    values = np.random.default_rng(0).normal(size=10_000) - 2 * groups["g"].isna().to_numpy()
    rules = [Rule("mean_prediction", by=["g"], max_gap=0.2)]
    rule = first(audit_predictions(values, groups, rules=rules, better="higher"))
    assert [each["code"] for each in rule["doubts"]] == ["gap_among_the_unknown"]


@pytest.mark.parametrize("common", [False, True])
@pytest.mark.parametrize(("slope", "verdict"), [(1, "pass"), (-1, "fail")])
def test_a_reversed_score_fails_however_rare_or_common_the_outcome(slope, verdict, common):
    random, second = np.random.default_rng(0), np.arange(100_000) % 2 == 1
    risk = random.uniform(0, 0.08, len(second))
    labels, scores = random.random(len(risk)) < risk, np.where(second, 0.04 + slope * (risk - 0.04), risk)
    if common:
        labels, scores = ~labels, 1 - scores
    rules, groups = [Rule("calibration", by=["g"], max_gap=0.01)], pd.DataFrame({"g": second})
    audit = audit_decisions(scores > np.median(scores), groups, rules=rules, labels=labels, scores=scores)
    assert audit.verdict == verdict


@pytest.mark.parametrize(("weight", "limit"), [(1, 0.02), (20, 0.1)])
def test_a_score_that_is_reversed_in_its_thin_tail_fails(weight, limit):
    random, second = np.random.default_rng(0), np.arange(80_000) % 2 == 1
    tail = random.random(len(second)) < 0.09
    scores = np.where(tail, random.uniform(0.1, 0.9, len(tail)), random.uniform(0.005, 0.02, len(tail)))
    labels = random.random(len(tail)) < np.where(tail & second, 1 - scores, scores)
    given = {"labels": labels, "scores": scores, "weights": np.where(tail, weight, 1)}
    rules = [Rule("calibration", by=["g"], max_gap=limit)]
    assert audit_decisions(scores > 0.5, pd.DataFrame({"g": second}), rules=rules, **given).verdict == "fail"


def test_the_refused_of_unknown_group_could_put_a_group_under_its_floor():
    data = lettered("g", m=(4000, 8000), f=(4000, 8000), u=(0, 4000))
    rules = [Rule("demographic_parity", by=["g"], max_gap=0.25, min_rate=0.45)]
    (doubt,) = first(audit_decisions(*data, rules=rules))["doubts"]
    assert doubt["facts"]["figures"]["facts"]["rate"] == pytest.approx(4000 / 12_000)
