"""Models fitted elsewhere score exactly as their own libraries score them, or are refused."""

import bz2
import gzip
import json
import os
import pickle
import re
import subprocess
import sys
import zipfile
from collections import UserList
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import TunedThresholdClassifierCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC, LinearSVC, NuSVC

from fairness_lib.errors import InputError, Unsupported
from fairness_lib.models.formats.source import OpenedModel, fetch
from fairness_lib.models.serialization import pack, storage_notes, unpack
from support import champions
from support.champions import FEATURES, FORMATS, LABEL, NUMBERS, as_categories, opened

lightgbm, xgboost, catboost = map(pytest.importorskip, ("lightgbm", "xgboost", "catboost"))
QUIET = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}


@pytest.fixture(scope="module")
def table():
    return champions.applicants()


@pytest.fixture(scope="module")
def rows():
    return champions.with_strangers(champions.applicants(500, seed=4))


@pytest.fixture(scope="module")
def saved(tmp_path_factory, table):
    return {name: make(tmp_path_factory.mktemp(name), table) for name, make in FORMATS.items()}


@pytest.fixture(scope="module")
def numbers(table):
    return table[NUMBERS].fillna(0)


def file_at(path):
    return fetch(path.name, path.parent, None)


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)
    assert len(np.unique(expected)) > 1


def assert_scores(path, rows, expected, **options):
    native, encode = opened(path, rows, **options)
    assert_same(native.output(encode(rows)), expected)
    return native, encode(rows)


def assert_parts_add_up(native, matrix):
    parts = native.attributions(matrix)
    assert parts.shape == matrix.shape
    assert np.ptp(native.margin(matrix, None) - parts.sum(axis=1)) < 1e-4


def assert_refused(path, message, listed=None):
    with pytest.raises(InputError, match=message) as refusal:
        OpenedModel(file_at(path), listed)
    assert path.name in str(refusal.value)


@pytest.mark.parametrize("name", FORMATS)
def test_the_stored_model_gives_its_librarys_output(saved, table, rows, name):
    champion = saved[name]
    # The scorecard lists the unseen branch, and every model meets the unseen region only when it decides.
    native, encode = opened(champion.path, table)
    files = pack({"model": native})
    native, matrix = unpack(files)["model"], encode(rows)
    expected = champion.scores(rows)

    assert file_at(champion.path).format == name
    assert champion.path.read_bytes() in files.values()
    assert_same(native.output(matrix), expected)
    assert native.gives_chances == (name != "scorecard")
    assert len(native.output(matrix[:0])) == 0
    copy = pickle.loads(pickle.dumps(native))
    with ThreadPoolExecutor(4) as pool:
        assert_same(np.concatenate(list(pool.map(copy.output, matrix[:40, None]))), expected[:40])


@pytest.mark.parametrize("name", FORMATS)
def test_a_category_that_only_the_data_or_only_the_model_has(saved, rows, name):
    audited = rows if name == "CatBoost" else rows[rows["region"] != "South"]
    native, encode = opened(saved[name].path, audited)
    assert_same(native.output(encode(rows)), saved[name].scores(rows))


@pytest.mark.parametrize("name", FORMATS)
def test_categories_match_whatever_their_case(saved, rows, name):
    shouted = rows.assign(region=rows["region"].str.upper())
    assert_scores(saved[name].path, shouted, saved[name].scores(rows))


@pytest.mark.parametrize("name", ["LightGBM", "XGBoost", "CatBoost", "scorecard"])
def test_attributions_add_up_to_the_margin(saved, rows, name):
    native, encode = opened(saved[name].path, rows)
    assert_parts_add_up(native, encode(rows[:60]))


def test_attributions_are_the_librarys_own(saved, rows):
    native, encode = opened(saved["LightGBM"].path, rows)
    expected = saved["LightGBM"].model.predict(as_categories(rows[:60]), pred_contrib=True)[:, :-1]
    np.testing.assert_array_equal(native.attributions(encode(rows[:60])), expected)


def test_inputs_and_classes_are_read_from_the_file(saved):
    for name in ("LightGBM", "XGBoost", "ONNX", "skops"):
        inputs = OpenedModel(file_at(saved[name].path), ["ignored"]).inputs
        assert [each.name for each in inputs] == FEATURES
        assert inputs[3].categories == ("East", "Far West", "North", "South")
    classes = {name: OpenedModel(file_at(each.path)).classes for name, each in saved.items()}
    assert classes == dict.fromkeys(FORMATS) | dict.fromkeys(["CatBoost", "ONNX", "skops"], ("0", "1"))


