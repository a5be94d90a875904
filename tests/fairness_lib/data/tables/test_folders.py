"""All that a folder or a glob holds is read, refused or noted, and a table with a log is read by its log."""

import json
import os
import sys

import fsspec
import pandas as pd
import pytest
from deltalake import DeltaTable, write_deltalake

from fairgate.tasks.arrival import fingerprint
from fairness_lib.data.tables.headers import Request
from fairness_lib.data.tables.reading import read_table
from fairness_lib.data.tables.sources import Snapshot, find_files
from fairness_lib.errors import InputError
from fairness_lib.policy.inputs import FileFormat
from support.decided import COUNTS, DECIDED, audited, counts, notes

A, B = DECIDED[:40], DECIDED[40:]


def save(path, frame):
    path.parent.mkdir(parents=True, exist_ok=True)
    (frame.to_parquet if path.suffix == ".parquet" else frame.to_csv)(path, index=False)


@pytest.mark.parametrize("source", ["data", "data/**/*.csv", "data/*/?.csv", "d?ta/**"])
def test_a_linked_folder_is_read_once_whatever_loops_it_has(tmp_path, source):
    save(tmp_path / "data/2024/a.csv", A)
    save(tmp_path / "archive/b.csv", B)
    for link, target in {
        "2025": "../archive",
        "0-latest": "2024",
        "up": "..",
        "2025/back": "../data",
    }.items():
        (tmp_path / "data" / link).symlink_to(target)
    assert [file.basename for file in find_files([source], tmp_path)] == ["a.csv", "b.csv"]
    assert counts(audit := audited(tmp_path, source)) == COUNTS
    assert "0-latest" in notes(audit)


@pytest.mark.parametrize("source", ["data", "data/**/*.csv", "data/*.csv"])
@pytest.mark.parametrize("target", ["gone", "b.csv"])
def test_a_broken_link_is_refused(tmp_path, source, target):
    save(tmp_path / "data/a.csv", DECIDED)
    (tmp_path / "data/b.csv").symlink_to(target)
    with pytest.raises(InputError, match=f"b.csv: this is a link to {target}, which cannot be read"):
        find_files([source], tmp_path)


def test_a_closed_folder_is_refused_only_where_it_could_hold_a_match(tmp_path, monkeypatch):
    save(tmp_path / "data/a.csv", A)
    save(tmp_path / "data/closed/b.csv", B)

    def listdir(path, real=os.listdir):
        if path.endswith("closed"):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    monkeypatch.setattr(os, "listdir", listdir)
    for source in ("data", "data/**/*.csv", "data/*/*.csv"):
        with pytest.raises(InputError, match=r"Permission denied.*closed"):
            find_files([source], tmp_path)
    assert len(find_files(["data/*.csv"], tmp_path)) == 1


def test_what_is_passed_over_is_noted_by_every_reader(tmp_path):
    loud, quiet = ["b.bak", "c.avro", "_old.csv", "e.csv.part"], [".f.csv", "_SUCCESS", "~$g.xlsx"]
    save(tmp_path / "a.csv", DECIDED)
    for name in loud + quiet:
        save(tmp_path / name, B)
    audit = audited(tmp_path, ".")
    assert counts(audit) == COUNTS
    table = read_table(find_files(["."], tmp_path), FileFormat(), Request(("g",)))
    for said in (notes(audit), " ".join(table.notes)):
        assert [name for name in loud + quiet if name in said] == loud


def test_a_glob_notes_a_folder_that_it_matches_and_one_table_saved_twice(tmp_path):
    for name in ("a.csv", "a.parquet", "more/b.csv"):
        save(tmp_path / name, DECIDED)
    said = " ".join(Snapshot.take(["*"], tmp_path).notes)
    assert "Not read: more (a folder" in said
    assert "a.csv and a.parquet" in said


@pytest.mark.parametrize("ending", ["parquet", "csv"])
@pytest.mark.parametrize("source", ["data", "data/*", "data/*/*/*"])
def test_partitions_are_columns_and_equal_parts_are_no_copies(tmp_path, ending, source):
    for group in ("a", "b%2Fc", "__HIVE_DEFAULT_PARTITION__"):
        save(tmp_path / f"data/_year=2024/g={group}/part-0.{ending}", A[["d"]])
        save(tmp_path / f"data/_year=2024/g={group}/part-1.{ending}", A[["d"]][:0])
    (tmp_path / f"data/_year=2024/g=a/part-2.{ending}").touch()
    audit = audited(tmp_path, source)
    assert (counts(audit), audit["ll144"][0]["unknown"]) == ({"a": (40, 20), "b/c": (40, 20)}, 40)
    assert "No rows in" in notes(audit)
    before = Snapshot.take([source], tmp_path)
    assert set(read_table(before.files, FileFormat(), Request(("_year",)))["_year"]) == {"2024"}
    (tmp_path / "data/_year=2024").rename(tmp_path / "data/_year=2025")
    assert Snapshot.take([source], tmp_path).digest != before.digest


