"""Files that could be read as something else with no sign of it are read rightly, noted or refused."""

import shutil

import pandas as pd
import pyreadstat
import pytest
from deltalake import write_deltalake

from fairness_lib.data.tables.headers import Request
from fairness_lib.data.tables.reading import read_table, table_from_frame
from fairness_lib.data.tables.sources import find_files
from fairness_lib.data.tables.values import is_in_percent, to_numbers
from fairness_lib.errors import InputError
from fairness_lib.policy.inputs import FileFormat
from fairness_lib.statements import statement
from support.decided import COUNTS, DECIDED, audited, counts, notes
from support.tables import ingest_files, people

WRITERS = {"a.sav": pyreadstat.write_sav, "a.dta": pyreadstat.write_dta}
PERCENT = DECIDED.assign(d=DECIDED["d"].map({1: "80%", 0: "40%"}))


@pytest.mark.parametrize("name", WRITERS)
def test_a_list_of_codes_for_a_labelled_column_is_refused(tmp_path, name):
    frame = pd.concat([DECIDED.assign(status=1), DECIDED.assign(status=3, d=1)], ignore_index=True)
    frame = frame.assign(g=frame["g"].map({"a": 1, "b": 9}), age=frame.index)
    labels = {"status": {1: "Live", 3: "Pilot"}, "g": {1: "a", 9: "b"}, "age": {99: "Refused"}}
    WRITERS[name](frame, tmp_path / name, variable_value_labels=labels)
    for data, attribute, said in (
        ({"exclude": {"Status": [3]}}, None, "exclude lists 3.*List 'Pilot'"),
        ({"exclude": {"age": ["Refused"]}}, None, "List 99"),
        (None, {"missing": [9]}, "g.missing lists 9.*List 'b'"),
    ):
        with pytest.raises(InputError, match=said):
            audited(tmp_path, name, data, attribute)
    audit = audited(tmp_path, name, {"exclude": {"status": [3, "Pilot"]}})
    assert counts(audit) == COUNTS
    assert "exclude lists '3' for 'status', which no row has" in notes(audit)


def test_training_holds_lists_to_the_labels_and_notes_idle_ones(tmp_path):
    labels = {"status": {0: "Live", 1: "Pilot"}}
    frame = people().assign(status=[0, 0, 0, 1] * 50)
    pyreadstat.write_sav(frame, tmp_path / "a.sav", variable_value_labels=labels)
    with pytest.raises(InputError, match="List 'Pilot'"):
        ingest_files(tmp_path, {"source": "a.sav", "exclude": {"status": [1]}})
    dataset = ingest_files(tmp_path, {"source": "a.sav", "exclude": {"status": ["Pliot"]}})
    assert statement("idle_exclusion", column="status", values=["Pliot"]) in dataset.facts["notes"]


@pytest.mark.parametrize("place", ["latest.csv", "year=2024/latest.csv", "year=now/month=1/p.csv"])
@pytest.mark.parametrize("is_link", [False, True])
def test_a_copy_of_a_partition_s_file_is_read_once_or_noted(tmp_path, place, is_link):
    for path in (first := tmp_path / "year=2024/month=1/p.csv", second := tmp_path / place):
        path.parent.mkdir(parents=True, exist_ok=True)
    DECIDED.to_csv(first, index=False)
    second.symlink_to(first) if is_link else shutil.copy(first, second)
    audit = audited(tmp_path, ".")
    if is_link or "now" not in place:
        assert counts(audit) == COUNTS
        assert "is a copy of year=2024/month=1/p.csv" in notes(audit)
    else:
        assert (audit["rows"], "have the same bytes" in notes(audit)) == (160, True)


@pytest.mark.parametrize("key", ["favourable_from", "favourable_below"])
def test_percentages_are_not_cut_at_a_fraction(tmp_path, key):
    PERCENT.to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match=f"0.7 in decisions.{key} would mean 0.7%. For 70%, write 70"):
        audited(tmp_path, "a.csv", **{key: 0.7})
    with pytest.raises(InputError, match="cut_at would mean"):
        audited(tmp_path, "a.csv", None, {"column": "d", "cut_at": [0.5]}, **{key: 70})


@pytest.mark.parametrize("limit", [70, "median"])
def test_percentages_and_fractions_do_not_mix_across_files(tmp_path, limit):
    PERCENT.to_csv(tmp_path / "a.csv", index=False)
    DECIDED.assign(d=0.8).to_parquet(tmp_path / "b.parquet")
    with pytest.raises(InputError, match=r"mixes percentages such as '80%' with numbers such as 0\.8"):
        audited(tmp_path, ".", favourable_from=limit)


def test_percentages_mix_only_with_what_cannot_be_a_fraction():
    assert to_numbers(column := pd.Series(["0.5%", "0", "65"])).tolist() == [0.5, 0, 65]
    assert (is_in_percent(column), is_in_percent(pd.Series(["65", "a%", None]))) == (True, False)
    with pytest.raises(InputError, match="mixes"):
        to_numbers(pd.Series(["80%", "1"]))


@pytest.mark.parametrize(("missing", "ranges"), [(["Refused"], {}), ([9], {}), ([], {"kids": [9]})])
def test_one_refusal_does_not_change_how_other_rows_are_read(tmp_path, missing, ranges):
    labels = {"kids": {1: "0", 2: "1", 9: "Refused"}}
    for codes in ([1, 2], [1, 2, 9]):
        frame = pd.DataFrame({"kids": codes})
        pyreadstat.write_sav(frame, tmp_path / "a.sav", variable_value_labels=labels, missing_ranges=ranges)
        request = Request(("kids",), numeric=("kids",))
        table = read_table(find_files(["a.sav"], tmp_path), FileFormat(missing=missing), request)
        assert to_numbers(table["kids"].dropna()).tolist() == [0, 1]


def test_other_sheets_and_names_in_another_case_are_noted(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        DECIDED.to_excel(book, sheet_name="North", index=False)
        DECIDED.rename(columns={"d": "hired"}).to_excel(book, sheet_name="South", index=False)
        pd.DataFrame({"About": ["Some prose."]}).to_excel(book, sheet_name="Cover", index=False)
    shutil.copy(tmp_path / "a.xlsx", tmp_path / "B.XLSX")
    said = notes(audited(tmp_path, "*.xlsx"))
    assert "sheet 'North' was read, and not 'South'." in said
    assert "Not read: B.XLSX (its letter case" in said


def test_links_to_a_delta_table_s_files_follow_its_log(tmp_path):
    write_deltalake(tmp_path / "t", DECIDED.assign(d=1))
    write_deltalake(tmp_path / "t", DECIDED, mode="overwrite")
    (tmp_path / "links").mkdir()
    for number, path in enumerate(list((tmp_path / "t").glob("*.parquet"))):
        path.symlink_to(path.rename(tmp_path / f"cached-{number}"))
        (tmp_path / f"links/{number}.parquet").symlink_to(f"../t/{path.name}")
    assert counts(audited(tmp_path, "links")) == counts(audited(tmp_path, "t")) == COUNTS


def test_a_missing_number_matches_in_any_spelling():
    frame = pd.DataFrame({"x": ["-99.90", "-9.99E1", "+7.0", "7", "007", "-99.09", "70", "7%"]})
    table = table_from_frame(frame, FileFormat(missing=[-99.9, 7]), Request(("x",)))
    assert table["x"].dropna().tolist() == ["007", "-99.09", "70", "7%"]
