import os
import sys
import threading

import pytest

from fairgate.tasks.arrival import fingerprint, list_files, require_in_source, unfinished, wait_until_settled
from fairness_lib.errors import InputError
from fairness_lib.policy.loading import parse_policy

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells how a file was opened")


def policy_in(folder, source="data"):
    text = f"""
    name = "loans"
    data = {{ source = "{source}", label = "repaid", favourable = 1 }}
    sensitive.sex = {{}}
    rule = {{ metric = "demographic_parity", by = "sex", max_gap = 0.1 }}
    trigger.settle = "0.05 seconds"
    """
    return parse_policy(text, folder=folder)


@pytest.fixture
def folder(tmp_path):
    for name in ("data/a.csv", "data/may/b.csv", "data/c.csv.part", "data2/d.csv", "secret.csv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("x\n1\n")
    return tmp_path


@pytest.mark.parametrize("source", ["data", "data/", "data/**/*.csv"])
def test_an_event_can_name_only_what_the_source_holds(folder, source):
    policy = policy_in(folder, source)
    for inside in ("data", "data/a.csv", "data/may", "./data/may/../a.csv", f"file://{folder}/data/a.csv"):
        require_in_source(policy, inside)
    outside = ["secret.csv", "data/../secret.csv", "data2/d.csv", "data/c.csv.part", "data/absent.csv"]
    for path in (*outside, ".", "/", "memory://data/a.csv", "data/a.csv\0"):
        with pytest.raises(InputError, match=r"data\.source"):
            require_in_source(policy, path)


def test_a_fresh_copy_with_an_old_date_is_not_settled(folder):
    os.utime(folder / "data/a.csv", (0, 0))
    files = list_files(policy_in(folder), ["data/a.csv"])
    assert unfinished(files, settle=3600) == [str(folder / "data/a.csv")]
    assert unfinished(files, settle=0) == []


@linux_only
def test_a_writer_that_pauses_is_waited_for(folder):
    policy = policy_in(folder)
    stream = (folder / "data/slow.csv").open("w")
    print("x", file=stream, flush=True)
    with pytest.raises(InputError, match=r"slow\.csv: still being written"):
        wait_until_settled(policy, ["data"], patience=0.3)

    threading.Timer(0.5, lambda: (print("1", file=stream), stream.close())).start()
    assert {file.basename: file.size for file in wait_until_settled(policy, ["data"])}["slow.csv"] == 4


@linux_only
def test_a_reader_holds_nothing_up(folder):
    with (folder / "data/a.csv").open():
        assert len(wait_until_settled(policy_in(folder), ["data"], patience=0)) == 2


def test_the_fingerprint_follows_finished_files_only(folder):
    def present():
        return fingerprint(list_files(policy_in(folder), ["data"]))

    first = present()
    (folder / "data/c.csv.part").write_text("x\n1\n2\n")
    assert present() == first
    (folder / "data/c.csv.part").rename(folder / "data/c.csv")
    second = present()
    (folder / "data/c.csv").write_text("x\n1\n2\n3\n")
    assert len({first, second, present()}) == 3