def test_a_model_fitted_on_an_array_takes_its_names_from_the_policy(tmp_path, table, numbers):
    from skl2onnx import to_onnx

    array, labels = numbers.to_numpy(), table[LABEL]
    light = lightgbm.LGBMClassifier(n_estimators=3, verbose=-1).fit(array, labels).booster_
    extreme = xgboost.XGBClassifier(n_estimators=3).fit(array, labels)
    cat = catboost.CatBoostClassifier(3, **QUIET).fit(array, labels)
    linear = champions.skops(tmp_path, table, LogisticRegression(), lambda rows: array)
    # No ending tells the format.
    for model, name in ((light, "a.model"), (extreme, "b.ubj"), (cat, "c.bin")):
        model.save_model(str(tmp_path / name))
    (tmp_path / "b.ubj").rename(tmp_path / "b.model")
    (tmp_path / "d.bin").write_bytes(to_onnx(linear.model, array[:1].astype("f")).SerializeToString())
    for name, expected in {
        "a.model": light.predict(array),
        "b.model": extreme.predict_proba(array)[:, 1],
        "c.bin": cat.predict_proba(array)[:, 1],
        "d.bin": champions.run_onnx(tmp_path / "d.bin", {"X": array.astype("f")}),
        "champion.skops": linear.scores(table),
    }.items():
        assert_scores(tmp_path / name, numbers, expected, listed=NUMBERS)
        assert_refused(tmp_path / name, "reads 3 features by position, and data.features lists none")
        assert_refused(tmp_path / name, "lists 2", NUMBERS[:2])


def test_a_model_of_several_classes_is_refused(tmp_path, table, numbers):
    from skl2onnx import to_onnx
    from skops import io

    labels = np.arange(len(table)) % 3
    lightgbm.LGBMClassifier(n_estimators=1, verbose=-1).fit(numbers, labels).booster_.save_model(
        tmp_path / "a"
    )
    xgboost.XGBClassifier(n_estimators=1).fit(numbers, labels).save_model(tmp_path / "b.json")
    catboost.CatBoostClassifier(1, **QUIET).fit(numbers, labels).save_model(str(tmp_path / "c"))
    io.dump(linear := LogisticRegression().fit(numbers, labels), tmp_path / "d")
    (tmp_path / "e").write_bytes(to_onnx(linear, numbers.to_numpy("f")[:1]).SerializeToString())
    for name in ("a", "b.json", "c", "d", "e"):
        assert_refused(tmp_path / name, "gives 3 scores for a row")


def their_own(path, model, features, listed=None):
    """Run the line that fairgate gives a model's owners."""
    return eval(
        OpenedModel(file_at(path), listed).scoring, {"model": model, "X": features, "xgboost": xgboost}
    )


@pytest.mark.parametrize("objective", ["binary", "softmax", "regression"])
def test_each_booster_is_scored_as_by_the_line_given_to_its_owners(tmp_path, table, numbers, objective):
    light, extreme, cat = {
        "binary": (
            lightgbm.LGBMClassifier(),
            xgboost.XGBClassifier(),
            catboost.CatBoostClassifier(4, **QUIET),
        ),
        "softmax": (
            lightgbm.LGBMClassifier(objective="multiclass", num_class=2),
            xgboost.XGBClassifier(objective="multi:softprob", num_class=2),
            catboost.CatBoostClassifier(4, loss_function="MultiClass", **QUIET),
        ),
        "regression": (
            lightgbm.LGBMRegressor(),
            xgboost.XGBRegressor(),
            catboost.CatBoostRegressor(4, **QUIET),
        ),
    }[objective]
    light.set_params(n_estimators=4, verbose=-1).fit(numbers, table[LABEL]).booster_.save_model(
        tmp_path / "a"
    )
    extreme.set_params(n_estimators=4).fit(numbers, table[LABEL]).save_model(tmp_path / "b.json")
    extreme.get_booster().save_model(tmp_path / "c.json")
    cat.fit(numbers, table[LABEL]).save_model(str(tmp_path / "d"))
    for name, model in {"a": light, "b.json": extreme, "c.json": extreme.get_booster(), "d": cat}.items():
        native, matrix = assert_scores(tmp_path / name, numbers, their_own(tmp_path / name, model, numbers))
        assert native.gives_chances == (objective != "regression")
        assert_parts_add_up(native, matrix[:20])


