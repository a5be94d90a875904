import os
from pathlib import Path

import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

from fairness_lib import diagnose

ADULT_COLUMNS = (
    "age workclass fnlwgt education education_num marital_status occupation relationship race sex "
    "capital_gain capital_loss hours_per_week native_country income"
)


def read(name, **options):
    folder = os.environ.get("FAIRGATE_DATA")
    if not folder or not Path(folder, name).exists():
        pytest.skip(f"FAIRGATE_DATA does not name a folder that holds {name}")
    data = pd.read_csv(Path(folder, name), **options)
    return data.astype(dict.fromkeys(data.select_dtypes(exclude="number"), "category"))


def found(result):
    return {(finding["attribute"], finding["source"]) for finding in result["findings"]}


def test_on_adult_relationship_is_the_strongest_proxy_and_attributions_add_up():
    data = read("adult/adult.data", names=ADULT_COLUMNS.split(), skipinitialspace=True, na_values="?")
    features, target = data.drop(columns=["fnlwgt", "race", "sex", "income"]), data.income == ">50K"
    model = HistGradientBoostingClassifier(max_iter=20, random_state=0).fit(features, target)

    def score(rows):
        return model.predict_proba(rows)[:, 1]

    result = diagnose(features, target, data[["sex"]], score=score)
    [entry] = result["attributes"]
    assert entry["proxies"][0]["feature"] == "relationship"
    means = pd.Series(score(features)).groupby(data.sex).mean()
    assert entry["attribution"]["gap"] == pytest.approx(means["Male"] - means["Female"])
    assert sum(part["share"] for part in entry["attribution"]["features"]) == pytest.approx(
        entry["attribution"]["gap"]
    )
    assert entry["attribution"]["features"][0]["feature"] in {"relationship", "marital_status"}
    assert found(result) == {("sex", "historical")}


def test_on_compas_the_published_decisions_most_often_fail_african_americans():
    data = read("compas/compas-scores-two-years.csv")
    features = data[["age", "priors_count", "juv_fel_count", "c_charge_degree"]]
    result = diagnose(features, data.two_year_recid == 0, data[["race"]], decisions=data.decile_score < 5)
    subgroup = result["subgroup"]
    assert (subgroup["groups"], subgroup["measure"]) == ({"race": "African-American"}, "false_negative_rate")
    assert subgroup["value"] > 1.5 * subgroup["peer_value"]
    assert found(result) == {("race", "historical"), ("race", "representation")}
