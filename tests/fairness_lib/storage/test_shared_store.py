"""A store on a real S3 server, with its ledger on a real PostgreSQL server."""

import os
import pickle
import socket

import pandas as pd
import pytest

from fairness_lib.data.tables.headers import Request
from fairness_lib.data.tables.reading import read_table
from fairness_lib.data.tables.sources import find_files
from fairness_lib.errors import InputError, is_transient
from fairness_lib.governance.state import publication
from fairness_lib.policy.inputs import FileFormat
from fairness_lib.records.output import Output
from fairness_lib.storage.folder import Folder
from fairness_lib.storage.store import Store, read_bundle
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
    version, run = publication(store, "loans")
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


def test_a_database_in_sql_ascii_works(tmp_path, postgres_server):
    import psycopg

    with psycopg.connect(f"{postgres_server}/postgres", autocommit=True) as connection:
        connection.execute("CREATE DATABASE bytes ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0")
    options = ("--store", tmp_path, "--ledger", f"{postgres_server}/bytes")
    run = record(Store.open(tmp_path, options[-1], create=True))["run"]
    assert fairgate("approve", run, "--by", "Zoë 李", "--reason", "Geprüft.", *options).status == 0
    assert fairgate("history", "loans", "--json", *options).json["events"][-1]["by"] == "Zoë 李"
    assert fairgate("verify", *options).status == 0


def test_a_missing_grant_on_the_schema_is_named(tmp_path, postgres_url):
    import psycopg

    guest = postgres_url.replace("//fairgate:", "//guest:")
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(f"CREATE ROLE guest LOGIN PASSWORD '{POSTGRES_PASSWORD}'")
        for right in ("CREATE", "USAGE"):
            connection.execute(f"REVOKE {right} ON SCHEMA public FROM PUBLIC")
            with pytest.raises(InputError, match="GRANT USAGE, CREATE") as refusal:
                Store.open(tmp_path, guest, create=True)
        connection.execute(str(refusal.value).rpartition("there: ")[2])
        record(Store.open(tmp_path, guest, create=True))
        connection.execute("REVOKE USAGE ON SCHEMA public FROM guest")
    result = fairgate("status", "--store", tmp_path, "--ledger", guest)
    assert (result.status, "needs USAGE" in result.err) == (2, True)


@pytest.fixture(params=["no credentials", "wrong key", "away"])
def s3_fault(request, s3_url, monkeypatch, tmp_path):
    """A file in the loopback bucket, and then a fault. Yields whether that may pass."""
    import s3fs

    Folder(s3_url).write("rows.csv", b"sex,hired\nf,1\nm,0\n")
    (file,) = find_files([s3_url], tmp_path)
    for name in [name for name in os.environ if name.startswith(("AWS_CONTAINER", "AWS_WEB", "AWS_PROFILE"))]:
        monkeypatch.delenv(name)
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))  # Ours, and not listening.
        if request.param == "away":
            for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
                monkeypatch.setenv(name, f"http://127.0.0.1:{silent.getsockname()[1]}")
        elif request.param == "wrong key":
            monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
        else:
            monkeypatch.delenv("AWS_ACCESS_KEY_ID")
            monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
        s3fs.S3FileSystem.clear_instance_cache()
        yield file, request.param == "away"
    s3fs.S3FileSystem.clear_instance_cache()


def test_a_fault_of_s3_is_a_message_and_transient_only_if_it_may_pass(s3_url, s3_fault, tmp_path):
    file, may_pass = s3_fault
    for attempt in (
        lambda: find_files([s3_url], tmp_path),
        lambda: find_files([f"{s3_url}/*.csv"], tmp_path),
        file.digest,
        lambda: read_table([file], FileFormat(), Request(others=True)),
        lambda: Store.open(s3_url),
    ):
        with pytest.raises(InputError, match="AWS_ENDPOINT_URL" if may_pass else "credentials") as error:
            attempt()
        assert is_transient(error.value) == may_pass
    for arguments in (("status", "--store", s3_url), ("predict", "m", file.url, "-o", tmp_path / "out.csv")):
        assert fairgate(*arguments).status == 2


def test_a_download_of_a_store_on_s3_is_a_copy(s3_url, postgres_url, tmp_path):
    record(store := Store.open(s3_url, postgres_url, create=True))
    for file in store.folder.files(""):
        Folder(str(tmp_path)).write(file.name, store.folder.read(file.name))
    with pytest.raises(InputError, match="is a copy of s3://"):
        record(Store.open(tmp_path, postgres_url), 2)