@pytest.mark.parametrize(
    "model", [SVC(), SVC(kernel="linear"), NuSVC(), SVC(probability=True), LinearSVC(), LogisticRegression()]
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_an_onnx_classifier_scores_its_second_class(tmp_path, table, numbers, model):
    from skl2onnx import to_onnx

    rows = ((numbers - numbers.mean()) / numbers.std()).astype("f").astype(float)
    model.fit(values := rows.to_numpy("f"), rows["income"] > rows["income"].median() - table[LABEL])
    (path := tmp_path / "model.onnx").write_bytes(to_onnx(model, values[:1]).SerializeToString())
    native, encode = opened(path, rows, listed=NUMBERS)
    stored = unpack(pack({"model": native}))["model"]
    assert stored.output(encode(rows)) == pytest.approx(their_own(path, model, values, NUMBERS), abs=1e-3)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_network_exported_for_one_size_of_batch_scores_any_rows(tmp_path, numbers):
    import torch

    torch.manual_seed(0)
    rows = (numbers - numbers.mean()) / numbers.std()
    model, values = torch.nn.Linear(len(NUMBERS), 1), torch.tensor(rows.to_numpy("f"))
    torch.onnx.export(model, (values[:32],), path := tmp_path / "model.onnx", dynamo=False)
    native, encode = opened(path, rows, listed=NUMBERS)
    expected = their_own(path, model, values, NUMBERS)
    for size in (1, 32, 75):
        assert native.output(encode(rows)[:size]) == pytest.approx(expected[:size], abs=1e-5)


def test_a_pipeline_as_an_earlier_scikit_learn_saved_it(tmp_path, table):
    from skops import io

    steps = make_column_transformer((SimpleImputer(), NUMBERS[:-1]), remainder=SimpleImputer())
    model = make_pipeline(steps, Ridge()).fit(table[NUMBERS], table[LABEL])
    expected, (name, rest, columns) = model.predict(table[NUMBERS]), steps.transformers_[-1]
    del rest._fill_dtype
    steps.transformers_[-1] = name, rest, UserList(columns)
    old = b'"_RemainderColsList", "__module__": "sklearn.compose._column_transformer"'
    io.dump(model, tmp_path / "new")
    with zipfile.ZipFile(tmp_path / "new") as new, zipfile.ZipFile(path := tmp_path / "old", "w") as archive:
        for name in new.namelist():
            archive.writestr(name, re.sub(rb'"UserList",\s*"__module__": "collections"', old, new.read(name)))
        assert old in archive.read("schema.json")
    assert_scores(path, table, expected)


def test_rounded_bins_are_named_as_the_cause(tmp_path):
    with pytest.raises(InputError, match=r"rounded.*show_digits"):
        points(tmp_path, card("(-inf, 0.03)", "[0.03, 0.03)", "[0.03, inf)"), x=[0.5])


@pytest.mark.parametrize("name", [name for name in FORMATS if name != "scorecard"])
def test_half_a_file_is_refused(tmp_path, saved, name):
    content = saved[name].path.read_bytes()
    (path := tmp_path / saved[name].path.name).write_bytes(content[: len(content) // 2])
    assert_refused(path, "damaged|cut short")


@pytest.mark.parametrize(
    ("params", "chances", "explained"),
    [
        ({"objective": "binary", "sigmoid": 0.5}, True, True),
        ({"objective": "binary", "boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.5}, True, True),
        ({"objective": "cross_entropy"}, True, True),
        ({"objective": "binary", "linear_tree": True}, True, False),
        ({"objective": "regression"}, False, True),
        ({"objective": "poisson"}, False, False),
    ],
)
def test_lightgbms_objectives(tmp_path, table, numbers, params, chances, explained):
    booster = lightgbm.train(params | {"verbose": -1}, lightgbm.Dataset(numbers, table[LABEL]), 4)
    booster.save_model(path := tmp_path / "model.txt")
    native, matrix = assert_scores(path, numbers, booster.predict(numbers))
    assert native.gives_chances == chances
    if explained:
        assert_parts_add_up(native, matrix[:50])
    else:
        assert native.attributions(matrix[:50]) is None


@pytest.mark.parametrize("codes", [[3, 7, 10, 42], [0, 1, 2, 3]])
def test_lightgbms_categories_find_their_columns(tmp_path, table, codes):
    """An ordered category has a list and is no categorical feature. A column of codes is the reverse."""
    ranks = table[LABEL] * (np.arange(len(table)) % 3 == 0) + np.arange(len(table)) % 2
    grades = pd.Categorical.from_codes(ranks, ["C", "A", "B"], ordered=True)
    frame = as_categories(table).assign(branch=table["branch"].replace([3, 7, 10, 42], codes), grade=grades)
    dataset = lightgbm.Dataset(frame, table[LABEL], categorical_feature=["region", "branch"])
    booster = lightgbm.train({"objective": "binary", "verbose": -1, "min_data_per_group": 5}, dataset, 8)
    booster.save_model(path := tmp_path / "model.txt")
    assert booster.feature_importance()[[3, 4, 6]].all()
    assert_scores(path, frame, booster.predict(frame))


def test_lightgbm_refuses_names_where_it_was_fitted_on_codes(tmp_path, table):
    dataset = lightgbm.Dataset(table[["income", "branch"]], table[LABEL], categorical_feature=["branch"])
    lightgbm.train({"verbose": -1}, dataset, 2).save_model(path := tmp_path / "model.txt")
    with pytest.raises(InputError, match="knows 'branch' by numbers"):
        opened(path, table.assign(branch=table["region"]))


def test_lightgbms_file_survives_windows_line_ends(tmp_path, saved, rows):
    (path := tmp_path / "model.txt").write_bytes(saved["LightGBM"].path.read_bytes().replace(b"\n", b"\r\n"))
    assert_scores(path, rows, saved["LightGBM"].scores(rows))


def test_xgboost_stops_at_the_round_that_its_saver_would(tmp_path, table, numbers):
    model = xgboost.XGBClassifier(n_estimators=40, learning_rate=1, early_stopping_rounds=3)
    model.fit(
        numbers[:700], table[LABEL][:700], eval_set=[(numbers[700:], table[LABEL][700:])], verbose=False
    )
    model.save_model(tmp_path / "best.json")
    model.get_booster().save_model(tmp_path / "last.json")
    best, last = model.predict_proba(numbers)[:, 1], model.get_booster().predict(xgboost.DMatrix(numbers))

    assert (best != last).any()
    native, matrix = assert_scores(tmp_path / "best.json", numbers, best)
    assert_parts_add_up(native, matrix[:20])
    assert_scores(tmp_path / "last.json", numbers, last)


@pytest.mark.parametrize(
    ("params", "chances"),
    [
        ({"objective": "binary:logitraw"}, False),
        ({"objective": "reg:squarederror"}, False),
        ({"objective": "binary:logistic", "booster": "dart", "rate_drop": 0.5}, True),
        ({"objective": "binary:logistic", "booster": "gblinear"}, True),
    ],
)
def test_xgboosts_objectives(tmp_path, table, params, chances):
    rows = xgboost.DMatrix(table[NUMBERS], table[LABEL])
    xgboost.train(params, rows, 4).save_model(path := tmp_path / "model.ubj")
    native, matrix = assert_scores(path, table, xgboost.Booster(model_file=path).predict(rows))
    assert native.gives_chances == chances
    assert_parts_add_up(native, matrix[:50])


def test_xgboost_without_its_categories_names_is_refused(tmp_path, table):
    codes = xgboost.DMatrix(table[["branch"]].to_numpy(), table[LABEL], feature_types=["c"])
    xgboost.train({}, codes, 2).save_model(path := tmp_path / "codes.json")
    assert_refused(path, "the file does not name them", ["branch"])
    accented = champions.xgboost(tmp_path, table.replace({"region": {"East": "Île"}}))
    assert_refused(accented.path, "'region' has letters outside ASCII")


@pytest.mark.parametrize("filler", ["nan", "None", ""])
def test_catboost_gets_the_text_that_stood_for_missing(tmp_path, table, rows, filler):
    champion = champions.catboost(tmp_path, table, "json" if filler else "cbm", filler)
    assert (champion.scores(rows) != champion.scores(rows.fillna({"region": "Atlantis"}))).any()
    assert_scores(champion.path, rows, champion.scores(rows))


@pytest.mark.parametrize("loss", ["RMSE", "Poisson"])
def test_catboosts_regressors(tmp_path, table, loss):
    model = catboost.CatBoostRegressor(4, loss_function=loss, **QUIET).fit(table[NUMBERS], table[LABEL])
    model.save_model(str(path := tmp_path / "model.cbm"))
    assert not assert_scores(path, table, model.predict(table[NUMBERS]))[0].gives_chances


def test_catboost_with_embeddings_is_refused(tmp_path, table, numbers):
    frame = numbers[:200].assign(vector=list(numbers[:200].to_numpy()))
    model = catboost.CatBoostClassifier(2, embedding_features=["vector"], **QUIET).fit(
        frame, table[LABEL][:200]
    )
    model.save_model(str(path := tmp_path / "model.cbm"))
    assert_refused(path, "reads 'vector' as free text or embeddings")


def network(path, *, batch=None, last="Sigmoid", domain="", **saving):
    import onnx
    from onnx import TensorProto, helper, numpy_helper

    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["z"]), helper.make_node(last, ["z"], ["y"], domain=domain)],
        "network",
        [helper.make_tensor_value_info("x", TensorProto.DOUBLE, [batch, 3])],
        [helper.make_tensor_value_info("y", TensorProto.DOUBLE, [batch, 1])],
        [numpy_helper.from_array(np.array([[1.0], [0], [0]]), "w")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, path, **saving)
    return path


@pytest.mark.parametrize(("batch", "last"), [(None, "Sigmoid"), (1, "Sigmoid"), (None, "Identity")])
def test_an_onnx_network(tmp_path, table, numbers, batch, last):
    native, encode = opened(network(tmp_path / "net.onnx", batch=batch, last=last), numbers, NUMBERS)
    assert native.gives_chances == (last == "Sigmoid")
    np.testing.assert_allclose(native.margin(encode(numbers[:30]), None), numbers.iloc[:30, 0], atol=1e-9)
    with pytest.raises(InputError, match=r"not a number\. Values are missing in 'income'"):
        native.output(encode(table))


def test_onnx_that_needs_more_than_its_file_is_refused(tmp_path):
    assert_refused(network(tmp_path / "a.onnx", domain="com.example"), "the custom operator 'Sigmoid'")
    outside = network(tmp_path / "b.onnx", save_as_external_data=True, size_threshold=0)
    assert_refused(outside, r"(?s)data from another file.*onnx\.save")


def test_onnx_without_a_zipmap_and_with_a_gap_in_its_integers(tmp_path, table, rows):
    champion = champions.onnx(tmp_path, table, zipmap=False)
    native, matrix = assert_scores(champion.path, rows, champion.scores(rows))
    matrix[3, FEATURES.index("branch")] = np.nan
    with pytest.raises(InputError, match="'branch' has a missing value, and the model reads it as int64"):
        native.output(matrix)


def test_onnx_with_text_labels_gives_the_second_ones_chance(tmp_path, table, numbers):
    from skl2onnx import to_onnx

    model = LogisticRegression().fit(numbers, np.where(table[LABEL], "bad", "good"))
    (path := tmp_path / "model.onnx").write_bytes(to_onnx(model, numbers.to_numpy("f")).SerializeToString())
    native, encode = opened(path, numbers, NUMBERS)
    assert OpenedModel(file_at(path), NUMBERS).classes == ("bad", "good")
    np.testing.assert_allclose(native.output(encode(numbers)), model.predict_proba(numbers)[:, 1], atol=1e-5)


@pytest.mark.parametrize(
    ("model", "framed"),
    [
        (HistGradientBoostingClassifier(max_iter=5), True),
        (CalibratedClassifierCV(lightgbm.LGBMClassifier(n_estimators=3, verbose=-1), cv=2), True),
        (make_pipeline(xgboost.XGBClassifier(n_estimators=3, enable_categorical=True)), True),
        (CalibratedClassifierCV(champions.pipeline(champions.forest()), cv=2), False),
        (champions.pipeline(xgboost.XGBClassifier(n_estimators=3)), False),
        (champions.pipeline(lightgbm.LGBMClassifier(n_estimators=3, verbose=-1)), False),
    ],
)
def test_skops_finds_the_categories_inside(tmp_path, table, rows, model, framed):
    champion = champions.skops(
        tmp_path, table, model, lambda rows: as_categories(rows, table) if framed else rows[FEATURES]
    )
    native, encode = opened(champion.path, rows[rows["region"] != "South"], categorical=["branch"])
    assert_same(native.output(encode(rows)), champion.scores(rows))
    assert "as it was given" in storage_notes(pack({"model": native}))[0]


@pytest.mark.parametrize("name", ["LightGBM", "XGBoost"])
def test_a_booster_alone_in_skops_is_kept_in_its_own_format(tmp_path, saved, rows, name):
    from skops import io

    io.dump(saved[name].model, path := tmp_path / "model.skops")
    native, _ = assert_scores(path, rows, saved[name].scores(rows))
    assert type(native).__name__ == name
    assert OpenedModel(file_at(path)).classes == ("0", "1")


def test_skops_estimators_that_give_no_chances(tmp_path, table, numbers):
    from skops import io

    for model, method in ((LinearSVC(), "decision_function"), (Ridge(), "predict")):
        io.dump(model.fit(numbers, table[LABEL]), path := tmp_path / "model.skops")
        native, encode = opened(path, numbers)
        np.testing.assert_allclose(
            native.output(encode(numbers)), getattr(model, method)(numbers), atol=1e-14
        )
        assert not native.gives_chances
        with pytest.raises(InputError, match="Values are missing in 'income'"):
            native.output(encode(table))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (KNeighborsClassifier(), "KNeighborsClassifier keeps training rows"),
        (make_pipeline(FunctionTransformer(pd.DataFrame), Ridge()), "'pandas.*Your own code is never run"),
        (TunedThresholdClassifierCV(LogisticRegression(), cv=2), "of a tuned threshold, estimator_"),
        (catboost.CatBoostClassifier(1, **QUIET), r'save_model\("champion.cbm"\)'),
    ],
)
def test_skops_that_cannot_be_stored_safely_is_refused(tmp_path, table, numbers, model, message):
    from skops import io

    io.dump(model.fit(numbers, table[LABEL]), path := tmp_path / "model.skops")
    assert_refused(path, message)


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("LightGBM", 'save_model("champion.txt")'),
        ("XGBoost", 'save_model("champion.json")'),
        ("CatBoost", 'save_model("champion.cbm")'),
        ("skops", "skops.io.dump("),
    ],
)
def test_a_pickle_is_refused_with_the_line_that_saves_its_model(tmp_path, monkeypatch, saved, name, line):
    model, path = saved[name].model, tmp_path / "model.bin"
    joblib.dump(model, path, compress=3)
    plain = pickle.dumps(model)
    for content in (
        path.read_bytes(),
        plain,
        pickle.dumps(model, 0),
        gzip.compress(plain),
        bz2.compress(plain),
    ):
        path.write_bytes(content)
        with pytest.raises(InputError, match="this is a pickle") as refusal:
            file_at(path)
        code, otherwise = str(refusal.value).splitlines()[1:]
        assert line in code
        assert "function" in otherwise
    monkeypatch.chdir(tmp_path)
    exec(code.strip(), {"model": model})
    assert file_at(next(tmp_path.glob("champion.*"))).format == name


