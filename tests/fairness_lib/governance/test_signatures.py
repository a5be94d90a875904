"""Pinned keys, and entries that reach the ledger with correct hashes but without the right."""

import base64
import shutil
import subprocess
from dataclasses import replace

import pytest

from fairness_lib.errors import Refusal
from fairness_lib.governance.identity import read_key, signed
from fairness_lib.governance.state import model_of, publication
from fairness_lib.storage.entries import Entry, head_of, now
from support.lending import policy_text
from support.recorded import Desk, key_file, policy_with, publish_run


@pytest.fixture
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Desk(tmp_path / "store")


@pytest.fixture
def keys(tmp_path):
    return {name: key_file(tmp_path / name) for name in ("reviewer", "trainer", "outsider")}


def listing(keys, *names):
    return policy_with(approvers={name: keys[name] for name in names})


def slip_in(desk, *entries, key=None):
    """Appends with a correct chain, past the rules."""
    with desk.store.ledger.writing() as writing:
        for entry in entries:
            entry = replace(entry, at=entry.at or now().isoformat(), previous=head_of(writing.links))
            writing.append(signed(entry, key) if key else entry)


def test_only_a_listed_key_of_another_person_approves(desk, keys):
    run = desk.record(policy=listing(keys, "reviewer", "trainer"))["run"]
    refused = {
        "Here that is --key": desk.decide("approve", run),
        "not pinned": desk.decide("approve", run, "--key", "outsider"),
        "belongs to 'trainer'": desk.decide("approve", run, "--key", "trainer"),
        "someone else": desk.decide("approve", run, "--key", "trainer", by="trainer"),
        "pinned approver": desk.decide("reject", run),
    }
    for cause, result in refused.items():
        assert (result.status, cause in result.err) == (3, True), cause
    assert desk.decide("approve", run, "--key", "reviewer").status == 0
    assert desk.command("history", "loans", "--json").json["events"][-2]["identity"] == "signed"
    assert desk.command("verify", "--json").json["signatures"] == 1


def test_a_key_that_nobody_pinned_proves_no_name(desk, keys):
    assert desk.decide("approve", desk.record()["run"], "--key", "outsider").status == 0
    assert desk.command("history", "loans", "--json").json["events"][1]["identity"] == "self-declared"


def test_editing_the_policy_changes_no_pin(desk, keys):
    desk.decide("approve", desk.record(policy=listing(keys, "reviewer"))["run"], "--key", "reviewer")
    swapped = desk.record(2, policy=listing(keys, "outsider"))
    assert "fairgate approvers" in swapped["notes"][-1]
    assert desk.decide("approve", swapped["run"], "--key", "outsider", by="outsider").status == 3
    removed = desk.record(3, policy=policy_with(approval="auto"))
    assert (desk.decide("approve", removed["run"]).status, desk.live) == (3, 1)
    assert desk.decide("approve", removed["run"], "--key", "reviewer").status == 0
    assert (desk.decide("rollback", "loans").status, desk.live) == (3, 2)
    assert (desk.decide("rollback", "loans", "--key", "reviewer").status, desk.live) == (0, 1)


def test_changing_the_list_takes_a_listed_key(desk, keys, tmp_path):
    run = desk.record(policy=listing(keys, "reviewer"))["run"]
    (tmp_path / "new.toml").write_text(policy_text(gate={"approvers": [f"{keys['outsider']} outsider"]}))
    assert desk.decide("approvers", "new.toml").status == 3
    assert desk.decide("approvers", "new.toml", "--key", "outsider", by="outsider").status == 3
    assert desk.decide("approvers", "new.toml", "--key", "reviewer").status == 0
    assert desk.decide("approve", run, "--key", "reviewer").status == 3
    assert desk.decide("approve", run, "--key", "outsider", by="outsider").status == 0


def test_a_passphrase_comes_from_the_environment(desk, tmp_path, monkeypatch):
    run = desk.record(policy=policy_with(approvers={"reviewer": key_file(tmp_path / "key", "right words")}))
    assert "FAIRGATE_KEY_PASSPHRASE" in desk.decide("approve", run["run"], "--key", "key").err
    for passphrase, status in (("", 2), ("wrong words", 2), ("right words", 0)):
        monkeypatch.setenv("FAIRGATE_KEY_PASSPHRASE", passphrase)
        result = desk.decide("approve", run["run"], "--key", "key")
        assert (result.status, "words" in result.err + result.out) == (status, False)


@pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="OpenSSH is not installed")
def test_keys_made_by_openssh(desk, tmp_path):
    for kind in ("ed25519", "ecdsa"):
        subprocess.run(
            ["ssh-keygen", "-q", "-t", kind, "-N", "", "-C", "reviewer@desk", "-f", kind], check=True
        )
    run = desk.record(policy=policy_with(approvers=[(tmp_path / "ed25519.pub").read_text()]))["run"]
    files = ["ecdsa", "ed25519.pub", "absent", ".", "ed25519"]
    assert [desk.decide("approve", run, "--key", file).status for file in files] == [2, 2, 2, 2, 0]


@pytest.mark.parametrize(
    "fault", ["none", "no approval", "author", "automatic", "other bundle", "unsigned", "unlisted", "copied"]
)
def test_an_entry_without_the_right_makes_nothing_live(desk, keys, tmp_path, fault):
    policy = policy_with() if fault in ("author", "automatic") else listing(keys, "reviewer")
    other, run = (desk.record(data, policy=policy) for data in (1, 2))
    details = {
        "hashes": (other if fault == "other bundle" else run)["hashes"],
        "automatic": fault == "automatic",
    }
    by = "trainer" if fault == "author" else "reviewer"
    approval = Entry("approve", "loans", by, "Fine.", run["run"], None, details, now().isoformat())
    key = read_key(tmp_path / ("outsider" if fault == "unlisted" else "reviewer"), str)
    if fault == "copied":
        slip_in(desk, signed(replace(approval, previous="f" * 64), key))
    elif fault != "no approval":
        slip_in(desk, approval, key=None if fault == "unsigned" else key)

    if fault == "none":
        assert publish_run(desk.store, run["run"]) == 1
        return
    with pytest.raises(Refusal):
        publish_run(desk.store, run["run"])
    slip_in(desk, Entry("publish", "loans", run=run["run"], version=1, details={"hashes": run["hashes"]}))
    with pytest.raises(Refusal, match="not valid"):
        publication(desk.store, "loans")
    assert desk.command("verify").status == 3


def test_the_signed_bytes_are_the_documented_ones(desk, keys, tmp_path):
    desk.decide("approve", desk.record(policy=listing(keys, "reviewer"))["run"], "--key", "reviewer")
    approval, body = model_of(desk.store, "loans").entries[2], desk.store.links()[2].body
    statement = "fairgate ledger entry\n" + body.replace(f'"{approval.signature}"', "null")
    expected = read_key(tmp_path / "reviewer", str).sign(statement.encode())
    assert base64.b64decode(approval.signature) == expected
