"""Policies that ask for several approvers, or for more than a typed name."""

import pytest

from fairgate.tasks.answers import Answer, Question, record_answer
from fairness_lib.errors import NotAllowed
from fairness_lib.governance import approvals, state
from fairness_lib.governance.approvals import Act
from fairness_lib.governance.identity import read_key
from fairness_lib.governance.mlflow_sync import sync
from fairness_lib.governance.state import model_of
from fairness_lib.jobs import review
from fairness_lib.jobs.review import run_record
from support.recorded import Desk, key_file, policy_with, publish_run

INVITED = {"method": "invited", "invited_by": "owner"}


def account(subject, *names):
    return {"method": "oidc", "issuer": "https://login.example", "subject": subject, "names": list(names)}


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path / "store")


@pytest.fixture
def keys(tmp_path):
    """Each name's public line and private key."""
    return {name: (key_file(tmp_path / name), read_key(tmp_path / name, str)) for name in "abc"}


def request(desk, data=1, verdict="pass", **gate):
    return desk.record(data, verdict, policy_with(**gate))["run"]


def approve(desk, run, by, waive=False, **options):
    return approvals.approve(desk.store, run, Act(by, "Read.", **options), waive=waive)


def lines(keys, names):
    return {name: keys[name][0] for name in names}


def pin(desk, listed, by, key=None):
    approvals.set_approvers(desk.store, "loans", listed, Act(by, "New.", key=key))


def test_each_approval_is_another_persons_and_only_the_last_publishes(desk):
    run = request(desk, min_approvers=3)
    first = desk.decide("approve", run, "--json", by="Ann Lee")
    assert (first.status, first.json["status"], first.json["version"]) == (0, "waiting", None)
    assert [desk.decide("approve", run, by=name).status for name in ("ann.lee@bank.example", "trainer")] == [
        3,
        3,
    ]
    with pytest.raises(NotAllowed, match="no approval to publish"):
        publish_run(desk.store, run)
    assert approve(desk, run, "Bo") is None
    assert "Approved by Ann Lee and Bo. It is not published until it has 1 more" in desk.command("status").out
    assert approve(desk, run, "Cy") == desk.live == 1
    assert desk.command("verify").status == 0
    # A long ledger's short cut reads every approval too.
    with desk.store.ledger.searching("loans") as search:
        assert state._from_its_own_entries(search, "loans", None)[0] == 1


def test_one_rejection_closes_it_and_approvals_do_not_pass_to_a_newer_run(desk):
    approve(desk, first := request(desk, min_approvers=2), "Ann")
    approvals.reject(desk.store, first, Act("Bo", "No."))
    assert desk.decide("approve", first, by="Cy").status == 3
    approve(desk, request(desk, 2, min_approvers=2), "Ann")
    assert approve(desk, request(desk, 3, min_approvers=2), "Cy") is None


def test_each_approver_waives(desk):
    approve(desk, run := request(desk, verdict="inconclusive", min_approvers=2), "Ann", waive=True)
    with pytest.raises(NotAllowed, match="waiver"):
        approve(desk, run, "Bo")


def test_a_part_of_a_quorum_lifts_no_veto(desk):
    auto = {"approval": "auto", "min_approvers": 2}
    assert [desk.record(data, policy=policy_with(**auto))["status"] for data in (1, 2)] == ["published"] * 2
    approvals.rollback(desk.store, "loans", Act("Ann", "Back."))
    approve(desk, request(desk, 3, **auto), "Ann")
    assert desk.record(4, policy=policy_with(**auto))["status"] == "awaiting_approval"


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        (("ann@bank.example", account("1")), ("a.lee@bank.example", account("1")), True),
        (("a.lee@bank.example", account("1", "Ann Lee")), ("Ann Lee", INVITED), True),
        (
            ("a.lee@bank.example", account("1", "Ann Lee")),
            ("ann@bank.example", account("2", "Ann Lee")),
            False,
        ),
    ],
)
def test_an_account_is_one_person_under_all_its_names(desk, first, second, same):
    approve(desk, run := request(desk, min_approvers=2), first[0], sign_in=first[1])
    if same:
        with pytest.raises(NotAllowed, match="already approved"):
            approve(desk, run, second[0], sign_in=second[1])
    else:
        assert approve(desk, run, second[0], sign_in=second[1]) == 1


