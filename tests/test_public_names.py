"""Names that released programs import, and the examples in their docstrings."""

import doctest
import pkgutil

import pytest

from support.training import shorten_training

LIBRARY = "Rule audit_decisions audit_predictions diagnose load_model run_policy InputError Refusal"
METHODS = (
    "ARL Adversarial Constrained DropProxies InferredThreshold LatentGroups Penalty Quantile Related Relabel "
    "Resample Residualise Reweight Threshold BalanceGroups DropFeature DropMismeasured GroupModels Retune"
)
PUBLIC = [
    *(f"fairness_lib:{name}" for name in LIBRARY.split()),
    *(f"fairness_lib.mitigation:{name}" for name in METHODS.split()),
    *(f"fairness_lib.data.simulation:{name}" for name in ("linear", "linear_r2", "gaussian_groups", "loans")),
]
# Registered MLflow models and Prefect deployments name these.
ENTRY_POINTS = [
    "fairness_lib.registry.mlflow_loader:_load_pyfunc",
    "fairgate.flows.retraining:retrain",
    "fairgate.flows.monitoring:monitor_model",
]


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_entry_points_stay_where_they_were(name):
    assert callable(pkgutil.resolve_name(name))


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_imports_and_its_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # An adversary needs all its steps.
    shorten_training(monkeypatch, steps=700 if name.endswith("Adversarial") else 245)
    test = doctest.DocTestParser().get_doctest(pkgutil.resolve_name(name).__doc__, {}, name, None, 0)
    assert test.examples
    assert doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(test).failed == 0
