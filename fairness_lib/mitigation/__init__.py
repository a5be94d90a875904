"""Mitigation methods. Each is a scikit-learn estimator whose `fit` takes `sensitive_features`."""

from importlib import import_module
from typing import Any

# A method's name in a policy is the name of its module.
METHODS = {
    "threshold": "Threshold",
    "constrained": "Constrained",
    "resample": "Resample",
    "reweight": "Reweight",
    "relabel": "Relabel",
    "drop_proxies": "DropProxies",
    "residualise": "Residualise",
    "penalty": "Penalty",
    "adversarial": "Adversarial",
    "inferred_threshold": "InferredThreshold",
    "quantile": "Quantile",
    "related": "Related",
    "latent_groups": "LatentGroups",
    "arl": "ARL",
}

__all__ = sorted(METHODS.values())


def method_class(name: str) -> Any:
    return getattr(import_module(f"{__name__}.methods.{name}"), METHODS[name])


def __getattr__(name: str) -> Any:
    for method, class_name in METHODS.items():
        if class_name == name:
            return method_class(method)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