@pytest.mark.parametrize(
    ("least", "weaker", "enough"), [("invited", None, INVITED), ("oidc", INVITED, account("1"))]
)
def test_the_least_identity_binds_every_decision_and_front_end(desk, least, weaker, enough):
    for data in (1, 2):
        run = request(desk, data, min_identity=least)
        assert [desk.decide(verb, run).status for verb in ("approve", "reject")] == [3, 3]
        assert Question(run_record(desk.store, run)).form() is None
        assert "console" in record_answer(
            desk.store, run, Answer(decision="approve", name="Ann", reason="Read.")
        )
        assert "fairgate approve" not in desk.command("status").out
        with pytest.raises(NotAllowed, match="signed in"):
            approve(desk, run, "Ann", sign_in=weaker)
        assert approve(desk, run, "Ann", sign_in=enough) == data
    assert desk.decide("rollback", "loans").status == 3
    assert approvals.rollback(desk.store, "loans", Act("Ann", "Back.", sign_in=enough)) == 1


@pytest.mark.parametrize("past", ["live", "waiting", "rolled back"])
def test_a_policy_that_asks_for_less_is_approved_under_the_one_before(desk, past):
    strict = {"min_approvers": 2, "min_identity": "invited"}
    if past == "rolled back":
        approve(desk, request(desk, 0), "Ann")
    run = request(desk, **strict)
    for name in ("Ann", "Bo") * (past != "waiting"):
        approve(desk, run, name, sign_in=INVITED)
    if past == "rolled back":
        approvals.rollback(desk.store, "loans", Act("Ann", "Back.", sign_in=INVITED))
    lax = request(desk, 2, approval="auto")
    assert desk.decide("approve", lax).status == 3
    assert [approve(desk, lax, name, sign_in=INVITED) is None for name in ("Ann", "Bo")] == [True, False]
    assert desk.record(3, policy=policy_with(approval="auto"))["status"] == "published"


def test_a_key_of_ones_own_making_stands_in_for_no_sign_in(desk, keys):
    approve(desk, request(desk, min_identity="oidc"), "Ann", sign_in=account("1"))
    line, key = keys["a"]
    with pytest.raises(NotAllowed, match="does not let one person"):
        approvals.set_approvers(desk.store, "loans", {"a": line}, Act("trainer", "Mine."))
    run = request(desk, 2, min_identity="signed", approvers={"a": line})
    with pytest.raises(NotAllowed, match="company account"):
        approve(desk, run, "a", key=key)
    approve(desk, run, "Ann", sign_in=account("1"))
    assert model_of(desk.store, "loans").keys == {"a": line}
    assert approve(desk, request(desk, 3, min_identity="signed", approvers={"a": line}), "a", key=key) == 3


def test_one_signer_cannot_pin_a_second_approver_or_lift_the_pins(desk, keys):
    for data, names in ((1, "ab"), (2, "abc")):
        run = request(desk, data, min_approvers=2, approvers=lines(keys, names))
        for wanted in ("abc", "") * (data == 2):
            with pytest.raises(NotAllowed, match="does not let one person"):
                pin(desk, lines(keys, wanted), "a", keys["a"][1])
        assert [approve(desk, run, name, key=keys[name][1]) for name in "ab"] == [None, data]
    pin(desk, lines(keys, "abc"), "a", keys["a"][1])

    # An approval lapses with its key.
    run = request(desk, 3, min_approvers=2, approvers=lines(keys, "abc"))
    approve(desk, run, "b", key=keys["b"][1])
    pin(desk, lines(keys, "ac"), "a", keys["a"][1])
    assert [approve(desk, run, name, key=keys[name][1]) for name in "ac"] == [None, 3]
    events = desk.command("history", "loans", "--json").json["events"]
    assert [(each["run"], each["by"]) for each in events if "lapsed" in each] == [(run, "b")]


def test_every_entry_has_the_newest_format(desk):
    approve(desk, request(desk), "Ann", sign_in=INVITED)
    request(desk, 2, min_approvers=2)
    assert [entry.format for entry in model_of(desk.store, "loans").entries] == [2] * 4


