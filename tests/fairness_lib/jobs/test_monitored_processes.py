"""Monitoring judges levels, stages, pools, pairs and counts as an audit does, in one window or several."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fairness_lib import Rule, audit_decisions
from fairness_lib.errors import InputError
from fairness_lib.models.training.linear import Linear
from fairness_lib.policy.loading import load_policy
from support.published import LOANS, publish
from support.streams import Stream

RULE = Rule("demographic_parity", by="sex", max_gap=0.1)


def logging(tmp_path, keys, **policy):
    return Stream(tmp_path, training_rows=2000, more=f"[monitor]\ndecisions = {{ {keys} }}\n", **policy)


def new_rows(stream, count, gap=0.0):
    return stream.rows(count, gap).drop(columns="repaid")


def gap(rows, chosen):
    rates = chosen.groupby(rows["sex"]).mean()
    return abs(rates["male"] - rates["female"])


def alarms(window):
    return {alarm["kind"]: str(alarm["detail"]) for alarm in window["alarms"]}


def with_levels(stream, count, unfair):
    """The model's choices are approved. Of the rest, only men are referred."""
    rows = new_rows(stream, count)
    referred = (rows["sex"] == "male") & (stream.random.random(count) < unfair)
    return rows.assign(final=np.select([rows["guarantor"] == 1, referred], ["approve", "refer"], "decline"))


def with_stages(stream, count, unfair):
    """The model screens. Of those who pass, only women are then refused."""
    rows = new_rows(stream, count)
    refused = (rows["sex"] == "female") & (stream.random.random(count) < unfair)
    offer = pd.Series(np.where(refused | (stream.random.random(count) < 0.2), "no", "yes"))
    return rows.assign(screen=np.where(rows["guarantor"], "yes", "no"), offer=offer[rows["guarantor"] == 1])


@pytest.mark.parametrize(
    ("keys", "draw", "step", "expected"),
    [
        (
            'column = "final", levels = ["decline", "refer", "approve"]',
            with_levels,
            "refer or better",
            lambda rows: gap(rows, rows["final"] != "decline"),
        ),
        (
            'stages = ["screen", "offer"], favourable = ["yes"]',
            with_stages,
            "offer",
            lambda rows: gap(rows, rows["offer"].dropna() == "yes"),
        ),
    ],
    ids=["levels", "stages"],
)
def test_a_gap_at_a_step_that_is_not_the_models_alarms(tmp_path, keys, draw, step, expected):
    stream = logging(tmp_path, keys)
    assert not stream.judge(draw(stream, 300, 0))["alarm"]
    small = [stream.judge(draw(stream, 100, 0.8)) for _ in range(7)]
    assert not small[0]["alarm"]
    assert "windows (" in alarms(small[-1])["rule"]
    assert f"“{step}”" in alarms(small[-1])["rule"]
    window = stream.judge(rows := draw(stream, 3000, 0.6))
    assert window["audit"]["rules"][0]["observed"] == pytest.approx(expected(rows))
    assert list(alarms(window)) == ["rule"]
    assert f"“{step}”" in alarms(window)["rule"]


def test_a_log_without_the_step_neither_joins_its_pool_nor_ends_its_alarm(tmp_path):
    stream = logging(tmp_path, keys := 'stages = ["screen", "offer"], favourable = ["yes"]')
    assert stream.judge(with_stages(stream, 1500, 0.6))["alarm"]
    path = stream.live.path
    path.write_text(path.read_text().replace(keys, 'column = "screen", favourable = ["yes"]'))
    stream.live = replace(stream.live, policy=load_policy(path))
    window = stream.judge(with_stages(stream, 5000, 0.6))
    assert (window["verdict"], window["pooled"]["rows"], len(window["standing"])) == ("pass", 5000, 1)


def test_the_top_of_each_pool_is_compared_within_pools(tmp_path):
    stream = logging(tmp_path, 'column = "points", pool = "job", top = 3')
    windows = []
    for week in range(2):
        rows = new_rows(stream, 600)
        points = stream.random.normal(size=600) + (rows["sex"] == "male")
        windows.append(rows.assign(points=points, job=[f"{week}-{each // 10}" for each in range(600)]))
        window = stream.judge(windows[-1])

    def expected(rows):
        chosen = rows.groupby("job")["points"].rank(ascending=False) <= 3
        audit = audit_decisions(chosen, rows[["sex"]], rules=[RULE], pools=rows["job"])
        assert audit.rules["observed"].iloc[0] != pytest.approx(gap(rows, chosen))
        return pytest.approx(audit.rules["observed"].iloc[0])

    assert window["audit"]["rules"][0]["observed"] == expected(windows[1])
    assert window["pooled"]["observed"] == [expected(pd.concat(windows, ignore_index=True))]
    assert "rule" in alarms(window)


def test_cases_shown_under_each_group_are_compared_in_pairs(tmp_path):
    stream = logging(tmp_path / "unused", 'column = "final", favourable = [1]')

    def shown(count, flipped=0.0):
        rows = stream.rows(count, 0).rename(columns={"applicant": "case"})
        rows = pd.concat([rows.assign(sex="female"), rows.assign(sex="male")], ignore_index=True)
        turned = (rows["sex"] == "female") & (stream.random.random(2 * count) < flipped)
        return rows.assign(final=rows["guarantor"] * ~turned, applicant=rows["case"] + rows["sex"])

    more = '[monitor]\ndecisions = { column = "final", favourable = [1] }'
    trained = shown(1500).drop(columns="final")
    stream.live = publish(tmp_path, trained, data=LOANS + 'pair = "case"', more=more, learner=Linear())
    # Unpaired, 60 people in each group prove no gap of 0.1.
    assert stream.judge(shown(60))["verdict"] == "pass"
    windows = [stream.judge(shown(40, 0.6)) for _ in range(5)]
    assert "windows (" in alarms(windows[-1])["rule"]


def test_a_table_of_counts_is_judged_as_its_people(tmp_path):
    stream = logging(tmp_path, 'column = "final", favourable = [1]')
    path = stream.live.path
    path.write_text(path.read_text().replace('row_id = "applicant"', 'count = "people"'))
    stream.live = replace(stream.live, policy=load_policy(path))
    cells = pd.DataFrame({"sex": ["female", "female", "male", "male"], "guarantor": [1, 0, 1, 0]})
    cells = cells.assign(income=50_000, age=40, final=cells["guarantor"])
    window = stream.judge(cells.assign(people=[1000, 1000, 1000, 1000]))
    assert (window["rows"], window["verdict"], window["edited"]) == (4000, "pass", None)
    windows = [stream.judge(cells.assign(people=[20, 30 + week, 35, 15])) for week in range(7)]
    assert windows[0]["audit"]["rules"][0]["observed"] == pytest.approx(0.3)
    assert windows[-1]["pooled"]["rows"] == 4721
    assert (windows[0]["alarm"], "windows (" in alarms(windows[-1])["rule"]) == (False, True)
    with pytest.raises(InputError, match="whole numbers"):
        stream.judge(cells.assign(people=1.5))
