"""Marked values are planted in a tiny group, an id, a dropped column and a feature, and then looked for."""

import base64
import json
import zipfile

import pytest

from support.lending import Project, loans
from support.marks import MARKS, marked, marks_in, marks_under
from support.webhook import Webhook


def test_the_search_sees_into_compressed_files(tmp_path):
    rows = marked(loans(rows=50))
    rows.to_parquet(tmp_path / "rows.parquet", compression="gzip")
    with zipfile.ZipFile(tmp_path / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(tmp_path / "rows.parquet", "rows.parquet")
    (tmp_path / "page.html").write_bytes(
        b"data:image/svg+xml;base64," + base64.b64encode(rows.to_csv().encode())
    )
    assert b"Zqname 27" not in (tmp_path / "rows.parquet").read_bytes()
    for path in tmp_path.iterdir():
        assert set(marks_under(path)) == set(MARKS)


@pytest.mark.server
def test_nothing_of_a_person_is_sent_or_outlasts_an_erasure(tmp_path, prefect_server, monkeypatch):
    pytest.importorskip("mlflow")
    (registry := tmp_path / "registry").mkdir()
    monkeypatch.chdir(registry)
    project, window = Project(tmp_path / "project"), marked(loans(rows=3000, seed=5), 10_000)
    window["credit_score"] -= 80 * (window["sex"] == "female")
    window.loc[7, "credit_score"] = 987_654
    window["favourable"] = (window["credit_score"] > window["credit_score"].median()).astype(int)
    window.to_csv(tmp_path / "june.csv", index=False)
    with Webhook() as webhook:
        run = project.run(
            marked(loans(rows=1500)),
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

    assert set(marks_under(project.folder / "loans.csv", tmp_path / "june.csv")) == set(MARKS)
    # The rows for a second look are there until they are erased, but for the dropped column.
    assert set(marks_under(project.store)) == {"group", "id", "feature"}
    assert list(registry.rglob("audit.json"))
    assert "alarm on loans" in json.dumps(webhook.messages)
    assert run["run"].encode() in b"".join(
        file.read_bytes() for file in prefect_server.home.glob("prefect.db*")
    )
    assert not marks_in(json.dumps([webhook.messages, run, judged]).encode())
    assert not marks_under(
        tmp_path / "loans.zip", project.store / "ledger.sqlite", registry, prefect_server.home
    )

    assert project.command("erase", "loans", "--by", "officer", "--reason", "Asked for.").status == 0
    assert not marks_under(project.store)
    assert not [path for path in project.store.rglob("*") if path.suffix in (".parquet", ".npy")]