@pytest.mark.parametrize(
    ("gate", "words"),
    [
        ({"min_identity": "signed"}, "needs keys"),
        ({"min_approvers": 0}, "greater than"),
        ({"approvers": {"a": "passkey localhost AAAA AAAA"}}, "whole line"),
        ({"approvers": {"a": "passkey localhost"}}, "whole line"),
    ],
)
def test_a_policy_that_nobody_could_approve_is_refused(gate, words):
    with pytest.raises(ValueError, match=words):
        policy_with(**gate)


@pytest.mark.parametrize("asked", [{"min_identity": "oidc"}, {"min_approvers": 2}])
def test_no_key_is_pinned_to_answer_a_request_that_asks_for_more(desk, keys, asked):
    approve(desk, request(desk), "Ann")
    request(desk, 2, **asked)
    with pytest.raises(NotAllowed, match="does not let one person"):
        pin(desk, lines(keys, "ab"), "a")


def test_one_key_is_one_approver_under_any_name(desk, keys):
    (line, key), pair = keys["a"], lines(keys, "ab")
    run, renamed = request(desk, min_approvers=2, approvers=pair), {"z": line, "b": pair["b"]}
    for listed in (renamed, lines(keys, "ac")):
        with pytest.raises(NotAllowed, match="does not let one person"):
            pin(desk, listed, "a", key)
    assert [approve(desk, run, name, key=keys[name][1]) for name in "ab"] == [None, 1]
    run = request(desk, 2, min_approvers=2, approvers=renamed)
    assert [approve(desk, run, name, key=keys[name][1]) for name in "ab"] == [None, 2]
    approve(desk, run := request(desk, 3, min_approvers=2, approvers=renamed), "a", key=key)
    pin(desk, renamed, "a", key)
    with pytest.raises(NotAllowed, match="already approved"):
        approve(desk, run, "z", key=key)


def test_a_rollback_does_not_let_the_pins_be_lifted(desk, keys):
    approve(desk, request(desk), "Ann")
    approve(desk, request(desk, 2, min_identity="signed", approvers=lines(keys, "a")), "a", key=keys["a"][1])
    approvals.rollback(desk.store, "loans", Act("a", "Back.", key=keys["a"][1]))
    with pytest.raises(NotAllowed, match="does not let one person"):
        pin(desk, {}, "a", keys["a"][1])


def test_a_rollback_neither_brings_back_lifted_keys_nor_asks_for_them(desk, keys):
    listed, key = lines(keys, "ab"), keys["a"][1]
    approve(desk, request(desk, min_identity="signed", approvers=listed), "a", key=key)
    approve(desk, request(desk, 2, min_identity="oidc"), "a", key=key)
    pin(desk, {}, "a", key)
    approvals.rollback(desk.store, "loans", Act("Ann", "Back.", sign_in=account("1")))
    with pytest.raises(NotAllowed, match="does not let one person"):
        pin(desk, listed, "b")
    assert approve(desk, request(desk, 3, min_identity="oidc"), "Ann", sign_in=account("1")) == 3


def test_a_signed_in_author_cannot_restore_their_version_in_two_steps(desk):
    for data in (1, 2, 3):
        author = "trainer" if data == 2 else "other"
        approve(desk, desk.record(data, author=author)["run"], "Ann")
    approvals.rollback(desk.store, "loans", Act("Ann", "Back."), to=1)
    theirs = Act("t.r@bank.example", "Forward.", sign_in=account("7", "trainer"))
    approvals.rollback(desk.store, "loans", theirs, to=3)
    with pytest.raises(NotAllowed, match="someone else"):
        approvals.rollback(desk.store, "loans", theirs, to=2)


def test_a_new_name_does_not_take_a_guarded_models_alias(desk):
    mirror = {"mlflow": {"tracking_uri": "nowhere:", "model": "loans"}}
    run = desk.record(policy=policy_with(tables=mirror, min_identity="invited"))["run"]
    approve(desk, run, "Ann", sign_in=INVITED)
    run = desk.record(2, policy=policy_with("other", mirror))["run"]
    assert (
        "serves the model 'loans'"
        in review.approve(desk.store, run, Act("Ann", "Read.")).mirrored.warnings[0]
    )
    assert "serves the model" not in sync(desk.store, "loans").warnings[0]
