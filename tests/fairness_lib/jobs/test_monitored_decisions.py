"""Monitoring judges what was decided, on rows that are new, and watches how well the model does."""

from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest, norm

from fairness_lib.audit.intervals import exact_reach
from fairness_lib.data.identity import exposed_rows, exposure_of, id_keys
from fairness_lib.data.simulation import loans
from fairness_lib.errors import InputError
from fairness_lib.governance.loading import open_model
from fairness_lib.jobs import monitor
from fairness_lib.models.training.linear import Linear
from fairness_lib.policy.loading import load_policy
from fairness_lib.report.views import code_of
from fairness_lib.statements import with_codes
from support.published import LOANS, publish
from support.streams import Stream

LOGGED = '[monitor]\ndecisions = { column = "final", favourable = ["approve"] }\n'
NO_ID = 'label = "repaid"\nfavourable = ["yes"]\n'


def kinds(window, key="alarms"):
    return {(alarm["kind"], *alarm["group"]) for alarm in window[key]}


def notes(window):
    return set(map(code_of, with_codes(window)["notes"]))


def change(window, kind, *group):
    return next(each for each in window["changes"] if (each["kind"], each["group"]) == (kind, list(group)))


def logged(stream, count, refused=0.0):
    """The service refuses this share of the women whom the model selects."""
    rows = stream.rows(count, 0).drop(columns="repaid")
    turned = (rows["sex"] == "female") & (stream.random.random(count) < refused)
    return rows.assign(final=np.where((rows["guarantor"] == 1) & ~turned, "approve", "decline"))


def edit(stream, old, new):
    path = stream.live.path
    path.write_text(path.read_text().replace(old, new))
    stream.live = replace(stream.live, policy=load_policy(path))


def test_the_logged_decisions_are_judged_and_their_overrides_counted(tmp_path):
    stream = Stream(tmp_path, more=LOGGED)
    assert not stream.judge(logged(stream, 2000, refused=0.02))["alarm"]
    rows = logged(stream, 2000, refused=0.6)
    window, rates = stream.judge(rows), (rows["final"] == "approve").groupby(rows["sex"]).mean()
    assert window["audit"]["rules"][0]["observed"] == pytest.approx(rates["male"] - rates["female"])
    assert rates["female"] / rates["male"] == pytest.approx(0.4, abs=0.05)
    assert {("rule", "female"), ("overrides", "female"), ("overrides",)} <= kinds(window)
    turned = ((rows["guarantor"] == 1) & (rows["final"] == "decline")).sum()
    assert [change(window, "overrides", each)["rows"] for each in ("female", "male")] == [turned, 0]
    assert window["decisions"] == {"column": "final", "favourable": ["approve"]}
    assert "logged in &#39;final&#39;" in Path(window["report"]).read_text("utf-8")


def test_small_logs_add_up_and_a_log_replaces_what_the_model_would_have_decided(tmp_path):
    stream = Stream(tmp_path)
    rows = logged(stream, 1500, refused=0.6)
    assert "decided_again" in notes(first := stream.judge(rows.drop(columns="final")))
    assert not first["alarm"]
    edit(stream, "[gate]", LOGGED + "[gate]")
    stream.judge(rows)
    window = stream.judge(logged(stream, 40, refused=1))
    assert {("rule", "female"), ("overrides", "female")} <= kinds(window)
    assert window["pooled"]["rows"] == 1540


def test_the_columns_of_predict_are_judged_and_another_versions_are_excused_for_a_time(tmp_path, monkeypatch):
    stream = Stream(tmp_path)

    def served(version, turned):
        rows = stream.rows(600, 0).drop(columns="repaid")
        answers = open_model(stream.live.store, "loans", None).predict(rows).drop(columns="applicant")
        return rows.join(answers.assign(version=version, favourable=answers["favourable"] ^ turned))

    assert change(stream.judge(served(1, 0)), "overrides")["rows"] == 0
    stream.live = publish(tmp_path, stream.rows(3000, 0), learner=Linear())
    window = stream.judge(served(1, 1))
    assert "other_versions" in notes(window)
    assert ("overrides",) not in kinds(window)
    for live_or_unknown in (2, 7):
        assert ("overrides",) in kinds(stream.judge(served(live_or_unknown, 1)))
    later = monitor.now() + timedelta(days=46)
    monkeypatch.setattr(monitor, "now", lambda: later)
    assert change(stream.judge(served(1, 1)), "overrides")["rows"] == 600