def test_a_loose_file_beside_partitions(tmp_path):
    save(tmp_path / "a.csv", A)
    save(tmp_path / "year=2025/b.csv", B)
    table = read_table(find_files(["."], tmp_path), FileFormat(), Request(others=True))
    assert table["year"].isna().tolist() == [True] * 40 + [False] * 40


def test_one_row_with_no_header_is_no_empty_part(tmp_path):
    (tmp_path / "1.csv").write_text("a,1\n")
    (tmp_path / "2.csv").write_text("a,0\nb,1\n")
    assert counts(audited(tmp_path, ".", {"columns": ["g", "d"]})) == {"a": (2, 1), "b": (1, 1)}


def test_partitions_at_a_url(tmp_path):
    DECIDED.to_parquet(url := f"memory://{tmp_path.name}/data", partition_cols=["g"])
    try:
        assert counts(audited(tmp_path, url)) == counts(audited(tmp_path, f"{url}/*/*.parquet")) == COUNTS
    finally:
        fsspec.filesystem("memory").rm(url, recursive=True)


@pytest.mark.parametrize("source", ["lake/t", "lake", "lake/*", "lake/t/**/*.parquet", "link"])
def test_a_delta_table_is_its_current_version(tmp_path, source):
    spaced = DECIDED.assign(place="a b/%")
    write_deltalake(table := tmp_path / "lake/t", spaced.assign(d=1), partition_by=["place", "g"])
    write_deltalake(table, spaced, mode="overwrite")
    (tmp_path / "link").symlink_to(next(table.glob("place=*")))
    assert counts(audit := audited(tmp_path, source)) == COUNTS
    assert "2 files outside version 1" in notes(audit)


def test_hashes_follow_the_log_and_a_new_column_is_missing_in_old_files(tmp_path):
    def state():
        return Snapshot.take(["t"], tmp_path).digest, fingerprint(find_files(["t"], tmp_path, required=False))

    write_deltalake(tmp_path / "t", A)
    first, (old,) = state(), (tmp_path / "t").glob("*.parquet")
    write_deltalake(tmp_path / "t", B.assign(x=2.5), mode="append", schema_mode="merge")
    table = read_table(find_files(["t"], tmp_path), FileFormat(), Request(("x",), others=True))
    assert (table["x"].isna().sum(), (table["x"] == 2.5).sum()) == (40, 40)
    assert not set(state()) & set(first)
    DeltaTable(tmp_path / "t").restore(0)
    assert state() == first
    old.unlink()
    with pytest.raises(InputError, match="no such data file"):
        find_files(["t/nothing*"], tmp_path)
    with pytest.raises(InputError, match="which is not there"):
        find_files(["t"], tmp_path)


@pytest.mark.parametrize("feature", ["deletionVectors", "columnMapping"])
def test_a_delta_table_whose_files_are_not_its_rows_is_refused(tmp_path, feature):
    write_deltalake(tmp_path, DECIDED)
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7}
    protocol |= {"readerFeatures": [feature], "writerFeatures": [feature]}
    (tmp_path / f"_delta_log/{1:020}.json").write_text(json.dumps({"protocol": protocol}))
    with pytest.raises(InputError, match=f"Delta Lake table that fairgate cannot read.*{feature}"):
        find_files(["."], tmp_path)


@pytest.mark.parametrize("source", [".", "t/data", "t/data/*.parquet", "t/data/a.parquet"])
@pytest.mark.parametrize(
    ("log", "said"),
    [
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("_spark_metadata/0", "Spark stream"),
        ("_delta_log/0.json", "pip install deltalake"),
    ],
)
def test_a_log_that_cannot_be_read_is_refused(tmp_path, monkeypatch, source, log, said):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    save(tmp_path / "t/data/a.parquet", DECIDED)
    save(tmp_path / "t" / log, pd.DataFrame({"x": [1]}))
    with pytest.raises(InputError, match=said):
        find_files([source], tmp_path)


@pytest.mark.server
def test_a_delta_table_on_a_plain_http_s3_server(tmp_path, s3_url):
    write_deltalake(tmp_path / "t", A)
    write_deltalake(tmp_path / "t", DECIDED, mode="overwrite")
    fsspec.filesystem("s3").put(str(tmp_path / "t"), f"{s3_url}/t", recursive=True)
    assert counts(audited(tmp_path, f"{s3_url}/t")) == COUNTS
