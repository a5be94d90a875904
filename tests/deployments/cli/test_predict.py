import gzip
import io

import numpy as np
import pandas as pd
import pytest

from fairness_lib import load_model
from fairness_lib.data.simulation import loans
from fairness_lib.data.tables import delimited
from support.commands import fairgate
from support.published import LOANS, publish

NEW = loans(rows=120, seed=4).assign(applicant=[f"{number:05d}" for number in range(120, 0, -1)])


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    return publish(tmp_path_factory.mktemp("live"), cutoffs={"female": 0.45, "male": 0.55})


def predict(live, path, *options):
    """The result, and the output as text if there is one."""
    output = path.with_name("out.csv")
    output.unlink(missing_ok=True)
    result = fairgate("predict", "loans", path, "--output", output, *live.options, *options)
    return result, output.read_text(encoding="utf-8") if output.exists() else None


def saved(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def expected(live, rows):
    return load_model("loans", live.store.location).predict(rows)


def assert_decides_as(live, rows, path, *options):
    result, text = predict(live, path, *options)
    assert result.status == 0, result.err
    answers = pd.read_csv(io.StringIO(text), dtype={"applicant": str})
    assert answers.to_dict("list") == expected(live, rows).to_dict("list")
    return result


def in_memory(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def csv(rows=NEW, **options):
    return rows.to_csv(index=False, **options)


SAVED = {
    "plain.csv": csv,
    "german.csv": lambda: csv(sep=";", decimal=","),
    "tabs.tsv": lambda: csv(sep="\t"),
    "packed.csv.gz": lambda: gzip.compress(csv().encode()),
    "windows.csv": lambda: csv(lineterminator="\r\n").encode("utf-8-sig"),
    "titled.csv": lambda: "Applications in May\n\n" + csv().replace("\n00100", "\n\n,,,,,,,,,\n00100"),
    "shouting.csv": lambda: csv().upper().replace(",", " , "),
    "other-columns.csv": lambda: csv(NEW.drop(columns="repaid").assign(note="a, b\nc").iloc[:, ::-1]),
    "table.parquet": NEW.to_parquet,
    "lines.jsonl": lambda: NEW.to_json(orient="records", lines=True),
    "book.xlsx": lambda: in_memory(lambda buffer: NEW.to_excel(buffer, index=False)),
}


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them_are_decided_alike(live, tmp_path, name):
    assert_decides_as(live, NEW, saved(tmp_path / name, SAVED[name]()))


def test_pieces_and_files_are_joined_in_order(live, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_PIECE", 500)
    (tmp_path / "rows").mkdir()
    saved(tmp_path / "rows/1.csv", csv(NEW[:70]))
    saved(tmp_path / "rows/2.csv", csv(NEW[70:], sep=";"))
    assert_decides_as(live, NEW, tmp_path / "rows")


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_other_outputs_hold_the_same(live, tmp_path, suffix):
    output = tmp_path / f"out.{suffix}"
    path = saved(tmp_path / "new.csv", csv())
    assert fairgate("predict", "loans", path, "-o", output, *live.options).status == 0
    answers = (
        pd.read_parquet(output) if suffix == "parquet" else pd.read_json(output, lines=True, dtype=False)
    )
    pd.testing.assert_frame_equal(answers, expected(live, NEW), check_dtype=False)


def test_the_fallback_is_counted_on_standard_error(live, tmp_path):
    rows = NEW.assign(sex=["X"] * 7 + ["male"] * 113)
    result = assert_decides_as(live, rows, saved(tmp_path / "new.csv", csv(rows)), "--json")
    assert "7 rows of a group" in result.err
    assert result.json["fallback"] == 7
    assert (result.json["rows"], result.json["version"]) == (120, 1)
    assert result.json["favourable"] == expected(live, rows)["favourable"].sum()


def test_ids_and_reasons_stay_text_in_a_spreadsheet(tmp_path):
    hostile = {"income": "=1+1"}
    live = publish(tmp_path, loans(rows=2000).rename(columns=hostile))
    rows = NEW.head(3).assign(applicant=["=1+1", "<script>alert(1)</script>", "@SUM(A1)"], income=20000)
    rows = rows.assign(credit_score=650, years_employed=11).rename(columns=hostile)
    _, text = predict(live, saved(tmp_path / "new.csv", csv(rows)), "--reasons")
    answers = pd.read_csv(io.StringIO(text))
    assert list(answers["applicant"]) == ["'=1+1", "<script>alert(1)</script>", "'@SUM(A1)"]
    assert set(answers["reason_1"]) == {"'=1+1"}


@pytest.mark.parametrize(
    ("content", "options", "named"),
    [
        (None, [], "no such data file"),
        ("", [], "empty"),
        (csv(NEW.head(0)), [], "empty but for its header"),
        (csv(NEW.drop(columns="savings")), [], "no column 'savings'"),
        (csv(NEW.assign(income=["1"] * 119 + ["lots"])), [], "row 120 has 'lots'"),
        (csv().encode("utf-16"), [], "--encoding"),
        (csv(), ["--decimal", ";"], "--decimal"),
        (csv(), ["--version", "9"], "no version 9"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_bad_input_exits_2_and_leaves_all_as_it_was(live, tmp_path, monkeypatch, content, options, named):
    monkeypatch.setattr(delimited, "_PIECE", 500)
    path = tmp_path / "new.csv" if content is None else saved(tmp_path / "new.csv", content)
    output = saved(tmp_path / "out.csv", "yesterday's")

    def everything():
        files = [*tmp_path.iterdir(), *live.path.parent.rglob("*")]
        return {each: each.read_bytes() for each in files if each.is_file()}

    before = everything()
    result = fairgate("predict", "loans", path, "-o", output, "--force", *live.options, *options)
    assert (result.status, result.out) == (2, "")
    assert named in result.err
    assert everything() == before


def test_an_unknown_model_or_store_is_named(live, tmp_path):
    arguments = saved(tmp_path / "new.csv", csv()), "-o", tmp_path / "out.csv"
    assert "Did you mean 'loans'" in fairgate("predict", "loan", *arguments, *live.options).err
    assert fairgate("predict", "loans", *arguments, "--store", tmp_path / "none").status == 2
    assert [path.name for path in tmp_path.iterdir()] == ["new.csv"]


def test_the_input_is_never_overwritten(live, tmp_path):
    path = saved(tmp_path / "new.csv", csv())
    (tmp_path / "link.csv").symlink_to(path)
    for data, output in [(path, path), (tmp_path / "link.csv", path), (tmp_path, path)]:
        result = fairgate("predict", "loans", data, "-o", output, *live.options)
        assert (result.status, path.read_text()) == (2, csv())


class TestTrainedWithNoHeader:
    @pytest.fixture(scope="class")
    @staticmethod
    def live(tmp_path_factory):
        keys = f'columns = {list(NEW)}\nmissing = ["?"]\ncomment = "|"'
        content = csv(loans(rows=2000), header=False, na_rep="?").encode()
        return publish(tmp_path_factory.mktemp("bare"), content, data=LOANS + keys)

    @pytest.mark.parametrize(
        "write",
        [
            lambda rows: "|a comment\n" + csv(rows, header=False, na_rep="?"),
            lambda rows: csv(rows.drop(columns="repaid"), header=False, na_rep="?"),
            lambda rows: csv(rows.iloc[:, ::-1], na_rep="?"),
        ],
        ids=["as in training", "without the label", "by header"],
    )
    def test_columns_are_found(self, live, tmp_path, write):
        rows = NEW.assign(income=NEW["income"].mask(NEW.index % 9 == 0))
        assert_decides_as(live, rows, saved(tmp_path / "new.csv", write(rows)))

    def test_another_order_can_be_stated(self, live, tmp_path):
        path = saved(tmp_path / "new.csv", csv(NEW.iloc[:, ::-1], header=False))
        assert predict(live, path)[0].status == 2
        assert_decides_as(live, NEW, path, "--columns", ",".join(NEW.columns[::-1]))


def dated(rows):
    """Accents and dates that both matter to the model."""
    random, repaid = np.random.default_rng(0), rows["repaid"] == "yes"
    days = random.integers(0, 250, len(rows)) + 100 * repaid
    town = np.where(random.random(len(rows)) < 0.3 + 0.4 * repaid, "Köln", "Gießen")
    return rows.assign(since=pd.Timestamp("2024-01-01") + pd.to_timedelta(days, unit="D"), town=town)


class TestTrainedOnAGermanExport:
    ROWS = dated(NEW)

    @staticmethod
    def export(rows):
        text = csv(rows, sep=";", decimal=",", date_format="%d/%m/%Y")
        return f"Anträge\n{text}".encode("cp1252")

    @pytest.fixture(scope="class")
    @classmethod
    def live(cls, tmp_path_factory):
        keys = 'separator = ";"\ndecimal = ","\nencoding = "cp1252"\nskip_rows = 1\ndate_format = "%d/%m/%Y"'
        return publish(tmp_path_factory.mktemp("de"), cls.export(dated(loans(rows=2000))), data=LOANS + keys)

    def test_a_file_saved_alike(self, live, tmp_path):
        assert_decides_as(live, self.ROWS, saved(tmp_path / "new.csv", self.export(self.ROWS)))

    @pytest.mark.parametrize("date_format", ["%Y-%m-%d", "%m/%d/%Y", "%d %b %Y"])
    def test_a_file_saved_otherwise(self, live, tmp_path, date_format):
        path = saved(tmp_path / "new.csv", csv(self.ROWS, date_format=date_format))
        assert_decides_as(live, self.ROWS, path)

    def test_what_a_file_leaves_open_is_read_as_in_training_unless_stated(self, live, tmp_path):
        row = self.ROWS.head(1).assign(debt_ratio=None, credit_score=680, years_employed=12, savings=9000)
        path = saved(tmp_path / "new.csv", csv(row.assign(income="60.000", since="01/12/2024"), sep=";"))
        december, january = pd.Timestamp("2024-12-01"), pd.Timestamp("2024-01-12")
        assert_decides_as(live, row.assign(income=60000, since=december), path)
        assert_decides_as(live, row.assign(income=60, since=december), path, "--decimal", ".")
        assert_decides_as(live, row.assign(income=60000, since=january), path, "--date-format", "%m/%d/%Y")

    def test_two_fitting_sheets_need_a_choice(self, live, tmp_path):
        with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
            self.ROWS[:10].to_excel(book, sheet_name="May", index=False)
            self.ROWS[10:].to_excel(book, sheet_name="June", index=False)
        result, text = predict(live, path)
        assert (result.status, text) == (2, None)
        assert "--sheet" in result.err
        assert_decides_as(live, self.ROWS[10:], path, "--sheet", "June")


def test_unknown_categories_are_counted_in_a_note(live, tmp_path):
    column = next(name for name in load_model("loans", live.store.location).decider.verbatim)
    renamed = NEW.assign(**{column: ["new name"] * 7 + [None] + list(NEW[column][8:])})
    result, _ = predict(live, saved(tmp_path / "renamed.csv", csv(renamed)), "--json")
    assert f"{column!r} has a value that the model does not know in 7 rows" in result.json["notes"][0]
    assert predict(live, saved(tmp_path / "plain.csv", csv()), "--json")[0].json["notes"] == []