def test_blanks_and_knock_outs_are_left_out_and_blanks_hide_no_refusals(tmp_path):
    stream = Stream(tmp_path, data=LOANS + "exclude = { age = [20] }", more=LOGGED)
    rows = logged(stream, 3000)
    rows.loc[rows["age"] == 20, "final"] = "decline"
    rows.loc[::10, "final"] = None
    window = stream.judge(rows)
    assert (window["rows"], window["alarm"]) == ((rows["final"].notna() & (rows["age"] != 20)).sum(), False)
    assert (change(window, "overrides")["rows"], "undecided_rows" in notes(window)) == (0, True)
    rows = logged(stream, 3000, refused=0.6)
    rows.loc[(rows["sex"] == "female") & (rows["final"] == "decline") & (rows.index % 4 > 0), "final"] = None
    assert ("group_mix", "female") in kinds(stream.judge(rows))


def test_a_log_that_cannot_be_read_is_refused(tmp_path):
    stream = Stream(tmp_path, more=LOGGED)
    rows = logged(stream, 300)
    for bad, message in (
        (rows.drop(columns="final"), "final"),
        (rows.assign(final=None), "no row has a decision"),
        (rows.replace("approve", "approved"), "never occurs"),
    ):
        with pytest.raises(InputError, match=message):
            stream.judge(bad)
    assert stream.judge(rows.assign(final="decline"))["alarm"]
    with pytest.raises(InputError, match="needs favourable"):
        edit(stream, ', favourable = ["approve"]', "")


def test_no_edit_turns_an_alarm_off_in_silence(tmp_path):
    stream = Stream(tmp_path, more=LOGGED)
    raised = kinds(stream.judge(rows := logged(stream, 1500, refused=0.6)))
    edit(stream, LOGGED, "[monitor]\nmin_change = 0.9\n")
    assert kinds(stream.judge(rows)) == raised
    window = stream.judge(logged(stream, 1500, refused=0.6))
    assert ("rule", "female") in kinds(window)
    assert "alarms_loosened" in notes(window)
    edit(stream, "min_change = 0.9", 'decisions = { column = "guarantor", favourable = [1] }')
    again = stream.judge(rows)
    assert "decisions_changed" in notes(again)
    assert kinds(again) | kinds(again, "standing") >= raised


def test_only_a_later_log_ends_an_alarm_on_a_log(tmp_path):
    stream = Stream(tmp_path, more=LOGGED)
    raised = kinds(stream.judge(logged(stream, 1500, refused=0.6)))
    edit(stream, LOGGED, "")
    assert kinds(stream.judge(stream.rows(6000, 0)), "standing") | {("rule", "female")} == raised
    edit(stream, "[gate]", LOGGED + "[gate]")
    assert {("overrides",), ("overrides", "female")} <= kinds(stream.judge(logged(stream, 6000)), "ended")


@pytest.mark.parametrize("data", [LOANS, NO_ID], ids=["ids", "no ids"])
def test_rows_that_trained_or_tested_the_model_are_left_out(tmp_path, data):
    stream = Stream(tmp_path, data=data, training_rows=10_000)
    old = pd.read_csv(tmp_path / "train.csv")
    window = stream.judge(pd.concat([old, stream.rows(1500, 0.25)[old.columns]]))
    assert (window["rows"], window["pooled"]["rows"], window["alarm"]) == (1500, 1500, True)
    assert "rows_met_before" in notes(window)
    with pytest.raises(InputError, match="every row trained or tested"):
        stream.judge(old.sample(500, random_state=0))
    renumbered = stream.rows(1500, 0).assign(applicant=[f"A{each}" for each in range(1500)])
    assert stream.judge(renumbered[old.columns])["rows"] == 1500


@pytest.mark.parametrize("values", [2, 6, 30, 100, 10_000])
@pytest.mark.parametrize("numbered", [False, True])
def test_strangers_who_look_alike_stay_however_coarse_the_features(tmp_path, values, numbered):
    def draw(count, seed):
        frame = loans(rows=count, seed=seed)[["sex", "repaid"]].assign(applicant=np.arange(count).astype(str))
        return frame.join(
            pd.DataFrame(np.random.default_rng(seed).integers(values, size=(count, 2)), None, [*"ab"])
        )

    old = draw(3000, 0)
    rows, data = (old, LOANS) if numbered else (old.drop(columns="applicant"), NO_ID)
    exposure = exposure_of(publish(tmp_path, rows, data=data, learner=Linear()).dataset)

    def met(frame):
        return exposed_rows(
            exposure, frame[[*"ab"]].to_numpy(float), id_keys(frame["applicant"]) if numbered else None
        )

    for count in (3, 400, 20_000):
        assert not met(draw(count, count)).any()
    grown = met(pd.concat([old, draw(4000, 1)[3000:]]))
    assert grown[:3000].all()
    # A run of two or three strangers may recur by chance.
    assert grown[3000:].sum() <= 3


