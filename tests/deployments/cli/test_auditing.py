import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

from fairgate.deployments.cli.auditing import _mapper
from support.audits import by_name, parity, selections
from support.commands import fairgate

EXAMPLES = Path(__file__).parents[3] / "examples"
POLICY = """name = "hiring"
[data]
source = "people.csv"
[sensitive]
g = {}
[decisions]
column = "hired"
favourable = ["yes"]
[[rule]]
metric = "demographic_parity"
by = ["g"]
min_ratio = 0.8
"""


def people(**groups):
    decisions, table = selections(**groups or {"a": (500, 1000), "b": (490, 1000)})
    return table.assign(hired=np.where(decisions, "yes", "no"))


def prepared(folder, table, *edits):
    """Writes the table, and the policy with each (old, new) replacement made."""
    table.to_csv(folder / "people.csv", index=False)
    text = POLICY
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    (folder / "policy.toml").write_text(text)
    return folder / "policy.toml"


def audit(policy, *options):
    return fairgate("audit", policy, "--store", policy.parent / "store", *options)


def example(name, folder, real_data):
    (folder / "data").symlink_to(real_data)
    (folder / name).write_text((EXAMPLES / name).read_text())
    return audit(folder / name, "--json")


def test_compas_counts_are_propublicas(tmp_path, real_data):
    result = example("compas-audit.toml", tmp_path, real_data)
    assert (result.status, result.json["verdict"], result.json["rows"]) == (3, "fail", 7214)
    groups = by_name(result.json["groups"], ["race"])
    counts = {name: [entry[cell] for cell in ("tp", "fn", "fp", "tn")] for name, entry in groups.items()}
    assert counts["African-American"] == [990, 805, 532, 1369]
    assert counts["Caucasian"] == [1139, 349, 461, 505]
    assert result.json["rules"][0]["unjudged"] == [["Asian"], ["Native American"]]


def test_ricci_figures(tmp_path, real_data):
    exams = example("ricci.toml", tmp_path, real_data).json["rules"][0]["strata"]
    captain, lieutenant = (by_name(exam["groups"], ["Race"]) for exam in exams)
    assert [(g["selected"], g["rows"]) for g in captain.values()] == [(3, 8), (3, 8), (16, 25)]
    assert [(g["selected"], g["rows"]) for g in lieutenant.values()] == [(6, 19), (3, 15), (25, 43)]
    assert round(exams[0]["observed"], 3) == 0.586
    assert (exams[0]["verdict"], exams[0]["observed_breach"]) == ("inconclusive", True)
    assert round(captain["B"]["against_reference"]["fisher_p"], 2) == 0.24


def test_all_46_impact_ratios_of_local_law_144(tmp_path, real_data):
    published, matched = (
        pd.read_csv(real_data / "ll144/worked_examples.csv", dtype={"published_ratio": str}),
        0,
    )
    for (kind, name), table in published.groupby(["example", "table"]):
        counts = {row.category: (row.k, row.n) for row in table.itertuples()}
        edits = [("[decisions]", "[gate]\nmin_group_share = 0\n[decisions]")]
        folder = tmp_path / f"{kind}-{name}"
        audit(prepared(tmp_path, people(**counts), *edits), "--ll144", folder)
        groups = by_name(parity(counts)["groups"])
        written = pd.read_csv(next(folder.glob("*.csv")), index_col="g")
        for row in table.itertuples():
            digits = len(row.published_ratio) - 2
            assert groups[row.category]["impact_ratio"] == pytest.approx(written.impact_ratio[row.category])
            matched += f"{written.impact_ratio[row.category]:.{digits}f}" == row.published_ratio
    assert matched == len(published) == 46