def test_other_files_are_refused_by_what_they_are(tmp_path, monkeypatch, saved):
    for content, message in {
        b"": "is empty",
        b'<?xml version="1.0"?>\n<PMML version="4.3">': "this is PMML, which is not read.*a function of your",
        b'{"weights": [1, 2]}': "no model that fairgate reads",
        json.dumps(saved["LightGBM"].model.booster_.dump_model()).encode(): "cannot load a dump",
        gzip.compress(saved["XGBoost"].path.read_bytes()): "compressed. Unpack it",
    }.items():
        (path := tmp_path / "model.json").write_bytes(content)
        assert_refused(path, message)
    assert_refused(tmp_path / "absent.json", "no such file")
    assert_refused(tmp_path, "no MLmodel file")
    monkeypatch.setattr("fairness_lib.models.formats.source.MAX_MODEL_BYTES", 100)
    assert_refused(path, "and the limit is")


def test_a_missing_library_is_named_with_the_way_to_get_it(monkeypatch, saved, rows):
    native, encode = opened(saved["CatBoost"].path, rows)
    monkeypatch.setitem(sys.modules, "catboost", None)
    assert_refused(saved["CatBoost"].path, "pip install catboost")
    with pytest.raises(Unsupported, match="pip install catboost"):
        native.output(encode(rows))


