"""Copies, moves and other paths of a store whose ledger lies outside it."""

import json
import shutil

import pytest

from fairness_lib.errors import InputError
from fairness_lib.records.output import Output
from fairness_lib.storage import binding
from fairness_lib.storage.store import Store
from support.commands import fairgate
from support.recorded import record

DECISION = ("--by", "reviewer", "--reason", "Read the report.")


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.server)])
def ledger(request, tmp_path):
    sqlite = f"sqlite:///{tmp_path}/ledger.db"
    return sqlite if request.param == "sqlite" else request.getfixturevalue("postgres_url")


def publish(location, ledger, data):
    run = record(Store.open(location, ledger, create=True), data)["run"]
    assert command(location, ledger, "approve", run, *DECISION).status == 0


def command(location, ledger, *arguments):
    return fairgate(*arguments, "--store", location, *(["--ledger", ledger] if ledger else []))


def test_a_copy_reads_and_does_not_write(tmp_path, ledger):
    publish(original := tmp_path / "a/store", ledger, 1)
    waiting = record(Store.open(original, ledger), 2)["run"]
    copy = shutil.copytree(original, tmp_path / "b/store")
    links = Store.open(original, ledger).links()
    for write in (lambda store: record(store, 3), lambda store: store.save(Output({}))):
        with pytest.raises(InputError, match=f"is a copy of {original}"):
            write(Store.open(copy, ledger))
    for arguments in (("approve", waiting, *DECISION), ("gc", "--older-than", 0)):
        assert command(copy, ledger, *arguments).status == 2
    assert Store.open(original, ledger).links() == links
    assert command(copy, ledger, "status").status == 0
    publish(original, ledger, 3)
    assert command(original, ledger, "verify").status == 0


def test_a_store_may_move_or_be_reached_by_another_path(tmp_path, ledger):
    publish(first := tmp_path / "first", ledger, 1)
    (link := tmp_path / "link").symlink_to(first)
    publish(link, ledger, 2)
    publish(first, ledger, 3)
    second = shutil.copytree(first, tmp_path / "second")
    shutil.rmtree(first)
    publish(second, ledger, 4)
    shutil.copytree(second, first)
    with pytest.raises(InputError, match="is a copy of"):
        publish(first, ledger, 5)
    publish(second, ledger, 5)
    assert command(second, ledger, "verify").status == 0


def test_two_mounts_of_one_folder_are_one_store(tmp_path, monkeypatch):
    ledger = f"sqlite:///{tmp_path}/ledger.db"
    publish(tmp_path / "store", ledger, 1)
    (tmp_path / "mount").symlink_to(tmp_path / "store")
    monkeypatch.setattr(binding.os.path, "samefile", lambda one, other: False)
    publish(tmp_path / "mount", ledger, 2)


def test_a_copy_that_has_fallen_behind_does_not_take_over(tmp_path, ledger):
    publish(original := tmp_path / "original", ledger, 1)
    copy = shutil.copytree(original, tmp_path / "copy")
    publish(original, ledger, 2)
    original.rename(tmp_path / "out of sight")
    with pytest.raises(InputError, match="lacks the files of run") as refusal:
        publish(copy, ledger, 3)
    (copy / binding.BINDING).write_text(str(refusal.value).split("write ")[-1].rpartition(" into ")[0])
    publish(copy, ledger, 3)


def test_gc_does_not_empty_a_store_by_anothers_ledger(tmp_path):
    for name in "ab":
        publish(tmp_path / name, f"sqlite:///{tmp_path}/{name}.db", ord(name))
    shutil.copy(tmp_path / "b/store.json", tmp_path / "a")
    assert "the ledger that goes with" in command(tmp_path / "a", None, "gc", "--older-than", 0).err
    assert list((tmp_path / "a/bundles").iterdir())


@pytest.mark.parametrize("inside", ["ledger.db", "store/ledger.db"])
def test_a_copy_of_a_released_project_is_known_by_where_its_ledger_is(tmp_path, inside):
    (tmp_path / "a/store").mkdir(parents=True)
    publish(tmp_path / "a/store", f"sqlite:///{tmp_path}/a/{inside}", 1)
    (tmp_path / "a/store" / binding.BINDING).unlink()
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    with pytest.raises(InputError, match="is a copy of"):
        publish(tmp_path / "b/store", None, 2)
    publish(tmp_path / "a/store", None, 2)
    marker = {"format": 1, "ledger": f"sqlite:///{tmp_path}/b/{inside}"}
    (tmp_path / "b/store/store.json").write_text(json.dumps(marker))
    publish(tmp_path / "b/store", None, 3)


def test_a_copy_with_its_own_ledger_is_free_but_not_with_a_link_to_one(tmp_path):
    publish(original := tmp_path / "original", None, 1)
    publish(shutil.copytree(original, tmp_path / "whole"), None, 2)
    (original / "ledger.sqlite").symlink_to((original / "ledger.sqlite").rename(tmp_path / "kept.db"))
    publish(original, None, 3)
    with pytest.raises(InputError, match="is a copy of"):
        publish(shutil.copytree(original, tmp_path / "linked", symlinks=True), None, 4)
