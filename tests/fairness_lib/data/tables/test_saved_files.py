"""However a table was saved, it is read as the clean file is, or refused with the cause and the remedy."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from fairness_lib.data.dataset import TABLES
from fairness_lib.data.tables import delimited
from fairness_lib.errors import InputError
from fairness_lib.report.wording.table import say
from support.tables import ingest_files, people

FRAME = people(120)
CLEAN = FRAME.to_csv(index=False)
HEADER, BODY = CLEAN.split("\n", 1)


def saved(frame=FRAME, **options):
    return frame.to_csv(**{"index": False} | options)


def respelled(column, change):
    return FRAME.assign(**{column: FRAME[column].mask(FRAME.index % 4 == 0, FRAME[column].map(change))})


def read(folder, content, **data):
    (folder / "people.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return ingest_files(folder, data)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return read(tmp_path_factory.mktemp("clean"), CLEAN)


def assert_same(dataset, clean):
    for name in TABLES[:3]:
        found = getattr(dataset, name).rename(columns=str.lower)
        pd.testing.assert_frame_equal(found, getattr(clean, name), check_exact=True)


def test_the_clean_file_is_read_as_written(clean):
    assert clean.features["income"].tolist() == FRAME["income"].astype(np.float32).tolist()
    assert clean.features["applied"].tolist() == list(range(19723, 19723 + 120))
    assert clean.features["town"].tolist() == FRAME["town"].tolist()
    assert clean.groups["sex"].tolist() == FRAME["sex"].tolist()
    assert clean.targets["label"].tolist() == (FRAME["repaid"] == "yes").tolist()
    assert clean.facts["notes"] == []


TEXTS = {
    "semicolons": (saved(sep=";"), {}),
    "tabs": (saved(sep="\t"), {}),
    "bars": (saved(sep="|"), {}),
    "decimal commas": (saved(sep=";", decimal=","), {}),
    "quoted decimal commas": (saved(decimal=","), {}),
    "thousands": (saved(FRAME.assign(income=FRAME["income"].map("{:,.2f}".format))), {}),
    "byte-order mark": ("\ufeff" + CLEAN, {}),
    "windows line ends": (CLEAN.replace("\n", "\r\n"), {}),
    "old mac line ends": (CLEAN.replace("\n", "\r"), {}),
    "no last line end": (CLEAN.rstrip(), {}),
    "empty rows": (f"{HEADER}\n\n,,,,,\n{BODY}\n  \n,,,,,\n", {}),
    "title": (f"Loans, by sex\n\n{CLEAN}", {}),
    "padded title": (f"Loans,,,,,\n,,,,,\n{CLEAN}", {}),
    "repeated header": (f"{CLEAN}{HEADER}\n", {}),
    "index column": (saved(index=True), {}),
    "trailing separator": (CLEAN.replace("\n", ",\n"), {}),
    "other column order": (saved(FRAME.iloc[:, ::-1]), {}),
    "spaces": (CLEAN.replace(",", " , "), {}),
    "spaces before quotes": (saved(quoting=1).replace(",", ", "), {}),
    "header case": (f"{HEADER.upper()}\n{BODY}", {}),
    "label case": (saved(respelled("repaid", str.upper)), {}),
    "group case": (saved(respelled("sex", " {} ".format).replace(" male ", "MALE")), {}),
    "decomposed accents": (CLEAN.replace("ü", "u\u0308"), {}),
    "day first": (saved(date_format="%d/%m/%Y"), {}),
    "month first": (saved(date_format="%m/%d/%y"), {}),
    "named months": (saved(date_format="%d %b %Y"), {}),
    "equal column twice": (saved(pd.concat([FRAME, FRAME["income"]], axis=1)), {}),
    "true and false": (saved(FRAME.assign(repaid=FRAME["repaid"] == "yes")), {"favourable": [True]}),
    "1.0 for 1": (saved(FRAME.assign(repaid=(FRAME["repaid"] == "yes") * 1.0)), {"favourable": [1]}),
    "no header": (BODY, {"columns": list(FRAME)}),
    "comments": (f"# made today\n{CLEAN}# the end, at last\n", {"comment": "#"}),
    "windows-1252": (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
    "utf-16": (saved(sep="\t").encode("utf-16"), {"encoding": "utf-16"}),
    "a long cell": (saved(FRAME.assign(essay=["a" * 200_000] + [""] * 119)), {"drop": ["essay"]}),
}


@pytest.mark.parametrize("name", TEXTS)
def test_text_as_people_save_it(tmp_path, clean, name):
    content, keys = TEXTS[name]
    assert_same(read(tmp_path, content, **keys), clean)


def workbook_with_a_cover(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["Loans of 2024"]}).to_excel(book, sheet_name="Cover")
        FRAME.to_excel(book, sheet_name="Data", startrow=2, startcol=1, index=False)


WRITERS = {
    **{f"a.csv.{kind}": lambda path: FRAME.to_csv(path, index=False) for kind in ("gz", "bz2", "xz", "zip")},
    "a.TSV": lambda path: FRAME.to_csv(path, sep="\t", index=False),
    "a.parquet": lambda path: FRAME.to_parquet(path, index=True, row_group_size=50),
    "categories.parquet": lambda path: FRAME.astype({"sex": "category", "town": "category"}).to_parquet(path),
    "a.xlsx": lambda path: FRAME.to_excel(path, index=False),
    "cover.xlsx": workbook_with_a_cover,
    "a.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True, date_format="iso"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_other_formats(tmp_path, clean, name):
    WRITERS[name](tmp_path / name)
    assert_same(ingest_files(tmp_path, {"source": name}), clean)


def test_a_folder_of_mixed_files_with_a_copy_and_a_download_in_progress(tmp_path, clean):
    FRAME[:50].to_csv(tmp_path / "1.csv", index=False)
    FRAME[50:].to_parquet(tmp_path / "2.parquet")
    FRAME[:50].to_csv(tmp_path / "3.csv", index=False)
    (tmp_path / "4.csv.part").write_text("person,se")
    dataset = ingest_files(tmp_path, {"source": "."})
    assert_same(dataset, clean)
    assert dataset.facts["notes"] == [
        "Not read: 4.csv.part (named as unfinished).",
        "3.csv is a copy of 1.csv, so it was read once.",
    ]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "the file is empty"),
        (HEADER, "empty but for its header"),
        (BODY, "set columns"),
        (CLEAN.encode("cp1252"), "set encoding"),
        (CLEAN.encode("utf-16-le"), "encoding"),
        (CLEAN.replace("repaid", "repayed"), "no column 'repaid'. Did you mean 'repayed'?"),
        (CLEAN.replace("yes", "Y"), "never occurs in 'repaid'. It holds: 'Y', 'no'"),
        (CLEAN.replace("yes", "yes.", 1), "also holds 'yes.'"),
        (CLEAN + "00999,male\n", "line 122 has 2 fields"),
        (CLEAN.replace(",no\n", ',"no\n', 1), "never closed"),
        (CLEAN + "00999,male,NA,Zürich,2024-01-01,no\n", "row 121 has 'NA'. Correct it, or list it under"),
        (CLEAN + "00999,male,1,Zürich,soon,no\n", "should hold dates, and has 'soon'"),
        (CLEAN + ",male,1,Zürich,2024-01-01,no\n", "row 121 has none"),
        (saved(FRAME[:12], date_format="%d/%m/%Y"), "Set date_format"),
        (saved(FRAME.assign(income=[f"1,{n}" for n in range(200, 320)])), "set decimal"),
        (saved(pd.concat([FRAME, FRAME["income"] + 1], axis=1)), "'income' occurs twice"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 70 else "file",
)
def test_what_is_wrong_or_ambiguous_is_named(tmp_path, content, said):
    with pytest.raises(InputError, match=rf"people\.csv: .*{re.escape(said)}"):
        read(tmp_path, content)


def test_two_sheets_that_fit_need_the_sheet_key(tmp_path, clean):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        FRAME[:60].to_excel(book, sheet_name="Old", index=False)
        FRAME.to_excel(book, sheet_name="New", index=False)
    with pytest.raises(InputError, match="Set sheet"):
        ingest_files(tmp_path, {"source": "a.xlsx"})
    assert_same(ingest_files(tmp_path, {"source": "a.xlsx", "sheet": "New"}), clean)


@pytest.mark.parametrize("name", ["a.csv.gz", "a.csv.xz", "a.csv.zip", "a.parquet", "a.xlsx", "a.jsonl"])
def test_a_truncated_file_is_refused(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match=name):
        ingest_files(tmp_path, {"source": name})


def test_an_unused_header_may_occur_twice(tmp_path, clean):
    twice = pd.DataFrame([[1, 2]] * len(FRAME), columns=["note", "note"])
    assert_same(read(tmp_path, saved(pd.concat([FRAME, twice], axis=1)), drop=["note"]), clean)


def test_nothing_is_dropped_or_merged_silently(tmp_path):
    frame = respelled("sex", str.upper)
    frame.loc[1:2, "repaid"], frame.loc[3, "repaid"] = "", "pending"
    frame.loc[5, "sex"] = "male."
    notes = " ".join(map(say, read(tmp_path, f"Loans\n{saved(frame)}Total,,9,,,\n,,,,,\n").facts["notes"]))
    for said in ("1 line above", "1 empty row", "FEMALE = female", "3 rows with no label", "'pending'"):
        assert said in notes
    assert "the last row starts with 'Total'" in notes
    assert "'male.' look alike" in notes


def test_na_and_none_are_text_and_a_missing_group_is_counted(tmp_path):
    frame = FRAME.assign(sex=np.resize(["NA", "None", ""], 120))
    sizes = read(tmp_path, saved(frame)).groups["sex"].value_counts().to_dict()
    assert sizes == {"NA": 40, "None": 40, "(unknown)": 40}


def test_ids_and_codes_keep_their_leading_zeros(tmp_path):
    frame = FRAME.assign(person=np.resize(["7", "07", "007"], 120), town=np.resize(["02134", "2134"], 120))
    dataset = read(tmp_path, saved(frame))
    assert dataset.targets["key"].nunique() == 3
    assert dataset.features["town"].tolist() == frame["town"].tolist()


def test_a_long_file_read_in_pieces_equals_its_frame(tmp_path, monkeypatch):
    """Long columns of numbers take a quicker path than the short last piece."""
    monkeypatch.setattr(delimited, "_PIECE", 2**18)
    frame = people(9000).assign(code=[f"{n % 3000:05d}" for n in range(9000)], town="Upper\nTown, East")
    frame.loc[::7, "income"], frame.loc[5, "income"] = np.nan, -999
    dataset = read(tmp_path, saved(frame, na_rep="?"), missing=["?", -999])
    np.testing.assert_array_equal(
        dataset.features["income"], np.float32(frame["income"].replace(-999, np.nan))
    )
    assert dataset.features["code"].tolist() == frame["code"].tolist()
    assert set(dataset.features["town"]) == {"Upper Town, East"}
    with pytest.raises(InputError, match="row 1 has 'nan'"):
        read(tmp_path, saved(frame, na_rep="nan"))


@pytest.mark.parametrize(
    "kind",
    [
        pa.bool_(), pa.uint8(), pa.float16(), pa.decimal128(22, 2), pa.date32(), pa.timestamp("ns", "CET"),
        pa.time32("s"), pa.duration("s"), pa.large_string(), pa.binary(), pa.null(),
    ],
    ids=str,
)  # fmt: skip
def test_every_flat_parquet_type_can_be_a_feature(tmp_path, kind):
    numbers = pa.array([0, 1, None] * 40, pa.int32())
    steps = {pa.binary(): pa.string(), pa.timestamp("ns", "CET"): pa.int64(), pa.duration("s"): pa.int64()}
    column = pa.nulls(120) if kind == pa.null() else numbers.cast(steps.get(kind, pa.int32())).cast(kind)
    parquet.write_table(pa.Table.from_pandas(FRAME).append_column("odd", column), tmp_path / "a.parquet")
    odd = ingest_files(tmp_path, {"source": "a.parquet"}).features["odd"]
    assert (odd.nunique(), odd.isna().sum()) == ((0, 120) if kind == pa.null() else (2, 40))
