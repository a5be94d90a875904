"""A query's rows, from SQLite and a real PostgreSQL server, are read as those of a file."""

import gc
import pickle
import shutil
import socket
import sys
import tempfile
import uuid
from datetime import UTC, date, datetime
from pathlib import Path

import pandas as pd
import pytest
import sqlalchemy as sql
from pyarrow import parquet

from fairgate.flows.monitoring import find_windows
from fairgate.tasks.arrival import require_monitor_places, wait_until_settled
from fairness_lib.data.simulation import loans
from fairness_lib.data.tables import database
from fairness_lib.data.tables.headers import Request
from fairness_lib.data.tables.reading import read_table
from fairness_lib.data.tables.sources import Snapshot, find_files
from fairness_lib.errors import InputError, is_transient
from fairness_lib.governance.recording import propose
from fairness_lib.jobs import review
from fairness_lib.jobs.run import retrain
from fairness_lib.policy.inputs import FileFormat
from fairness_lib.policy.loading import load_policy
from fairness_lib.storage.store import Store
from support.commands import fairgate
from support.published import publish
from support.storage_servers import POSTGRES_PASSWORD
from support.tables import policy_text

EVERYONE = "select * from people"
HERE = Path()


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.server)])
def url(request, tmp_path, monkeypatch):
    monkeypatch.setattr(database, "BATCH_ROWS", 700)
    monkeypatch.setattr(database, "SORTED_ROWS", 1000)
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/warehouse.db"
    return request.getfixturevalue("postgres_url")


def engine(url):
    return sql.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sql.NullPool)


def fill(url, rows):
    rows.to_sql("people", engine(url), index=False, if_exists="replace")


def selected(url, query, **options):
    (file,) = find_files([url], HERE, query, **options)
    return parquet.read_table(file.url)


def test_the_same_rows_in_another_order_are_the_same_data(url):
    fill(url, rows := loans(rows=2500))
    rising, falling, doubled, edited = (
        Snapshot.take([url], HERE, query, sort=True)
        for query in (
            f"{EVERYONE} order by applicant",
            f"{EVERYONE} order by applicant desc",
            f"{EVERYONE} union all {EVERYONE}",
            f"{EVERYONE} order by applicant limit 2499",
        )
    )
    assert rising.digest == falling.digest == Snapshot.take([url], HERE, EVERYONE).digest
    assert len({rising.digest, doubled.digest, edited.digest}) == 3
    first, second = (pd.read_parquet(each.files[0].url) for each in (rising, falling))
    assert first.equals(second)
    assert sorted(first["applicant"]) == sorted(rows["applicant"])


def test_a_column_takes_the_type_of_all_its_batches(url):
    fill(url, pd.DataFrame({"n": range(2000)}))
    late = "case when n < 1999 then null else 7 end as late"
    query = f"select {late}, case when n < 1999 then n else 0.5 end as part, null as never from people"
    table = selected(url, f"{query} order by n")
    assert list(map(str, table.schema.types)) == ["int64", "double", "string"]
    assert table.to_pylist()[-2:] == [
        {"late": None, "part": 1998, "never": None},
        {"late": 7, "part": 0.5, "never": None},
    ]


def test_a_join_may_give_its_key_twice(url):
    fill(url, pd.DataFrame({"n": range(5), "m": range(5, 10)}))
    files = find_files([url], HERE, "select * from people a join people b on a.n = b.n", sort=True)
    frame = read_table(files, FileFormat(), Request(others=True)).frame
    assert sorted(frame.to_numpy().tolist()) == [[n, n + 5] for n in range(5)]


def test_text_in_a_late_batch_of_numbers_stays_text(tmp_path):
    fill(url := f"sqlite:///{tmp_path}/a.db", pd.DataFrame({"n": range(database.BATCH_ROWS + 1)}))
    query = f"select case when n < {database.BATCH_ROWS} then n else '007' end as code from people"
    assert selected(url, query)["code"].to_pylist()[-2:] == [str(database.BATCH_ROWS - 1), "007"]


