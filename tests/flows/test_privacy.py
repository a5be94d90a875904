import io
import json
import zipfile

import pandas as pd
import pytest

from support.lending import Project, loans
from support.webhook import Webhook

pytestmark = pytest.mark.server

MARKS = {"group": b"zqgroup", "id": b"zqid", "dropped": b"zqname", "far": b"987,654"}


def marks_in(content):
    """The marks in some bytes, and in what they unpack to."""
    if content.startswith(b"PAR1"):
        content = pd.read_parquet(io.BytesIO(content)).to_csv().encode()
    elif content.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return {mark for name in archive.namelist() for mark in marks_in(archive.read(name))}
    return {name for name, mark in MARKS.items() if mark in content.lower()}


def marks_under(*paths):
    files = [file for path in paths for file in (path, *path.rglob("*")) if file.is_file()]
    assert files
    return {(mark, file.name) for file in files for mark in marks_in(file.read_bytes())}


def kinds(found):
    return {mark for mark, _ in found}


def marked(rows, start):
    rows = rows.assign(applicant=[f"zqid{start + i}" for i in range(len(rows))])
    rows["name"] = [f"Zqname {start + i}" for i in range(len(rows))]
    rows.loc[:2, "sex"] = ["Zqgroup, see notes", "ZQGROUP, see notes", "Zqgroup, see notes"]
    return rows


def test_nothing_of_a_person_is_sent_or_outlasts_an_erasure(tmp_path, prefect_server, monkeypatch):
    pytest.importorskip("mlflow")
    (registry := tmp_path / "registry").mkdir()
    monkeypatch.chdir(registry)
    project, window = Project(tmp_path / "project"), marked(loans(rows=3000, seed=5), 10_000)
    window["credit_score"] -= 80 * (window["sex"] == "female")
    window.loc[7, "credit_score"] = 987_654
    window.to_csv(tmp_path / "june.csv", index=False)
    with Webhook() as webhook:
        run = project.run(
            marked(loans(rows=1500), 0),
            exits=3,
            data={"drop": ["name"], "test_share": 0.3},
            rule={"max_gap": 0.07},
            gate={"max_looks": 2, "waive": "any"},
            mitigation={"methods": []},
            notify={"webhook": webhook.url},
            mlflow={"tracking_uri": f"sqlite:///{registry}/mlflow.db"},
        )
        assert run["verdict"] == "inconclusive"
        assert project.approve(run, "--waive").status == 0
        judged = project.command("monitor", project.folder / "policy.toml", tmp_path / "june.csv").json
    assert judged["alarm"]
    assert project.command("export", "loans", "--output", tmp_path / "loans.zip").status == 0

    assert kinds(marks_under(project.folder / "loans.csv")) == {"group", "id", "dropped"}
    # The rows for a second look are there until they are erased, but for the dropped column.
    assert kinds(marks_under(project.store)) == {"group", "id"}
    assert list(registry.rglob("audit.json"))
    assert webhook.messages
    assert run["run"].encode() in b"".join(
        file.read_bytes() for file in prefect_server.home.glob("prefect.db*")
    )
    assert not marks_in(json.dumps([webhook.messages, run, judged]).encode())
    assert not marks_under(
        tmp_path / "loans.zip", project.store / "ledger.sqlite", registry, prefect_server.home
    )

    assert project.command("erase", "loans", "--by", "officer", "--reason", "Asked for.").status == 0
    assert not marks_under(project.store)
