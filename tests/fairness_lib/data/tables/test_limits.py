"""Input beyond the limits is refused with a remedy, and no table ends in a traceback."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fairness_lib import limits
from fairness_lib.data.checks import representation
from fairness_lib.data.checks.profile import profile_of
from fairness_lib.data.tables import delimited, reading, source_file
from fairness_lib.data.tables.headers import Request
from fairness_lib.data.tables.reading import read_table
from fairness_lib.data.tables.sources import find_files
from fairness_lib.errors import InputError
from fairness_lib.policy.inputs import FileFormat
from fairness_lib.policy.loading import parse_policy
from fairness_lib.policy.training import CHECKS
from support.tables import ingest_files, ingest_frame, people, policy_text

FRAME = people(60)


def test_too_many_columns(tmp_path):
    wide = pd.DataFrame(np.zeros((60, limits.MAX_COLUMNS), int))
    FRAME.join(wide).to_csv(tmp_path / "people.csv", index=False)
    with pytest.raises(InputError, match="2,006 columns, and the limit is 2,000"):
        ingest_files(tmp_path)


@pytest.mark.parametrize(
    ("rows", "column", "values", "said"),
    [
        (limits.MAX_GROUPS + 1, "sex", "p{}".format, "If this is an id"),
        (60, "sex", float, "set cut_at"),
        (limits.MAX_CATEGORIES + 1, "town", "p{}".format, "set it as id; otherwise drop it"),
    ],
)
def test_too_many_values(rows, column, values, said):
    with pytest.raises(InputError, match=f"'{column}'.*{said}"):
        ingest_frame(people(rows).assign(**{column: list(map(values, range(rows)))}))


def test_a_file_that_unpacks_too_far(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "EXPANSION_FLOOR_BYTES", 2**20)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(FRAME.to_csv().encode() + b"\n" * 2**21))
    with pytest.raises(InputError, match="unpacks to over 200 times"):
        ingest_files(tmp_path, {"source": "a.csv.gz"})


def test_a_workbook_that_unpacks_too_far(tmp_path, monkeypatch):
    FRAME.to_excel(tmp_path / "a.xlsx")
    monkeypatch.setattr(source_file, "MAX_WHOLE_BYTES", (tmp_path / "a.xlsx").stat().st_size + 1)
    with pytest.raises(InputError, match="Save it as CSV or Parquet"):
        ingest_files(tmp_path, {"source": "a.xlsx"})


def test_a_line_without_end(tmp_path):
    (tmp_path / "people.csv").write_bytes(b"a" * 10 * limits.MAX_LINE_BYTES)
    with pytest.raises(InputError, match="a line is longer"):
        ingest_files(tmp_path)


def read_or_explained(folder, data, **tables):
    """Works out every check's figures; validating them is slow, and is tested elsewhere."""
    try:
        dataset = ingest_files(folder, data, **tables)
        policy = parse_policy(policy_text(data, **tables), folder=folder)
        if not representation.essential_failures(dataset, policy):
            live = json.loads(json.dumps(profile_of(dataset), allow_nan=False))
            inspection = representation.Inspection(dataset, policy, live)
            measured = filter(None, (getattr(inspection, name)() for name in CHECKS))
            assert all(np.isfinite(each["value"]) for check in measured for each in check.figures)
    except InputError as error:
        return folder.name in str(error)
    rows = dataset.facts["rows"]
    return rows["read"] == rows["excluded"] + len(dataset)


CELLS = st.sampled_from(
    [
        "", " ", "0", "1", "-0", "007", "1e999", "9" * 30, "1,5", "1.234,5", "nan", "inf", "TRUE", "false",
        "yes", "no", "(unknown)", "2024-02-30", "0001-01-01", "9999-12-31", "13/01/24", "01/13/24", "test",
        "2024-01-01T00:00+25:00", "May 5, 2024", '"', "a\nb", "=1+1", "٣", "²", "ß", "\u200b", "person",
    ]
)  # fmt: skip
KEYS = [
    {}, {"id": None}, {"time": "applied", "test": "latest"}, {"time": "applied", "window": "30 days"},
    {"weight": "income"}, {"categorical": ["income"]}, {"missing": [0, "no"]}, {"decimal": ","},
    {"split": "town"}, {"date_format": "%d%"}, {"id": None, "row_id": "person"}, {"exclude": {"town": [""]}},
]  # fmt: skip
TABLES = [
    {},
    {"sensitive": {"sex": {}, "income": {"cut_at": [1]}}},
    {"sensitive": {"sex": {"related": ["town"]}}},
    {"decisions": {"column": "income", "favourable_from": "median"}},
    {
        "rule": [
            {"metric": "equalized_odds", "by": "sex", "min_ratio": 0.8, "within": "town", "given": "income"}
        ]
    },
]
FUZZ = settings(
    max_examples=60, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


@FUZZ
@given(
    st.lists(
        st.tuples(
            st.sampled_from(list(FRAME)), st.sampled_from([1, 2, 60]), st.lists(CELLS, min_size=1, max_size=3)
        ),
        max_size=2,
    ),
    st.sampled_from(KEYS),
    st.sampled_from(TABLES),
)
def test_no_cell_ends_in_a_traceback(tmp_path, changes, data, tables):
    frame = FRAME.astype(str)
    for column, step, cells in changes:
        frame.loc[::step, column] = np.resize(cells, 60 // step)
    frame.to_csv(tmp_path / "people.csv", index=False)
    assert read_or_explained(tmp_path, data, **tables)


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.jsonl", "a.parquet", "a.xlsx"])
def test_no_damaged_bytes_end_in_a_traceback(tmp_path, name):
    writers = {
        ".jsonl": lambda to: FRAME.astype(str).to_json(to, orient="records", lines=True),
        ".parquet": FRAME.to_parquet,
        ".xlsx": FRAME.to_excel,
    }
    path = tmp_path / name
    writers.get(path.suffix, FRAME.to_csv)(path)
    sound = path.read_bytes()

    @settings(FUZZ, max_examples=FUZZ.max_examples // 4)
    @given(
        st.integers(0, len(sound)),
        st.sampled_from([0, 1, 4, 10**6]),
        st.binary(max_size=4) | st.sampled_from([b'"', b"\n", b";", b","]),
    )
    def damage(place, cut, inserted):
        path.write_bytes(sound[:place] + inserted + sound[place + cut :])
        assert read_or_explained(tmp_path, {"source": name})

    damage()


def test_a_parquet_file_with_too_many_cells_is_refused_unread(tmp_path, monkeypatch):
    pd.DataFrame({"a": range(60), "b": range(60)}).to_parquet(tmp_path / "rows.parquet")
    files = find_files(["rows.parquet"], tmp_path)
    monkeypatch.setattr(reading, "MAX_CELLS", 100)
    assert len(read_table(files, FileFormat(), Request(("a",)))) == 60
    with pytest.raises(InputError, match="120 cells to read, and the limit is 100"):
        read_table(files, FileFormat(), Request(others=True))