@pytest.mark.server
def test_the_types_of_postgresql(postgres_url):
    key = uuid.uuid4()
    cells = {
        "0.70::numeric(5, 2)": 0.7,
        "12::numeric": 12,
        "0::numeric(20, 10)": 0.0,
        "0.7::real": 0.7,
        "12345678901234567890::numeric": "12345678901234567890",
        "date '2024-02-01'": date(2024, 2, 1),
        "timestamp '2024-02-01 10:00:00.5'": datetime(2024, 2, 1, 10, 0, 0, 500_000),
        "timestamptz '1880-02-01 10:00+02'": datetime(1880, 2, 1, 8, tzinfo=UTC),
        "true": True,
        f"'{key}'::uuid": str(key),
        "'50% :of; it'": "50% :of; it",
    }
    columns = ", ".join(f"{cell} as c{i}" for i, cell in enumerate(cells))
    query = f"select {columns} union all select {', '.join(['null'] * len(cells))};"
    full, blank = selected(f"{postgres_url}?options=-ctimezone%3DEurope/Berlin", query).to_pylist()
    assert [(type(cell), cell) for cell in full.values()] == [(type(cell), cell) for cell in cells.values()]
    assert set(blank.values()) == {None}


@pytest.mark.parametrize(
    "query",
    [
        "delete from people",
        "select 1; delete from people",
        "with kept as (select 1) delete from people returning *",
        "with gone as (delete from people returning *) select * from gone",
        "select * into copied from people",
    ],
)
def test_a_query_cannot_write(url, query):
    fill(url, pd.DataFrame({"n": range(5)}))
    with pytest.raises(InputError, match=r"only reads|the query failed"):
        selected(url, query)
    assert len(selected(url, f"-- it's everyone;\n{EVERYONE}")) == 5
    assert sql.inspect(engine(url)).get_table_names() == ["people"]


@pytest.mark.server
def test_nor_can_a_function_that_it_calls(postgres_url):
    with engine(postgres_url).begin() as connection:
        connection.exec_driver_sql("create sequence numbers")
    with pytest.raises(InputError, match="read-only transaction"):
        selected(postgres_url, "select nextval('numbers')")


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ("select * from nobody", "the query failed: .*nobody"),
        (f"{EVERYONE} where n < 0", "the query gave no rows"),
        (None, "is a database. Set query"),
    ],
)
def test_a_bad_query_is_named(url, query, said):
    fill(url, pd.DataFrame({"n": range(5)}))
    with pytest.raises(InputError, match=said) as raised:
        selected(url, query)
    assert POSTGRES_PASSWORD not in str(raised.value)
    assert not is_transient(raised.value)


@pytest.mark.server
def test_a_database_that_cannot_be_opened(postgres_url, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        away = f"postgresql://me:hunter2@127.0.0.1:{closed.getsockname()[1]}/loans"
        for source, said in {
            away: "cannot be reached: .*refused",
            postgres_url.replace(POSTGRES_PASSWORD, "hunter2"): "password authentication failed.*PGPASSWORD",
            away.replace("hunter2", "a/hunter2"): "as %2F",
            away.replace("hunter2", "a@hunter2"): "as %40",
            away.replace("postgresql", "nosuch"): "the URL and its driver",
            "sqlite:///absent.db": "no such database",
            "rows.csv": "the source is a URL",
        }.items():
            with pytest.raises(InputError, match=said) as raised:
                find_files([source], tmp_path, "select 1")
            assert "hunter2" not in str(raised.value)
            assert is_transient(raised.value) == (source == away)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("scheme", "module", "said"),
    [
        ("postgres", "psycopg", r"postgresql needs the package psycopg: pip install 'psycopg\[binary\]'"),
        ("mysql+pymysql", "pymysql", "mysql needs the package pymysql, which is not installed"),
    ],
)
def test_an_absent_driver_is_named(scheme, module, said, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=said):
        find_files([f"{scheme}://me@warehouse.invalid/loans"], tmp_path, "select 1")


