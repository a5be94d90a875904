"""What the flow publishes, holds back and refuses, on simulated loans."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fairness_lib import load_model
from fairness_lib.mitigation.runner import Search
from support.lending import AUTO, CUT_OFFS, Project, computed, loans, status_of
from support.reports import make_run

pytestmark = pytest.mark.server
FAIR, BIASED = loans(8000, proxy=0), loans(12_000, historical=1)
NEWCOMERS = loans(8000, seed=1, proxy=0).assign(applicant=lambda rows: "B" + rows["applicant"])
NO_ID = {"row_id": None, "drop": ["applicant"]}


@pytest.fixture
def project(prefect_server, tmp_path):
    return Project(tmp_path)


def test_a_baseline_that_passes_is_not_mitigated_and_waits_for_someone_else(project):
    run = project.run(FAIR)
    assert (run["status"], run["verdict"], run["chosen"], run["looks"]) == (
        "awaiting_approval",
        "pass",
        "baseline",
        0,
    )
    assert computed(run) == ["ingest", "checks", "baseline", "audit", "choose", "re-audit"]
    assert project.live() is None
    assert project.command("approve", run["run"], "--by", "author", "--reason", "Mine.").status == 3
    assert project.approve(run).status == 0
    assert project.live() == 1


def test_the_audited_decisions_are_the_published_ones(project):
    run = project.run(BIASED, mitigation=CUT_OFFS, gate=AUTO)
    assert (run["baseline"]["verdict"], run["status"], run["chosen"]) == ("fail", "published", "threshold")
    assert json.loads(Path(run["bundle"], "audit.json").read_text()) == run["final"]
    tested = BIASED[pd.read_parquet(run["splits"])["side"] == "test"]
    model = load_model("loans", store=project.store)
    decided = model.predict(tested)["favourable"]
    assert decided.groupby(tested["sex"]).sum().to_dict() == {
        g["group"][0]: g["selected"] for g in run["final"]["groups"]
    }
    assert model.predict(tested.iloc[[5]])["favourable"].item() == decided.iloc[5]
    before = {group["group"][0]: group["selected"] for group in run["baseline_test"]["groups"]}
    for change in run["changes"]:
        sex = change["group"][0]
        assert change["gained"] - change["lost"] == decided[tested["sex"] == sex].sum() - before[sex]


def test_the_labels_of_test_rows_change_nothing_in_the_model(project):
    first = project.run(BIASED, mitigation=CUT_OFFS)
    tested = pd.read_parquet(first["splits"])["side"] == "test"
    flipped = BIASED["repaid"].mask(tested, BIASED["repaid"].map({"yes": "no", "no": "yes"}))
    second = project.run(BIASED.assign(repaid=flipped), mitigation=CUT_OFFS, exits=3)
    assert second["candidates"] == first["candidates"]
    for name in ("model.json", "thresholds.json"):
        assert Path(second["bundle"], name).read_bytes() == Path(first["bundle"], name).read_bytes()
    assert (second["status"], status_of(second["guards"], "better_than_chance")) == ("refused", "fail")


def test_when_nothing_passes_the_nearest_is_shown_and_nothing_is_published(project):
    run = project.run(
        BIASED,
        mitigation={"attribute_use": "audit", "methods": ["threshold"]},
        rule={"max_gap": 0.001},
        gate=AUTO | {"waive": "never"},
        exits=3,
    )
    assert (run["status"], run["version"]) == ("refused", None)
    assert run["verdict"] != "pass"
    assert run["chosen"] in [candidate["method"] for candidate in run["candidates"]]
    assert project.approve(run, "--waive").status == 3
    assert project.live() is None


def test_a_model_that_knows_nothing_is_refused_though_its_gap_is_small(project):
    noise = FAIR.assign(repaid=np.random.default_rng(0).permutation(FAIR["repaid"]))
    run = project.run(noise, gate=AUTO | {"waive": "any"}, exits=3)
    assert (run["verdict"], run["status"]) == ("pass", "refused")
    assert status_of(run["guards"], "better_than_chance") == "fail"
    assert project.approve(run, "--waive").status == 3


def test_a_rare_label_gets_a_model_that_flags_people(project):
    kept = (FAIR["repaid"] == "no") | (np.arange(len(FAIR)) % 12 == 0)
    run = project.run(FAIR[kept], rule={"max_gap": 0.2})
    assert run["objective"]["name"] == "balanced_accuracy"
    assert run["final"]["selection_rate"] > 0.1


def test_one_group_stops_the_run_before_training(project):
    run = project.run(FAIR.assign(sex="female"), gate=AUTO, exits=3)
    assert (run["status"], run["final"], run["bundle"]) == ("stopped", None, None)
    assert status_of(run["checks"], "groups") == "fail"
    assert computed(run) == ["ingest", "checks"]


def test_a_pass_after_a_failed_try_on_the_same_rows_needs_a_person(project):
    assert (
        project.run(FAIR, rule={"max_gap": 0.001}, mitigation={"methods": []}, gate=AUTO, exits=3)["looks"]
        == 0
    )
    again = project.run(pd.concat([FAIR, NEWCOMERS[:500]]), gate=AUTO)
    assert (again["verdict"], again["looks"], again["status"]) == ("pass", 1, "awaiting_approval")
    assert project.approve(again).status == 0
    fresh = project.run(NEWCOMERS, gate=AUTO)
    assert (fresh["looks"], fresh["status"]) == (0, "published")


def test_a_candidate_clearly_worse_than_the_live_model_needs_a_person(project):
    project.run(FAIR, gate=AUTO)
    blunted = FAIR.assign(credit_score=np.random.default_rng(0).permutation(FAIR["credit_score"]))
    # Only the training rows are spoilt, so the live model keeps its edge on the test rows.
    tested = pd.read_parquet(project.run(gate=AUTO)["splits"])["side"] == "test"
    run = project.run(blunted.mask(tested, FAIR), gate=AUTO)
    champion = run["champion"]
    live = load_model("loans", store=project.store).predict(FAIR[tested])["favourable"]
    assert champion["objective_live"] == pytest.approx((live == (FAIR["repaid"][tested] == "yes")).mean())
    assert (champion["rows"], champion["worse"], run["status"]) == (tested.sum(), True, "awaiting_approval")
    assert project.live() == 1


def test_an_equal_candidate_succeeds_the_live_model_unless_they_cannot_be_compared(project):
    project.run(FAIR, data=NO_ID, gate=AUTO)
    grown = pd.concat([FAIR, NEWCOMERS])
    second = project.run(grown, data=NO_ID, gate=AUTO)
    assert (second["version"], second["champion"]["rows"]) == (2, second["rows"]["test"])
    assert computed(project.run(data=NO_ID, gate=AUTO)) == []
    # A rescaled column moves rows between the sides, so most test rows now trained the live model.
    third = project.run(grown.assign(savings=grown["savings"] / 1000), data=NO_ID, gate=AUTO)
    assert third["champion"]["rows"] < 0.3 * third["rows"]["test"]
    fourth = project.run(grown.drop(columns="occupation"), data=NO_ID, gate=AUTO)
    assert (fourth["champion"]["difference"], fourth["status"]) == (None, "awaiting_approval")


def test_a_damaged_live_model_does_not_block_its_successor(project):
    Path(project.run(FAIR, gate=AUTO)["bundle"], "thresholds.json").write_text("{}")
    run = project.run(NEWCOMERS, gate=AUTO)
    assert run["status"] == "awaiting_approval"
    assert "thresholds.json" in run["champion"]["detail"]


def test_cross_fitted_evidence_covers_every_row_says_so_and_needs_a_person(project):
    run = project.run(FAIR[:3000], gate=AUTO | {"evidence": "cross_fit"})
    assert (run["verdict"], run["status"]) == ("pass", "awaiting_approval")
    assert (run["rows"]["test"], run["final"]["rows"]) == (0, 3000)
    assert "procedure" in run["reason"]
    assert "procedure" in Path(run["bundle"], "audit.json").read_text()


def test_the_incumbent_is_compared_on_the_test_rows_with_a_warning(project):
    more = '[decisions]\ncolumn = "credit_score"\nfavourable_from = 660\n'
    run = project.run(FAIR, more)
    rows = FAIR[pd.read_parquet(run["splits"])["side"] == "test"].dropna(subset="credit_score")
    accuracy = ((rows["credit_score"] >= 660) == (rows["repaid"] == "yes")).mean()
    assert run["incumbent"]["objective_live"] == pytest.approx(accuracy)
    assert "may have been trained" in run["incumbent"]["warning"]


@pytest.mark.parametrize(("fault", "tries"), [(ZeroDivisionError, 1), (ConnectionResetError, 2)])
def test_a_crash_is_recorded_and_only_a_lost_connection_is_retried(project, monkeypatch, fault, tries):
    real, calls = Search.attempt, []

    def breaks_once(search, method):
        calls.append(method)
        if calls == ["reweight"]:
            raise fault("out of luck")
        return real(search, method)

    monkeypatch.setattr(Search, "attempt", breaks_once)
    mitigation = CUT_OFFS | {"methods": ["reweight", "threshold"], "budget": 4}
    run = project.run(BIASED, mitigation=mitigation)
    assert calls == ["reweight"] * tries + ["threshold"]
    crashed = [each["method"] for each in run["candidates"] if "out of luck" in each["reason"]]
    assert crashed == (["reweight"] if tries == 1 else [])
    assert ("mitigate reweight" in computed(project.run(mitigation=mitigation))) == bool(crashed)


@pytest.mark.parametrize("gate", [AUTO, {"evidence": "cross_fit"}])
def test_the_flow_and_the_library_run_the_same_stages(project, tmp_path, gate):
    tables = {"mitigation": CUT_OFFS, "gate": gate, "rule": {"max_gap": 0.2}}
    for rows in (2500, 3000):
        path = project.write(BIASED[:rows], **tables)
        flow = project.command("run", path, "--by", "author").json
        library = json.loads(json.dumps(make_run(tmp_path / "library", BIASED[:rows], **tables)))
        differing = {key for key in flow.keys() - {"url", "report_copy"} if flow[key] != library[key]}
        assert differing <= {
            "run",
            "started",
            "stages",
            "expires",
            "report",
            "splits",
            "expectations",
            "bundle",
        }
