"""The library alone, at its lower bounds and beside pandas 2.2, gives what the whole product gives."""

import ast
import json
import os
import re
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest

from fairness_lib.data.simulation import loans
from fairness_lib.errors import lacking
from fairness_lib.governance.approvals import Act, approve
from fairness_lib.governance.recording import commit, propose
from fairness_lib.jobs.run import retrain
from fairness_lib.policy.loading import policy_from
from fairness_lib.policy.schema import Policy
from fairness_lib.storage.store import Store
from support import alone

ROOT = Path(__file__).parents[1]
PYTHON = ROOT / "build/library/bin/python"
MODEL_LIBRARIES = (
    "catboost", "cloudpickle", "joblib", "lightgbm", "narwhals", "prettytable", "scikit-learn", "six",
    "skops", "threadpoolctl", "wcwidth", "xgboost",
)  # fmt: skip

pytestmark = pytest.mark.filterwarnings("ignore::fairness_lib.InputWarning")


@pytest.fixture
def beside(tmp_path):
    """A folder for the path, with today's source, which may have changed since `make library`."""
    (tmp_path / "fairness_lib").symlink_to(ROOT / "fairness_lib")
    return tmp_path


def run_alone(path, *arguments):
    if not PYTHON.exists():
        pytest.skip("run `make library`, which installs the library apart")
    variables = {"PYTHONPATH": str(path), "PYTHONDONTWRITEBYTECODE": ""}
    options = {"env": os.environ | variables, "cwd": PYTHON.parent, "text": True}
    done = subprocess.run([PYTHON, "-P", alone.__file__, *arguments], capture_output=True, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def flat(value, place=()):
    """A document's leaves by their places, since `approx` reads no nested one."""
    if not isinstance(value, dict | list | tuple):
        return {place: value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {at: leaf for key, part in parts for at, leaf in flat(part, (*place, key)).items()}


def assert_same(found, expected, tolerance):
    assert flat(found) == {
        at: pytest.approx(leaf, rel=tolerance, abs=tolerance) if isinstance(leaf, float) else leaf
        for at, leaf in flat(expected).items()
    }


def test_it_installs_whole_beside_an_old_pandas_and_nothing_heavy():
    found = run_alone("", "installed")
    versions, product = found["versions"], tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert versions["pandas"].startswith("2.2.")
    assert versions["fairness-lib"] == product["version"]
    assert not versions.keys() & {"torch", "prefect", "great_expectations", "scikit-learn", "matplotlib"}
    wanted = {"fairness_lib/data/tables/words.toml", "fairness_lib/storage/migrations/env.py"}
    assert wanted | {"fairness_lib/py.typed"} <= set(found["files"])


def test_audits_give_the_same_figures(beside):
    assert_same(run_alone(beside, "audits"), alone.audits(), 1e-9)


def test_a_model_decides_alike_or_names_the_library_that_it_needs(beside):
    expected, bare = alone.decisions(), run_alone(beside, "decisions")
    refused = {name: bare.pop(name) for name in expected if isinstance(bare[name], str)}
    assert_same(bare, {name: expected[name] for name in bare}, 1e-6)
    assert {"store-2-team pipeline", "store-1-forms network", "store-2-team ONNX"} <= bare.keys()
    wanted = {re.fullmatch("Unsupported: .* pip install (.*)", said)[1] for said in refused.values()}
    assert wanted == {"catboost", "lightgbm", "scikit-learn", "xgboost"}

    # The models' own libraries are lent from this environment.
    for library in (each for name in MODEL_LIBRARIES for each in metadata.distributions(name=name)):
        for name in {file.parts[0] for file in library.files} - {"..", "__pycache__"}:
            if not (beside / name).exists():
                (beside / name).symlink_to(library.locate_file(name))
    assert_same(run_alone(beside, "decisions"), expected, 1e-6)


def test_a_model_of_today_gives_the_same_levels_and_reasons(tmp_path, beside):
    loans(rows=3000).to_csv(source := tmp_path / "loans.csv", index=False)
    policy = {
        "name": "loans",
        "data": {"label": "repaid", "favourable": "yes", "row_id": "applicant"},
        "sensitive": {"sex": {}},
        "rule": [{"metric": "demographic_parity", "by": "sex", "max_gap": 0.4}],
        "model": {"kind": "logistic", "levels": ["no", "refer", "yes"], "selection_rate": [0.7, 0.5]},
        "reasons": {},
    }
    store = Store.open(tmp_path / "store", create=True)
    run = commit(store, propose(store, retrain(store, policy_from(policy, Policy, str(source)), "author")))
    approve(store, run["run"], Act("reviewer", "For a test."))
    expected = alone.reasons(store.location)
    assert {"", "income"} <= {
        reason for name in expected[0] if "reason" in name for reason in expected[0][name].values()
    }
    assert_same(run_alone(beside, "reasons", store.location), expected, 1e-6)


def test_what_it_lacks_is_named_with_the_way_to_get_it(beside):
    said = run_alone(beside, "lacks")
    assert said["notebook"].startswith("<pre>Audit of 3,000 rows")
    assert "pip install matplotlib" in said["notebook"]
    assert said["report"] == "InputError: a report needs the package matplotlib: pip install matplotlib"
    assert said["diagnose"].endswith("pip install scikit-learn")
    assert "pip install" in said["mitigation"]
    assert re.search("great_expectations, .* `pip install .`", said["trial"])
    assert said["swapped"] == "swapped"


def test_no_source_asks_for_text_by_the_name_that_pandas_2_misreads():
    asks = re.compile(r"""(astype\(|dtype=)["']str["']""")
    assert [
        path.name for path in (ROOT / "fairness_lib").rglob("*.py") if asks.search(path.read_text())
    ] == []


def test_each_import_is_a_dependency_or_has_a_way_to_get_it():
    listed = tomllib.loads((ROOT / "fairness_lib/pyproject.toml").read_text())["project"]["dependencies"]
    present = {re.match(r"[\w-]+", each)[0].replace("-", "_") for each in listed}
    present |= {"fairness_lib", "markupsafe", *sys.stdlib_module_names}
    nodes = (
        n for path in (ROOT / "fairness_lib").rglob("*.py") for n in ast.walk(ast.parse(path.read_text()))
    )
    imports = (node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom))
    modules = {getattr(node, "module", node.names[0].name).partition(".")[0] for node in imports}
    assert [name for name in modules - present if "pip install" not in lacking(name)] == []
