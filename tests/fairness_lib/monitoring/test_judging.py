from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fairness_lib.audit.rows import AuditRows
from fairness_lib.data.columns import rows_of
from fairness_lib.data.simulation import loans
from fairness_lib.data.tables.headers import Request
from fairness_lib.data.tables.reading import table_from_frame
from fairness_lib.models.training.linear import Linear
from fairness_lib.monitoring.alarms import judge_window
from fairness_lib.monitoring.changes import difference_bounds, figure_of, proportion
from fairness_lib.policy.schema import Policy
from fairness_lib.statements import statement
from support.audits import audit_rows
from support.published import publish


def decided(live, frame):
    table = table_from_frame(frame, live.policy.data, Request(others=True, skip=("applicant",)))
    outcomes = live.decider.decide(table)["favourable"].to_numpy()
    return rows_of(table, live.policy, outcomes, (frame["repaid"] == "yes").to_numpy(float), None)


@pytest.mark.parametrize(("seed", "learner"), [(10, None), (11, None), (12, Linear())])
def test_trained_models_alarm_on_shifted_windows_and_rarely_on_unchanged_ones(tmp_path, seed, learner):
    live = publish(tmp_path, loans(rows=10_000, seed=seed), learner=learner)
    frame = loans(rows=60_000, seed=seed + 100)
    moved = frame.assign(credit_score=frame["credit_score"] - 50 * (frame["sex"] == "female"))
    random = np.random.default_rng(seed)

    def alarms(rows, sizes):
        windows = (rows.take(random.integers(len(rows), size=size)) for size in sizes)
        return [
            judge_window(each, live.policy, live.audit, live.policy.record(), 0.01)["alarm"]
            for each in windows
        ]

    assert np.mean(alarms(decided(live, frame), [200, 1000, 5000] * 25)) <= 0.05
    assert all(alarms(decided(live, moved), [2000] * 5))


def policy_with(gate=None, **rule):
    rule = {"metric": "demographic_parity", "by": "sex", "max_gap": 0.1} | rule
    given = {"name": "m", "data": {"source": "x"}, "sensitive": {"sex": {}}, "rule": rule, "gate": gate or {}}
    return Policy.model_validate(given)


def drawn(random, people, rates=(0.5, 0.5), copies=1):
    group = random.integers(2, size=people)
    chosen = random.random(people) < np.take(rates, group)
    person = np.repeat(np.arange(people), copies)
    groups = pd.DataFrame({"sex": pd.Categorical.from_codes(group[person], ["f", "m"])})
    return AuditRows(chosen[person], groups, clusters=person if copies > 1 else None)


def judged(policy, before, now):
    return judge_window(
        now, policy, audit_rows(before, policy.rule, policy.gate.standard()), policy.record(), 0.01
    )


@pytest.mark.parametrize(
    ("policy", "before", "now"),
    [
        (policy_with(), {"people": 150}, {"people": 20_000}),
        (policy_with(), {"people": 200, "copies": 10}, {"people": 200, "copies": 10}),
        (policy_with(), {"people": 200, "copies": 10}, {"people": 5000}),
        (policy_with({"confidence": "none"}), {"people": 2000}, {"people": 100}),
        (policy_with(min_rate=0.49), {"people": 2000}, {"people": 100}),
        (policy_with(), {"people": 2000, "rates": (0.3, 0.6)}, {"people": 2000, "rates": (0.3, 0.6)}),
    ],
    ids=["small audit", "shared ids", "shared ids before", "observed values", "floor", "waived failure"],
)
def test_noise_alone_rarely_alarms(policy, before, now):
    random = np.random.default_rng(0)
    assert sum(judged(policy, drawn(random, **before), drawn(random, **now))["alarm"] for _ in range(40)) <= 2


def test_a_proved_change_under_min_change_is_no_alarm():
    random = np.random.default_rng(0)
    document = judged(policy_with(), drawn(random, 400_000), drawn(random, 400_000, (0.488, 0.5)))
    (change,) = [each for each in document["changes"] if each["high"] < 0]
    assert (change["kind"], change["group"], document["alarm"]) == ("selection_rate", ["f"], False)


@pytest.mark.parametrize(
    ("policy", "before", "now"),
    [(policy_with(), (0.3, 0.6), (0.15, 0.6)), (policy_with(min_rate=0.4), (0.45, 0.45), (0.3, 0.3))],
    ids=["worse than waived", "under the floor"],
)
def test_a_proved_breach_is_a_rule_alarm(policy, before, now):
    random = np.random.default_rng(0)
    alarms = judged(policy, drawn(random, 4000, before), drawn(random, 4000, now))["alarms"]
    assert ("rule", ["f"]) in [(alarm["kind"], alarm["group"]) for alarm in alarms]


def test_groups_defined_anew_are_not_compared():
    random, policy = np.random.default_rng(0), policy_with()
    record = policy.record()
    record["sensitive"]["sex"]["cut_at"] = [1]
    published = audit_rows(drawn(random, 2000, (0.2, 0.2)), policy.rule, policy.gate.standard())
    document = judge_window(drawn(random, 2000), policy, published, record, 0.01)
    assert (document["changes"], document["alarm"]) == ([], False)
    assert document["notes"][-1] == statement("grouped_otherwise", attribute="sex")


def test_bounds_match_newcombe():
    """56/70 against 48/80, by method 11 of Newcombe 1998."""
    bounds = difference_bounds(proportion(48 / 80, 80), proportion(56 / 70, 70), 1.959964)
    assert bounds == pytest.approx((0.0428, 0.3422), abs=1e-4)


def test_an_audit_gives_back_the_precision_of_its_counts():
    rows, policy = drawn(np.random.default_rng(0), 500), policy_with({"confidence": 0.9})
    audit = audit_rows(replace(rows, labels=rows.outcomes[::-1]), policy.rule, policy.gate.standard())
    entry = audit["groups"][0]
    counted = proportion(entry["tpr"], entry["tp"] + entry["fn"])
    assert figure_of(audit, entry, "tpr").reach(3) == pytest.approx(counted.reach(3), rel=1e-5)


@pytest.mark.parametrize(("rates", "alarmed"), [((0.3, 0.6), [["f"]]), ((0.9, 0.6), [])])
def test_a_one_sided_rule_alarms_only_for_a_group_that_does_worse(rates, alarmed):
    random, policy = np.random.default_rng(0), policy_with(reference="m", one_sided=True)
    found = judged(policy, drawn(random, 2000, (0.6, 0.6)), drawn(random, 2000, rates))
    assert [alarm["group"] for alarm in found["alarms"] if alarm["kind"] == "rule"] == alarmed