def test_scoring_tables_use_the_whole_median_and_count_small_and_unknown_categories(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "g": random.choice(["a", "b", "rare", None], 2000, p=[0.6, 0.33, 0.01, 0.06]),
            "sex": random.choice(["F", "M"], 2000),
            "hired": random.integers(0, 20, 2000),
        }
    )
    edits = ('favourable = ["yes"]', 'favourable_from = "median"'), ("g = {}", "g = {}\nsex = {}")
    document = audit(prepared(tmp_path, table, *edits), "--json", "--ll144", tmp_path / "tables").json
    assert [each["by"] for each in document["ll144"]] == [["g"], ["sex"], ["g", "sex"]]
    rates = (table.hired > table.hired.median()).groupby(table.g).mean()
    written = pd.read_csv(tmp_path / "tables/01-scoring-rates-by-g.csv", index_col="g")
    np.testing.assert_allclose(written.rate[rates.index], rates)
    assert written.impact_ratio["a"] == pytest.approx(rates["a"] / rates[["a", "b"]].max())
    assert written.excluded["rare"] is True
    assert np.isnan(written.impact_ratio["rare"])
    assert written.rows["(unknown)"] == table.g.isna().sum() == document["ll144"][0]["unknown"]
    assert "Scoring rates by g and sex" in Path(document["report"]).read_text()


def test_hostile_group_names_stay_text(tmp_path):
    names = ["=1+1", "<script>alert(1)</script>", "[bold]x[/]", "@SUM(A1)"]
    policy = prepared(tmp_path, people(**dict.fromkeys(names, (50, 100))))
    result = audit(policy, "--ll144", tmp_path / "tables", "--report", tmp_path / "page.html")
    assert all(name in result.out for name in names)
    assert "<script>alert" not in (tmp_path / "page.html").read_text()
    written = set(pd.read_csv(next((tmp_path / "tables").glob("*.csv"))).g)
    assert written == {"'=1+1", names[1], names[2], "'@SUM(A1)", "(unknown)"}
    assert not (tmp_path / "store").exists()


