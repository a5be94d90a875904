"""Fairness audits, mitigation and published models, with no Prefect.

The public surface is these names and the estimators in `fairness_lib.mitigation`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fairness_lib.errors import InputError, InputWarning, Refusal, needing

if TYPE_CHECKING:
    from fairness_lib.governance.loading import load_model
    from fairness_lib.jobs.audit_arrays import audit_decisions, audit_predictions
    from fairness_lib.jobs.diagnose import diagnose
    from fairness_lib.jobs.swaps import swapped
    from fairness_lib.jobs.trial import run_policy
    from fairness_lib.policy.rule import Rule

__all__ = [
    "InputError",
    "InputWarning",
    "Refusal",
    "Rule",
    "audit_decisions",
    "audit_predictions",
    "diagnose",
    "load_model",
    "run_policy",
    "swapped",
]

# Resolved on first use, so that `fairgate --help` does not wait for pandas.
_HOMES = {
    "Rule": "policy.rule",
    "audit_decisions": "jobs.audit_arrays",
    "audit_predictions": "jobs.audit_arrays",
    "diagnose": "jobs.diagnose",
    "load_model": "governance.loading",
    "run_policy": "jobs.trial",
    "swapped": "jobs.swaps",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with needing(name):
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
