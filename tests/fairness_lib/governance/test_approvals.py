"""Who may publish what, through the commands that people use."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from fairness_lib.errors import Refusal
from fairness_lib.governance import lifecycle, recording, state
from fairness_lib.governance.state import model_of
from fairness_lib.jobs.review import run_record
from fairness_lib.storage.entries import now
from support.recorded import Desk, policy_with, publish_run

AUTO = policy_with(approval="auto")


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path / "store")


def test_approval_publishes_once(desk):
    run = desk.record()
    assert (run["status"], run["version"], desk.live) == ("awaiting_approval", None, None)
    assert f"fairgate approve {run['run']}" in desk.command("status").out
    for _ in range(2):
        assert desk.decide("approve", run["run"][:6], "--json").json["version"] == 1
        assert publish_run(desk.store, run["run"]) == 1
    assert desk.kinds == ["run", "approve", "publish"]
    assert desk.command("history", "loans", "--json").json["events"][1]["identity"] == "self-declared"
    assert run_record(desk.store, run["run"])["status"] == "published"


def test_nothing_is_published_without_an_approval(desk):
    run = desk.record()
    with pytest.raises(Refusal, match="no approval"):
        publish_run(desk.store, run["run"])
    assert desk.decide("reject", run["run"]).status == 0
    assert desk.decide("approve", run["run"]).status == 3
    assert desk.kinds == ["run", "reject"]


@pytest.mark.parametrize(
    "name", ["data team", " DATA-Team ", "dáta.team", "ｄａｔａteam", "da\u200btateam@a.test"]
)
def test_the_author_cannot_approve_under_another_spelling(desk, name):
    result = desk.decide("approve", desk.record(author="Data Team")["run"], by=name)
    assert (result.status, desk.live) == (3, None)
    assert "someone else" in result.err


def test_a_rerun_by_someone_else_does_not_free_the_author(desk):
    first = desk.record()
    assert desk.record(author="colleague")["run"] == first["run"]
    assert desk.decide("approve", first["run"], by="trainer").status == 3
    desk.record(2)
    reopened = desk.record(author="colleague")["run"]
    assert reopened != first["run"]
    assert [desk.decide("approve", reopened, by=by).status for by in ("trainer", "colleague", "x")] == [
        3,
        3,
        0,
    ]


@pytest.mark.parametrize(
    ("waive", "verdict", "allowed"),
    [
        ("never", "inconclusive", False),
        ("never", "fail", False),
        ("inconclusive", "inconclusive", True),
        ("inconclusive", "fail", False),
        ("any", "inconclusive", True),
        ("any", "fail", True),
    ],
)
def test_a_waiver_reaches_as_far_as_the_policy_says(desk, waive, verdict, allowed):
    run = desk.record(verdict=verdict, policy=policy_with(waive=waive, approval="auto"))
    assert (run["status"], run["needs_waiver"]) == ("awaiting_approval" if allowed else "refused", allowed)
    assert desk.decide("approve", run["run"]).status == 3
    assert desk.decide("approve", run["run"], "--waive").status == (0 if allowed else 3)
    assert desk.live == (1 if allowed else None)


@pytest.mark.parametrize(("part", "verdict"), [("guards", "pass"), ("checks", None)])
def test_no_waiver_covers_a_guard_or_a_data_check(desk, part, verdict):
    failed = {part: [{"name": "constant", "status": "fail"}]}
    run = desk.record(verdict=verdict, policy=policy_with(waive="any", approval="auto"), **failed)
    assert run["status"] == ("refused" if verdict else "stopped")
    assert (desk.decide("approve", run["run"], "--waive").status, desk.live) == (3, None)


@pytest.mark.parametrize(
    "doubt",
    [
        {"checks": [{"name": "label_rate_drift", "status": "warn"}]},
        {"checks": [{"name": "copied_rows", "status": "warn"}]},
        {"champion": {"version": 1, "worse": True, "difference": -0.1}},
        {"champion": None},
        {"champion": {"version": 1, "worse": False, "difference": None, "detail": "No shared rows."}},
    ],
)
def test_automatic_approval_steps_back_from_any_doubt(desk, doubt):
    assert desk.record(policy=AUTO)["version"] == 1
    assert desk.record(2, **{"policy": AUTO} | doubt)["status"] == "awaiting_approval"
    assert desk.live == 1


@pytest.mark.parametrize("weak", [{"confidence": "none"}, {"evidence": "cross_fit"}])
def test_weak_evidence_is_never_approved_automatically(desk, weak):
    assert desk.record(policy=policy_with(approval="auto", **weak))["status"] == "awaiting_approval"


@pytest.mark.parametrize(("shift", "looks"), [(0, 1), (49, 1), (50, 0)])
def test_retrying_on_mostly_the_same_rows_takes_a_person(desk, shift, looks):
    desk.record(1, "fail", policy_with("trial", approval="auto"), rows=range(100))
    run = desk.record(2, "pass", AUTO, rows=range(shift, 100 + shift))
    assert (run["looks"], desk.live) == (looks, None if looks else 1)


def test_another_try_at_the_same_data_is_a_look_whatever_its_keys(desk):
    desk.record(1, "fail", policy_with("trial"), rows=range(100))
    assert desk.record(1, "pass", AUTO, rows=range(100, 200))["looks"] == 1


def test_a_run_recorded_meanwhile_is_counted_as_a_look(desk):
    def draw(document):
        desk.record(1, "fail", AUTO, rows=range(100))
        return "<p>report</p>"

    run = desk.record(2, "pass", AUTO, rows=range(100), draw=draw)
    assert (run["looks"], run["status"]) == (1, "awaiting_approval")


@pytest.mark.parametrize("verdict", ["pass", "inconclusive", "fail", None])
def test_the_same_data_and_policy_add_nothing(desk, verdict):
    first, head = desk.record(verdict=verdict), desk.head
    again = desk.record(verdict=verdict)
    assert [again[key] for key in ("run", "status", "looks")] == [first["run"], first["status"], 0]
    assert (again["repeated"], desk.head) == (True, head)


def test_a_rerun_does_not_undo_a_rollback_or_a_rejection(desk):
    _, second = (desk.record(data, policy=AUTO) for data in (1, 2))
    desk.decide("rollback", "loans")
    assert desk.record(2, policy=AUTO)["version"] == 2
    assert desk.decide("approve", second["run"]).status == 3
    assert publish_run(desk.store, second["run"]) == 2
    desk.decide("reject", desk.record(3, policy=AUTO, champion=None)["run"])
    assert desk.record(3, policy=AUTO)["state"] == "rejected"
    assert desk.live == 1


def test_a_check_that_no_longer_fails_lets_the_run_through(desk):
    desk.record(verdict=None, checks=[{"name": "label_rate_drift", "status": "fail"}])
    assert desk.record()["status"] == "awaiting_approval"


def test_only_a_newer_candidate_supersedes(desk):
    first = desk.record()
    desk.record(2, "fail")
    desk.record(3, policy=policy_with("another model"))
    assert model_of(desk.store, "loans").waiting.id == first["run"]
    newer = desk.record(4)
    result = desk.decide("approve", first["run"])
    assert (result.status, desk.live) == (3, None)
    assert newer["run"] in result.err


def test_a_request_expires_and_a_rerun_opens_another(desk, monkeypatch):
    first = desk.record()
    for module in (lifecycle, state, recording):
        monkeypatch.setattr(module, "now", lambda: now() + timedelta(days=14, seconds=1))
    result = desk.decide("approve", first["run"])
    assert (result.status, "expired" in result.err) == (3, True)
    assert desk.command("status", "--json").json["models"][0]["waiting"] is None
    assert desk.decide("approve", desk.record()["run"]).status == 0


def test_a_changed_byte_in_any_reviewed_file_stops_the_approval(desk):
    run = desk.record()
    paths = [*Path(run["bundle"]).iterdir(), Path(run["report"])]
    assert len(paths) == 5
    for path in paths:
        whole = path.read_bytes()
        path.write_bytes(whole + b" ")
        assert desk.decide("approve", run["run"]).status == 3
        path.write_bytes(whole)
    assert desk.kinds == ["run"]
    assert desk.decide("approve", run["run"]).status == 0


def test_a_rerun_replaces_a_request_whose_bundle_is_lost(desk):
    first = desk.record()
    Path(first["bundle"], "model.json").unlink()
    again = desk.record(files={"model.json": b"trained again"})
    assert desk.decide("approve", again["run"]).status == 0


def test_a_bundle_whose_audit_differs_from_the_run_is_not_recorded(desk):
    with pytest.raises(Refusal, match="disagree on: verdict, audit"):
        desk.record(
            verdict="fail", policy=AUTO, final={"verdict": "pass", "rules": [], "groups": [], "rows": 100}
        )
    assert desk.kinds == []


def test_history_says_what_was_live_when(desk, monkeypatch):
    def on(day):
        for module in (lifecycle, state, recording):
            monkeypatch.setattr(module, "now", lambda: datetime(2020, 3, day, 12, tzinfo=UTC))

    for day in (1, 2):
        on(day)
        desk.record(day, policy=AUTO)
    on(3)
    desk.decide("rollback", "loans")
    asked = ["2020-02-29", "2020-03-01", "2020-03-02", "2020-03-03T13:00+02:00", "2020-03-03T12:00"]
    answers = [desk.command("history", "loans", "--at", at, "--json").json["live"] for at in asked]
    assert answers == [None, 1, 2, 2, 1]


def test_a_rollback_passes_over_a_version_that_was_rolled_back(desk):
    desk.record(1, policy=AUTO)
    assert desk.decide("rollback", "loans").status == 3
    for data in (2, 3):
        desk.decide("approve", desk.record(data, policy=AUTO)["run"])
        assert desk.decide("rollback", "loans", "--json").json["live"] == 1
    assert desk.decide("rollback", "loans", "--to", 2, "--json").json["live"] == 2
    assert desk.decide("rollback", "loans", "--to", 4).status == 2


def test_a_rollback_does_not_go_to_a_damaged_bundle(desk):
    first, _ = (desk.record(data, policy=AUTO) for data in (1, 2))
    Path(first["bundle"], "model.json").write_text(json.dumps({"data": 9}))
    assert (desk.decide("rollback", "loans").status, desk.live) == (3, 2)


def test_bad_arguments_name_their_cause_and_change_nothing(desk):
    run, head = desk.record()["run"], desk.head
    cases = {
        "no run 'ffff0'": desk.decide("approve", "ffff0"),
        "no run ''": desk.decide("approve", ""),
        "--by": desk.decide("approve", run, by=" ?"),
        "--reason": desk.command("reject", run, "--by", "reviewer", "--reason", " "),
        "Did you mean 'loans'": desk.decide("rollback", "lons"),
        "--at": desk.command("history", "loans", "--at", "soon"),
        "--head": desk.command("verify", "--head", "abc"),
        "--ledger": desk.command("status", "--ledger", "mysql://host/base"),
        "--older-than": desk.command("gc", "--older-than", "nan"),
    }
    for cause, result in cases.items():
        assert (result.status, cause in result.err) == (2, True), cause
    assert desk.head == head


def test_a_reason_cannot_steer_the_terminal_or_pose_as_an_event(desk):
    reason = "[red]fine\x1b[2J\n2020-01-01 00:00 UTC  publish \udcff"
    desk.command("reject", desk.record()["run"], "--by", "reviewer", "--reason", reason)
    shown = desk.command("history", "loans").out
    assert "[red]fine\\x1b[2J" in shown
    assert len(shown.encode().splitlines()) == 3