def test_a_pass_exits_0_and_imports_nothing_heavy(tmp_path):
    code = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr));"
        "from fairgate.deployments.cli import main; main()"
    )
    command = [sys.executable, "-c", code, "audit", prepared(tmp_path, people()), "--json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    document, modules = json.loads(done.stdout), set(done.stderr.split())
    assert (document["format"], document["verdict"]) == (1, "pass")
    assert Path(document["report"]).is_relative_to(tmp_path / ".fairgate")
    assert "pandas" in modules
    assert not modules & {"prefect", "torch", "great_expectations", "sklearn", "distributed"}


def test_group_probabilities_give_an_estimate_and_never_a_pass(tmp_path):
    table = people(a=(5000, 10_000))
    table["pa"] = np.random.default_rng(0).random(len(table)).round(2)
    table["pb"] = 1 - table.pa
    edit = "g = {}", 'g = { probabilities = { a = "pa", b = "pb" } }'
    policy = prepared(tmp_path, table, edit)
    document = audit(policy, "--json").json
    rule, group = document["rules"][0], by_name(document["groups"])["a"]
    assert group["selection_rate"] == pytest.approx(np.average(table.hired == "yes", weights=table.pa))
    assert (rule["verdict"], rule["estimated"], group["estimated"]) == ("inconclusive", True, True)
    assert document["rows"] == 10_000
    assert "only estimated" in audit(policy, "--ll144", tmp_path / "tables").err


def test_nothing_is_left_out_or_read_as_a_refusal_silently(tmp_path):
    table = people().assign(stayed=np.resize(["1", "0", "", "1"], 2000))
    table.loc[:9, "hired"], table.loc[10:14, "hired"] = "withdrew", "pending"
    table.loc[20, "g"], table.loc[21, "g"] = "a.", "ａ"
    edit = "[data]", '[data]\nlabel = "stayed"\nfavourable = [1]\nexclude = { hired = ["withdrew"] }'
    document = audit(prepared(tmp_path, table, edit), "--json").json
    assert (document["rows"], document["excluded"]) == (1990, 10)
    notes = " ".join(document["notes"])
    assert "'no', 'pending' count as unfavourable" in notes
    assert "'a', 'a.' look alike" in notes
    assert "498 rows with no label" in notes


def test_a_file_of_risks_and_features_serves_calibration_and_individual(tmp_path):
    random = np.random.default_rng(0)
    table = people(a=(0, 4000), b=(0, 4000)).assign(hired=random.random(8000))
    table = table.assign(repaid=(random.random(8000) > table.hired).astype(int), debt=table.hired * 1000)
    rule = '[[rule]]\nmetric = "{}"\nby = ["g"]\nmax_gap = 0.1\n'
    edits = [
        ("[data]", '[data]\nlabel = "repaid"\nfavourable = [1]\nfeatures = ["debt"]'),
        ('favourable = ["yes"]', "favourable_below = 0.5"),
        ("[[rule]]", rule.format("calibration") + rule.format("individual") + "[[rule]]"),
    ]
    rules = audit(prepared(tmp_path, table, *edits), "--json").json["rules"]
    assert [rule["verdict"] for rule in rules] == ["pass"] * 3


def test_numeric_predictions_are_audited(tmp_path):
    table = people().assign(hired=np.r_[np.arange(1000), np.arange(1000) + 300])
    edits = [
        ("[data]", '[data]\nbetter = "lower"'),
        ('favourable = ["yes"]', ""),
        ("demographic_parity", "distribution"),
        ("min_ratio = 0.8", "max_gap = 0.1"),
    ]
    rule = audit(prepared(tmp_path, table, *edits), "--json").json["rules"][0]
    assert (rule["verdict"], rule["affected"], rule["observed"]) == ("fail", ["b"], pytest.approx(0.3))


@pytest.mark.parametrize(
    ("table", "edit", "causes"),
    [
        (people(), ("people.csv", "peeple.csv"), ["peeple.csv", "no such data file"]),
        (people(), ('"hired"', '"hire"'), ["people.csv", "Did you mean 'hired'"]),
        (people(), ("min_ratio", "min_ration"), ["policy.toml", "Did you mean 'min_ratio'"]),
        (people(), ("min_ratio = 0.8", ""), ["needs a limit"]),
        (people(), ('"yes"', '"offer"'), ["people.csv", "never occurs", "'no', 'yes'"]),
        (people(), ('favourable = ["yes"]', "favourable_from = 5"), ["row 1 has 'yes'"]),
        (people(), ('[decisions]\ncolumn = "hired"\nfavourable = ["yes"]', ""), ["no [decisions]"]),
        (people(), ("[data]", '[data]\nexclude = { g = ["a", "b"] }'), ["no row to judge"]),
        (people(), ("[data]", '[data]\nid = "g"\nexclude = { g = ["a", "b"] }'), ["no row to judge"]),
        (people(), ("[data]", '[data]\nrow_id = "g"'), ["'a' occurs twice"]),
        (people(), ("min_ratio", 'reference = "c"\nmin_ratio'), ["'c', which has no rows"]),
        (people().iloc[:0], ("", ""), ["people.csv", "empty"]),
        (pd.DataFrame(), ("", ""), ["people.csv", "empty"]),
        (people().replace("no", ""), ("", ""), ["row 501 has no value"]),
        (people().assign(g=range(2000)), ("", ""), ["If this is an id"]),
    ],
)
def test_bad_input_exits_2_with_its_cause_and_writes_nothing(tmp_path, table, edit, causes):
    result = audit(prepared(tmp_path, table, edit), "--json", "--ll144", tmp_path / "tables")
    assert (result.status, result.out) == (2, "")
    assert all(cause in result.err for cause in causes), result.err
    assert {path.name for path in tmp_path.iterdir()} == {"people.csv", "policy.toml"}


def in_parts(folder, table):
    table.to_parquet(folder / "people.parquet", row_group_size=100)
    return prepared(folder, table, ("people.csv", "people.parquet"))


def test_an_error_in_a_later_part_names_the_row_of_the_file(tmp_path):
    table = people()
    table.loc[1750, "hired"] = None
    assert "row 1,751 has no value" in audit(in_parts(tmp_path, table)).err


def test_a_measurement_is_noticed_when_no_one_part_shows_it(tmp_path):
    assert (
        "set cut_at"
        in audit(in_parts(tmp_path, people().assign(g=np.arange(2000) // 100 * 2 + [0, 1] * 1000))).err
    )


@pytest.mark.server
def test_dask_counts_the_same_and_listens_on_loopback_only(tmp_path):
    distributed = pytest.importorskip("distributed")
    policy = in_parts(tmp_path, people())
    alone = audit(policy, "--json").json
    before = set(psutil.Process().net_connections())
    with _mapper("local"):
        opened = set(psutil.Process().net_connections()) - before
        assert {each.laddr.ip for each in opened if each.status == "LISTEN"} == {"127.0.0.1"}
        address = distributed.default_client().scheduler.address
        assert audit(policy, "--json", "--dask", address).json == alone
        broken = audit(in_parts(tmp_path, people().replace("no", None)), "--dask", address)
    assert broken.status == 2
    assert "has no value" in broken.err