def test_fetching_a_file_imports_no_model_library(saved):
    script = (
        "import sys; from pathlib import Path; from fairness_lib.models.formats.source import fetch\n"
        "for each in sys.argv[1:]: fetch(each, Path(), None)\n"
        "print({'lightgbm', 'xgboost', 'catboost', 'onnx', 'sklearn', 'mlflow'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, *(each.path for each in saved.values())]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "set()\n"


@pytest.fixture
def mlflow():
    with patch.dict(os.environ, MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_ALLOW_FILE_STORE="true"):
        os.environ.pop("MLFLOW_TRACKING_URI", None)
        yield pytest.importorskip("mlflow")


def test_mlflows_uris_give_the_model_that_was_logged(mlflow, tmp_path, monkeypatch, saved, rows):
    monkeypatch.chdir(tmp_path)
    mlflow.set_tracking_uri(store := (tmp_path / "store").as_uri())
    try:
        with mlflow.start_run(experiment_id=mlflow.create_experiment("loans")) as run:
            for name in ("XGBoost", "CatBoost"):
                flavour = getattr(mlflow, name.lower())
                flavour.log_model(
                    saved[name].model, name=name, registered_model_name="risk", pip_requirements=[]
                )
        mlflow.MlflowClient().set_registered_model_alias("risk", "champion", "2")
    finally:
        mlflow.set_tracking_uri(None)

    for uri, name in {
        "models:/risk/1": "XGBoost",
        "models:/risk@champion": "CatBoost",
        f"runs:/{run.info.run_id}/XGBoost": "XGBoost",
    }.items():
        file = fetch(uri, tmp_path, store)
        assert (file.source, file.format) == (uri, name)
        (path := tmp_path / "fetched").write_bytes(file.content)
        assert_scores(path, rows, saved[name].scores(rows))
    with pytest.raises(InputError, match="models:/risk/9: MLflow could not give"):
        fetch("models:/risk/9", tmp_path, store)
    with pytest.raises(InputError, match="set MLFLOW_TRACKING_URI"):
        fetch("models:/risk/1", tmp_path, None)
    assert {each.name for each in tmp_path.iterdir()} == {"store", "fetched"}


def test_mlflows_folders(mlflow, tmp_path, saved, rows):
    import onnx

    bare = {"pip_requirements": []}
    trusted = bare | {"skops_trusted_types": ["numpy.dtype", "sklearn.tree._tree.Tree"]}
    mlflow.lightgbm.save_model(saved["LightGBM"].model.booster_, tmp_path / "LightGBM", **bare)
    mlflow.sklearn.save_model(
        saved["skops"].model, tmp_path / "skops", serialization_format="skops", **trusted
    )
    mlflow.onnx.save_model(onnx.load(saved["ONNX"].path), tmp_path / "ONNX", **bare)
    for name in ("LightGBM", "skops", "ONNX"):
        assert_scores(tmp_path / name, rows, saved[name].scores(rows))

    mlflow.sklearn.save_model(
        saved["skops"].model, tmp_path / "old", serialization_format="cloudpickle", **bare
    )
    assert_refused(tmp_path / "old", r"(?s)this is a pickle.*skops\.io\.dump")
    mlflow.pyfunc.save_model(tmp_path / "code", loader_module="their_code", **bare)
    assert_refused(tmp_path / "code", "has only 'python_function'")


def points(tmp_path, text, **columns):
    """The totals of a scorecard for rows with these columns."""
    (path := tmp_path / "card.csv").write_text(text, encoding="utf-8")
    native, encode = opened(path, frame := pd.DataFrame(columns))
    return unpack(pack({"model": native}))["model"].output(encode(frame)).tolist()


def card(*bins):
    """A scorecard of one feature, whose bins are worth 1, 2, 3 and so on."""
    return pd.DataFrame({"feature": "x", "bin": bins, "points": range(1, len(bins) + 1)}).to_csv(index=False)


@pytest.mark.parametrize(
    ("bins", "values", "expected"),
    [
        (["(-inf, 25)", "[25, 40)", "[40, inf)"], [24.999999999, 25, 39.9, 40], [1, 2, 2, 3]),
        (["(-Inf,25]", "(25,40]", "(40, Inf]"], [25, 25.000000001, 40, 41], [1, 2, 2, 3]),
        (["<25", "25 - <40", "≥ 40", "Missing"], [24, 25, 40, None], [1, 2, 3, 4]),
        (["<=25", "25 < x <= 40", ">40", "N/A"], [25, 40, 41, None], [1, 2, 3, 4]),
        (["low-17", "18–25", "26 to 39", "40+"], [17, 18, 25, 39, 40], [1, 2, 2, 3, 4]),
        (["[18, 25]", "[26, 40]", "other"], [20, 25.5, 40, None], [1, 3, 2, 3]),
        (["<-1.5", ">=-1.5 and <1e3", ">= $1,000.50", "else"], [-2, -1.5, 1000, 1000.5], [1, 2, 4, 3]),
        (["-9; -8", "(-inf, 25) or missing", "[25, inf)"], [-9, -8.5, -8, None, 30], [1, 2, 1, 2, 3]),
        (["<25", "25-34", ">34"], ["<25", "25-34", ">34"], [1, 2, 3]),
        (["own, rent", "'a, b' | NA", "Other", "*"], ["Rent", "a, b", "NA", "other", "z"], [1, 2, 2, 3, 4]),
        (["yes, by post", "else"], ["yes, by post", "no"], [1, 2]),
        (["1,2", "3", "007"], ["2", "3", "007"], [1, 2, 3]),
        (["[1 2]", "[3, 5]", "[4.]"], [2, 5, 4], [1, 2, 3]),
    ],
)
def test_the_ways_to_write_a_bin(tmp_path, bins, values, expected):
    assert points(tmp_path, card(*bins), x=values) == expected


@pytest.mark.parametrize(
    ("bins", "values", "message"),
    [
        (["[0, 25]", "[25, 40)"], [1], r"'\[0, 25\]' and '\[25, 40\)' overlap"),
        (["<30", ">=25"], [1], "overlap"),
        (["[0, 25)", "7"], [1], "overlap"),
        (["own, rent", "RENT"], ["own"], "overlap"),
        (["<1", "Missing", "missing"], [0], "overlap"),
        (["[40, 25)"], [30], "holds no number"),
        (["[0, 25)", "[25, 4o)"], [1], "is no range or number"),
        (["<25", "25 to 4o", "else"], [1], "'25 to 4o' is no range or number"),
        (["<1,000", ">=1,000"], [1], "ambiguous"),
        (["['a' 'b' ... 'z']"], ["a"], "was shortened"),
        (["[0, 25)", "[30, 40)"], [1, 27.5], "column 'x' has the value 27.5, which no bin"),
        (["[0, 25)"], [1, None], "column 'x' has a missing value"),
        (["own", "Other"], ["own", "boat"], "column 'x' has the value 'boat'"),
    ],
)
def test_a_scorecard_never_guesses(tmp_path, bins, values, message):
    with pytest.raises(InputError, match=message):
        points(tmp_path, card(*bins), x=values)


def test_optbinnings_table(tmp_path):
    homes = [
        np.array(["own", "it's rented"], object),
        pd.array(["a, b"], "str"),
        pd.Categorical(["boat", "tent"]),
    ]
    table = pd.DataFrame(
        {
            "Variable": ["age"] * 4 + ["home"] * 5,
            "Bin": ["(-inf, 25.50)", "[25.50, inf)", "Special", "Missing", *homes, "Special", "Missing"],
            "Points": [1.5, 2.5, 9, 3, 10, 20, 30, 9, 40],
        }
    )
    rows = {"age": [25, 25.5, None, 90], "home": ["it's rented", "a, b", "tent", None]}
    assert points(tmp_path, table.to_csv(), **rows) == [11.5, 22.5, 33, 42.5]
    with pytest.raises(InputError, match="'Special' of 'age' does not say which values"):
        points(tmp_path, table.assign(Count=[5, 5, 5, 5, 5, 5, 5, 0, 5]).to_csv(), **rows)


def test_scorecardpys_table(tmp_path):
    text = """,,variable,bin,points
basepoints,0,basepoints,,448.0
age,0,age,-1,7.0
age,1,age,"[-inf,26.0)%,%missing",-28.0
age,2,age,"[26.0,inf)",9.0
phone,3,phone,"yes, registered%,%none",1.0
phone,4,phone,... < 100 DM,2.0
"""
    rows = {"age": [-1, None, 26], "phone": ["none", "yes, registered", "... < 100 DM"]}
    assert points(tmp_path, text, **rows) == [456, 421, 459]


def test_a_scorecard_from_a_european_spreadsheet(tmp_path):
    text = (
        "\ufeffScorecard 2024;;\r\nCharacteristic;Attribute;Score\r\nIntercept;;0,1\r\n"
        'ratio;<0,5;0,2\r\n;"[0,5; 1,25)";1.000,5\r\n;;\r\n;>=1,25;−3\r\n'
    )
    assert points(tmp_path, text, ratio=[0.4, 0.5, 1.25]) == [0.3, 1000.6, -2.9]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("feature,bin\nx,<1\n", "has no 'points'"),
        ("a,b\n1,2\n", "has no 'feature'"),
        ("feature,bin,points\nx,<1,\n", "row 1 of the scorecard needs"),
        ("feature,bin,points\nx,<1,ten\n", "has 'ten'"),
        ("feature,bin,points\nx,<1,1\nx,[1, 2),2\n", "Put quotation marks"),
        ("feature,bin,points\nbase,,1\nintercept,,2\nx,<1,1\n", "base points twice"),
    ],
)
def test_a_table_that_is_no_scorecard_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        points(tmp_path, text, x=[0])