def test_the_rows_leave_the_disk_with_their_snapshot(url, tmp_path, monkeypatch):
    fill(url, pd.DataFrame({"n": range(5)}))
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    snapshot = Snapshot.take([url], HERE, EVERYONE)
    assert pickle.loads(pickle.dumps(snapshot)).digest == snapshot.digest
    gc.collect()
    assert [path.stat().st_mode & 0o77 for path in scratch.iterdir()] == [0]
    del snapshot
    assert not list(scratch.iterdir())


def test_a_run_and_its_next_look_record_the_queries_and_no_password(url, tmp_path):
    fill(url, loans(rows=3000).assign(n=range(3000)))
    first, later = (f"{EVERYONE} where n {sign} 1000" for sign in ("<", ">="))
    data = {"source": url, "query": first, "id": "applicant", "drop": ["n"]}
    text = policy_text(data, gate={"max_looks": 3}, mitigation={"budget": 1}, model={"kind": "linear"})
    (path := tmp_path / "policy.toml").write_text(text)
    policy, store = load_policy(path), Store.open(tmp_path / "store", create=True)
    assert wait_until_settled(policy, policy.file_sources) == []
    run, _ = review.submit(store, propose(store, retrain(store, policy, "ann")))
    assert run["policy"]["data"]["query"] == first
    extended = fairgate("extend", run["run"], url, "--query", later, "--store", store.location, "--json").json
    assert [file["query"] for file in extended["files"]] == [first, later]
    assert extended["rows"]["read"] == 3000
    assert "where n &gt;= 1000" in Path(extended["report"]).read_text()
    stored = (each.read_bytes() for each in (tmp_path / "store").rglob("*") if each.is_file())
    assert not any(POSTGRES_PASSWORD.encode() in content for content in stored)


def test_the_commands_give_what_they_give_for_a_file(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PGPASSWORD", POSTGRES_PASSWORD)
    live = publish(tmp_path, more=f'[monitor]\nsource = "{url}"\nquery = "{EVERYONE}"')
    fill(url, rows := loans(rows=1500, seed=5).sort_values("applicant", ascending=False))
    rows.to_csv("new.csv", index=False)
    ordered = (url, "--query", f"{EVERYONE} order by applicant desc")
    for name, source in {"file.csv": ["new.csv"], "database.csv": ordered}.items():
        assert fairgate("predict", "loans", *source, "-o", name, *live.options).status == 0
    assert Path("file.csv").read_text() == Path("database.csv").read_text()

    require_monitor_places(live.policy)
    (window,) = find_windows.fn(live.store, live.policy)
    shutil.copytree(live.store.location, "other")
    of_file = fairgate("monitor", live.path, "new.csv", "--store", "other", "--json").json
    monitored, again = (
        fairgate("monitor", live.path, *source, *live.options, "--json").json
        for source in (ordered, (url, "--query", f"{EVERYONE} order by applicant"))
    )
    assert monitored["audit"]["rules"] == of_file["audit"]["rules"]
    assert (monitored["data"], monitored["repeated"], again["repeated"]) == (
        window.snapshot.digest,
        False,
        True,
    )

    options = ("--label", "repaid", "--favourable", "yes", "--sensitive", "sex", "-o", "new/policy.toml")
    assert fairgate("init", url.replace(f"{tmp_path}/", ""), "--query", EVERYONE, *options).status == 0
    text = Path("new/policy.toml").read_text()
    assert POSTGRES_PASSWORD not in text
    assert fairgate("check", "new/policy.toml", "--json").json["rows"]["read"] == 1500
    Path("new/policy.toml").write_text(f'{text}\n[decisions]\ncolumn = "repaid"\nfavourable = ["yes"]')
    assert fairgate("audit", "new/policy.toml", "--json").json["rows"] == 1500