def test_a_note_says_when_the_training_rows_are_no_longer_known(tmp_path):
    stream = Stream(tmp_path)
    run = monitor.model_of(stream.live.store, "loans").current_run
    assert "training_rows_unknown" not in notes(stream.judge(stream.rows(50, 0)))
    (tmp_path / stream.live.store.path(run.artifacts["exposure"])).unlink()
    assert "training_rows_unknown" in notes(stream.judge(stream.rows(50, 0)))


def test_a_bad_rate_that_goes_from_7_to_35_percent_with_no_ranking_alarms(tmp_path):
    stream = Stream(tmp_path / "unused", training_rows=600)

    def rows(count, bad_with, bad_without):
        drawn = stream.rows(count, 0)
        bad = stream.random.random(count) < np.where(drawn["guarantor"], bad_with, bad_without)
        return drawn.assign(repaid=np.where(bad, "no", "yes"))

    stream.live = publish(tmp_path, rows(8000, 0.07, 0.8), learner=Linear())
    window = stream.judge(rows(1500, 0.35, 0.34))
    bad, area = change(window, "bad_rate"), change(window, "auc")
    assert [bad["before"], bad["now"], area["now"]] == pytest.approx([0.07, 0.35, 0.49], abs=0.03)
    assert (bad["alarm"], area["alarm"], window["verdict"]) == (True, True, "pass")


@pytest.mark.parametrize("only_selected", [False, True])
def test_a_model_that_stops_working_alarms_and_one_that_works_does_not(tmp_path, only_selected):
    stream = Stream(tmp_path)
    stream.live = publish(tmp_path, loans(rows=20_000), learner=Linear())
    model = open_model(stream.live.store, "loans", None)

    def window(seed, broken):
        rows = (
            loans(rows=4000, seed=seed)
            .query("years_employed >= 1")
            .assign(applicant=lambda each: f"{seed}-" + each["applicant"].astype(str))
        )
        selected = model.predict(rows)["favourable"] == 1
        if broken:
            rows["repaid"] = np.where(stream.random.random(len(rows)) < 0.7, "no", "yes")
        found = stream.judge(rows.assign(repaid=rows["repaid"].where(selected | (not only_selected))))
        assert change(found, "bad_rate")["now"] == pytest.approx((rows["repaid"][selected] == "no").mean())
        return found

    assert not window(1, broken=False)["alarm"]
    found = window(2, broken=True)
    assert {("auc",), ("bad_rate",), ("observed_to_expected",)} <= kinds(found)
    assert change(found, "auc")["before"] == model.audit["auc_among_selected" if only_selected else "auc"]
    later = [window(seed, broken=False) for seed in (3, 4)]
    assert {("bad_rate",), ("observed_to_expected",)} <= set().union(
        *(kinds(each, "ended") for each in later)
    )


def test_a_numeric_model_alarms_when_its_error_grows_or_its_log_differs(tmp_path):
    stream = Stream(tmp_path / "unused", training_rows=600)

    def rows(count, noise):
        drawn = stream.rows(count, 0).drop(columns="repaid")
        return drawn.assign(limit=drawn["income"] / 1000 + stream.random.normal(0, noise, count))

    data = 'label = "limit"\nbetter = "higher"\nrow_id = "applicant"'
    stream.live = publish(
        tmp_path, rows(6000, 3), data=data, metric="mean_prediction", max_gap=5, learner=Linear()
    )
    calm = rows(2000, 3)
    predicted = open_model(stream.live.store, "loans", None).predict(calm)["prediction"]
    assert not stream.judge(calm.assign(prediction=predicted.round(1)))["alarm"]
    assert kinds(stream.judge(rows(2000, 6))) == {("rmse", "female"), ("rmse", "male")}
    assert ("overrides",) in kinds(stream.judge(rows(500, 3).assign(prediction=50)))


@pytest.mark.parametrize(("hits", "trials"), [(0, 5), (3, 20), (20, 20)])
def test_exact_bounds_match_scipy(hits, trials):
    down, up = exact_reach(hits / trials, trials, norm.ppf(0.995))
    expected = binomtest(hits, trials).proportion_ci(0.99)
    assert (hits / trials - down, hits / trials + up) == pytest.approx(expected, abs=1e-9)
