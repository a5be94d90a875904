"""Rules that are `within` or `given` another column."""

import itertools

import numpy as np
import pandas as pd
import pytest

from fairness_lib import Rule, audit_decisions
from support.audits import selections

GIVEN, WITHIN = {"given": ["job"]}, {"within": ["job"]}
EVEN = dict.fromkeys(("ax", "bx", "ay", "by"), (1250, 2500))


def jobs(**cells):
    """Names are a group's letter and a job's; the job u is not recorded."""
    decisions, names = selections(**cells)
    return decisions, pd.DataFrame({"g": names.g.str[0], "job": names.g.str[1].replace("u", None)})


def judged(data, **keys):
    rule = Rule("demographic_parity", by=["g"], **({} if "min_ratio" in keys else {"max_gap": 0.1}), **keys)
    return audit_decisions(*data, rules=[rule]).to_dict()["rules"][0]


def test_within_finds_gaps_that_cancel_overall():
    data = jobs(ax=(700, 1000), bx=(400, 1000), ay=(400, 1000), by=(700, 1000))
    assert judged(data)["verdict"] == "pass"
    rule = judged(data, **WITHIN)
    assert rule["verdict"] == "fail"
    assert [(part["stratum"], part["affected"]) for part in rule["strata"]] == [
        (["x"], ["b"]),
        (["y"], ["a"]),
    ]


def test_within_cannot_pass_a_job_with_one_group():
    assert judged(jobs(ax=(500, 1000), bx=(500, 1000), ay=(500, 1000)), **WITHIN)["verdict"] == "inconclusive"


def test_within_judges_a_large_group_in_a_job_where_it_is_rare():
    rule = judged(jobs(**EVEN, cx=(1250, 2500), cy=(10, 30)), **WITHIN)
    assert (rule["verdict"], rule["affected"], rule["unjudged"]) == ("inconclusive", ["c"], [])


def test_within_names_the_unjudged_of_every_job():
    rule = judged(jobs(**EVEN | {"ax": (1300, 2500)}, cy=(5, 10)), **WITHIN)
    assert rule["reason"].startswith("In x:")
    assert rule["reason"].endswith("Too small to judge elsewhere: c in y.")


@pytest.mark.parametrize("keys", [GIVEN, WITHIN])
@pytest.mark.parametrize(("rows", "verdict"), [(1600, "pass"), (1800, "inconclusive")])
def test_a_stratum_may_be_unknown_for_a_quarter_of_rows(keys, rows, verdict):
    rule = judged(jobs(**EVEN, au=(rows // 2, rows), bu=(rows // 2, rows)), **keys)
    assert (rule["verdict"], "job is unknown for 26%" in rule["reason"]) == (verdict, verdict != "pass")


def test_given_compares_groups_at_the_same_mix_of_the_factor():
    data = jobs(ax=(3200, 4000), bx=(780, 1000), ay=(200, 1000), by=(320, 2000))
    assert judged(data)["verdict"] == "fail"
    rule = judged(data, **GIVEN)
    assert (rule["verdict"], rule["observed"]) == ("pass", pytest.approx(5 / 8 * 0.02 + 3 / 8 * 0.04))
    assert "At the same mix of job, the selection rate is 54.8% for b and 57.5% for a" in rule["reason"]


def test_given_cannot_pass_by_leaving_out_most_of_a_small_group():
    rule = judged(jobs(ax=(10_000, 20_000), bx=(500, 1000), by=(0, 2000)), **GIVEN)
    assert rule["verdict"] == "inconclusive"
    assert "67% of one group" in rule["reason"]


def test_a_third_group_cannot_hide_a_stratum_from_the_two_that_share_it():
    cells = {"ax": (2150, 4300), "bx": (2150, 4300), "ay": (700, 700), "by": (0, 700)}
    rule = judged(jobs(**cells, cx=(250, 500)), **GIVEN)
    assert (rule["verdict"], rule["observed"]) == ("fail", pytest.approx(1400 / 10_500))


@pytest.mark.parametrize(
    "more",
    [
        {"cx": (0, 150)},
        {"cx": (0, 149), "cy": (1, 1)},
        {"cx": (0, 75), "cy": (0, 75), "az": (1, 1), "bz": (1, 1)},
    ],
)
def test_a_small_group_can_fail_a_rule_from_the_strata_that_it_reaches(more):
    rule = judged(jobs(**EVEN, **more), **GIVEN)
    assert (rule["verdict"], rule["affected"], rule["unjudged"]) == ("fail", ["c"], [["c"]])


@pytest.mark.parametrize("seed", range(5))
def test_given_agrees_with_a_loop_over_pairs(seed):
    random = np.random.default_rng(seed)
    sizes = random.integers(200, 900, (3, 4)) * ~np.eye(3, 4, dtype=bool)
    hits = random.binomial(sizes, random.uniform(0.2, 0.8, (3, 4)))
    places = itertools.product(enumerate("abc"), enumerate("wxyz"))
    data = jobs(**{g + job: (hits[i, j], sizes[i, j]) for (i, g), (j, job) in places})
    gaps, ratios = [], []
    for pair in itertools.combinations(range(3), 2):
        shared = sizes[list(pair)].all(0)
        rates = [np.average(hits[i, shared] / sizes[i, shared], weights=sizes.sum(0)[shared]) for i in pair]
        gaps.append(np.ptp(rates))
        ratios.append(min(rates) / max(rates))
    assert judged(data, **GIVEN)["observed"] == pytest.approx(max(gaps))
    assert judged(data, **GIVEN, min_ratio=0.8)["observed"] == pytest.approx(min(ratios))


def test_min_rate_is_a_floor_on_the_rate_that_a_group_really_has():
    data = jobs(ax=(3600, 4000), ay=(100, 1000), bx=(900, 1000), by=(400, 4000))
    rule = judged(data, **GIVEN, min_rate=0.4)
    assert (rule["verdict"], rule["under_min_rate"]) == ("fail", [["b"]])
    assert [(each["code"], each["facts"]["rate"]) for each in rule["doubts"]] == [("under_floor", 0.26)]
    assert "beyond the limit" not in rule["reason"]
