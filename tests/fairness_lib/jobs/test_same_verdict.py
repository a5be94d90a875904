"""A verdict depends on the rows: not on their format, nor on what their ids and strata are called."""

import numpy as np
import pandas as pd
import pytest

from fairness_lib import Rule, audit_decisions
from support.commands import fairgate

WRITERS = {"csv": pd.DataFrame.to_csv, "xlsx": pd.DataFrame.to_excel, "parquet": pd.DataFrame.to_parquet}


def applications(random):
    """People with one to four rows each, in pools that differ in who applies and in how many are taken."""
    people, pools = int(random.integers(300, 500)), int(random.integers(26, 40))
    pool = random.integers(pools, size=people)
    woman = random.random(people) < np.where(pool % 2, 0.65, 0.35)
    taken = random.random(people) < 0.65 - 0.3 * (pool % 2) - random.choice([0, 0.1, 0.4]) * woman
    person = np.repeat(np.arange(people), random.choice([1, 3, 4]))
    rows = pd.DataFrame(
        {"who": np.arange(people), "pool": pool, "sex": np.where(woman, "F", "M"), "d": taken * 1}
    )
    rows = rows.iloc[person].reset_index(drop=True)
    tests = {f"test_{n}": random.normal(50, 10, len(rows)).round(n % 3) for n in range(10)}
    return rows.assign(visit=rows.groupby("who").cumcount(), **tests)


def renamed(rows, random, style):
    for name in ("who", "pool"):
        numbers = random.choice(90_000, rows[name].max() + 1, replace=False)[rows[name]]
        numbers = numbers / 1000 if style == "decimals" and name == "pool" else numbers
        rows = rows.assign(**{name: [f"r{n}" for n in numbers] if style == "text" else numbers})
    return rows


def audited(folder, rows, ending="csv", data="", limit=0.2):
    WRITERS[ending](rows, folder / f"rows.{ending}", index=False)
    (policy := folder / "policy.toml").write_text(
        f'name = "x"\n[data]\nsource = "rows.{ending}"\n{data}\n[sensitive]\nsex = {{}}\n'
        '[decisions]\ncolumn = "d"\nfavourable = [1]\n'
        f'[[rule]]\nmetric = "demographic_parity"\nby = ["sex"]\ngiven = ["pool"]\nmax_gap = {limit}\n'
    )
    return fairgate("audit", policy, "--json", "--store", folder / "store").json


def gist(audit):
    (rule,) = audit["rules"]
    return rule["verdict"], round(rule["observed"], 9), [each["code"] for each in rule["doubts"]]


@pytest.mark.parametrize("seed", range(8))
def test_no_format_or_renaming_changes_a_verdict(tmp_path, seed):
    random = np.random.default_rng(seed)
    rows = applications(random)
    limit = audited(tmp_path, rows, data="id = false")["rules"][0]["high"] + 0.001 if seed % 2 else 0.2
    forms = [(rows, ending) for ending in WRITERS]
    forms += [
        (renamed(rows, random, style), ending)
        for style in ("numbers", "decimals", "text")
        for ending in ("csv", "parquet")
    ]
    first, *others = [gist(audited(tmp_path, each, ending, limit=limit)) for each, ending in forms]
    assert others == [first] * len(others)
    if seed % 2 and "gap_in_a_stratum" not in first[2]:
        assert first[2] == (["repeated_people"] if rows["visit"].any() else [])

    rule = Rule("demographic_parity", by="sex", given="pool", max_gap=limit)
    declared = gist(audited(tmp_path, rows, data='id = "who"', limit=limit))
    for each in (rows, renamed(rows, random, "numbers"), renamed(rows, random, "text")):
        frame = audit_decisions(each["d"], each[["sex", "pool"]], rules=rule, ids=each["who"])
        assert gist(frame.to_dict()) == declared


def measured(values):
    """Men and women alike are taken above the middle of a measurement."""
    return pd.DataFrame(
        {"pool": values, "sex": np.resize(["F", "M"], len(values)), "d": (values > np.median(values)) * 1}
    )


def test_whole_numbers_that_seldom_recur_pass_only_in_stated_bands(tmp_path):
    rows = measured(np.random.default_rng(0).integers(10_000, 90_000, 4000))
    assert gist(audited(tmp_path, rows))[::2] == ("inconclusive", ["codes_in_fifths"])
    stated = audited(tmp_path, rows, data="bands = { pool = [30000, 60000] }")
    assert (stated["verdict"], stated["notes"]) == ("pass", [])
    band = pd.cut(rows["pool"], [0, 30_000, 60_000, 10**6], right=False)
    rates = rows.groupby([band, "sex"])["d"].mean().unstack()
    gap = ((rates["F"] - rates["M"]) * band.value_counts(normalize=True).sort_index().to_numpy()).sum()
    assert stated["rules"][0]["observed"] == pytest.approx(abs(gap))


def test_decimal_codes_are_strata_and_pass_in_no_fifths(tmp_path):
    """Women apply where more are taken, and in each requisition are taken 30 points less often."""
    cells = [("F", 0, 80, 48), ("M", 0, 20, 18), ("F", 1, 20, 2), ("M", 1, 80, 32)]
    rows = pd.DataFrame(
        [
            (round(2024 + (pair * 2 + odd + 1) / 1000, 3), sex, int(place < taken))
            for pair in range(20)
            for sex, odd, size, taken in cells
            for place in range(size)
        ],
        columns=["pool", "sex", "d"],
    )
    assert gist(audited(tmp_path, rows))[:2] == ("fail", 0.3)
    lone = measured(2025 + np.arange(2000) / 10_000)
    verdict, _, doubts = gist(audited(tmp_path, pd.concat([rows, lone])))
    assert (verdict, doubts) == ("inconclusive", ["codes_in_fifths"])


def test_a_plain_measurement_passes_in_stated_fifths_and_categorical_is_never_cut(tmp_path):
    rows = measured(np.arange(1000) + 0.5)
    audit = audited(tmp_path, rows)
    (note,) = audit["coded"]["notes"]
    assert (audit["verdict"], note["facts"]["edges"]) == ("pass", [200.5, 400.5, 600.5, 800.5])
    assert audited(tmp_path, rows, data='categorical = ["pool"]')["notes"] == []


def test_bands_that_cut_nothing_and_too_many_strata_are_refused(tmp_path):
    audited(tmp_path, measured(np.arange(100)))
    text = (policy := tmp_path / "policy.toml").read_text()
    for name in ("income", "sex"):
        policy.write_text(text.replace("[sensitive]", f"bands = {{ {name} = [1] }}\n[sensitive]"))
        assert f"data.bands cuts '{name}', but no rule" in fairgate("audit", policy).err
    policy.write_text(text.replace("[sensitive]", 'categorical = ["pool"]\n[sensitive]'))
    measured(np.arange(2001)).to_csv(tmp_path / "rows.csv")
    said = fairgate("audit", policy, "--store", tmp_path / "store").err
    assert "data.bands" in said
    assert "cut_at" not in said
