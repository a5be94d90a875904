"""A store on a real S3 server, with its ledger on a real PostgreSQL server."""

import pickle

import pandas as pd
import pytest

from fairness_lib.records.output import Output
from fairness_lib.registry.approvals import published
from fairness_lib.storage.bundle import read_bundle
from fairness_lib.storage.store import Store
from support.commands import fairgate
from support.recorded import policy_with, record
from support.storage_servers import POSTGRES_PASSWORD, S3_SECRET

pytestmark = pytest.mark.server
DECISION = ("--by", "reviewer", "--reason", "Read the report.")


def test_the_whole_life_of_a_store_on_s3_and_postgresql(s3_url, postgres_url, monkeypatch):
    store = pickle.loads(pickle.dumps(Store.open(s3_url, postgres_url, create=True)))
    monkeypatch.setenv("PGPASSWORD", POSTGRES_PASSWORD)
    table = pd.DataFrame({"a": [1, 2]})
    store.remember("stage", ref := store.save(Output({}, {"rows": table})))
    assert store.load(store.cached("stage")).tables["rows"].equals(table)
    store.folder.write(f"artifacts/{store.parts(ref)['tables']['rows']}", b"cut short")
    assert store.cached("stage") is None

    for data in (1, 2):
        assert fairgate("approve", record(store, data)["run"], *DECISION, "--store", s3_url).status == 0
    assert fairgate("rollback", "loans", *DECISION, "--store", s3_url).status == 0
    assert fairgate("gc", "--store", s3_url, "--json").json["files"] == 0
    assert fairgate("gc", "--older-than", 0, "--store", s3_url, "--json").json["files"] == 4
    assert fairgate("verify", "--store", s3_url).status == 0
    version, run = published(store, "loans")
    assert (version, read_bundle(store, run.bundle)["model.json"]) == (1, b'{"data": 1}')

    store.folder.write(f"bundles/{run.bundle}/model.json", b"{}")
    assert fairgate("verify", "--store", s3_url).status == 3


def test_no_secret_is_stored_or_printed(s3_url, postgres_url):
    store = Store.open(s3_url, postgres_url, create=True)
    tables = {
        "data": {"source": "sftp://user:source-secret@files.invalid/a.csv", "label": "y", "favourable": [1]},
        "notify": {"webhook": "https://hooks.invalid/hook-secret"},
        "mlflow": {"tracking_uri": "https://user:mlflow-secret@mlflow.invalid/?token=query-secret"},
    }
    run = record(store, policy=policy_with(tables=tables))
    wrong = postgres_url.replace(POSTGRES_PASSWORD, "wrong-secret")
    elsewhere = f"{postgres_url}_other?password=option-secret"
    results = [
        fairgate(command, "--store", s3_url, "--ledger", ledger)
        for command in ("status", "verify")
        for ledger in (postgres_url, wrong, elsewhere)
    ]
    assert [result.status for result in results] == [0, 2, 2] * 2
    assert "password authentication failed" in results[1].err

    stored = [store.folder.read(file.name).decode("latin-1") for file in store.folder.files("")]
    everything = str([results, stored, store.links(), run, store, store.ledger])
    assert "files.invalid" in everything
    assert "mlflow.invalid" in everything
    assert not [secret for secret in (POSTGRES_PASSWORD, S3_SECRET, "-secret") if secret in everything]


def test_a_store_on_s3_needs_a_ledger(s3_url):
    with pytest.raises(ValueError, match="needs a ledger"):
        Store.open(s3_url, create=True)
    assert fairgate("status", "--store", s3_url, "--json").json["models"] == []
    assert Store.open(s3_url).folder.files("") == []


def test_a_store_without_its_tables_is_not_taken_for_an_empty_one(tmp_path, postgres_url):
    import psycopg

    record(Store.open(tmp_path, postgres_url, create=True))
    with psycopg.connect(postgres_url) as connection:
        connection.execute("DROP TABLE fairgate_entries, fairgate_schema")
    result = fairgate("status", "--store", tmp_path, "--ledger", postgres_url)
    assert result.status == 3
    assert "ledger is missing" in result.err


def test_reading_needs_only_select_and_deciding_only_insert(tmp_path, postgres_url):
    import psycopg

    run = record(Store.open(tmp_path, postgres_url, create=True))["run"]
    options = ("--store", tmp_path, "--ledger", postgres_url.replace("//fairgate:", "//member:"))
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(f"CREATE ROLE member LOGIN PASSWORD '{POSTGRES_PASSWORD}'")
        connection.execute("GRANT SELECT ON fairgate_entries, fairgate_schema TO member")
        assert fairgate("verify", *options).status == 0
        assert "permission denied" in fairgate("approve", run, *DECISION, *options).err
        connection.execute("GRANT INSERT ON fairgate_entries TO member")
    assert fairgate("approve", run, *DECISION, *options).status == 0
