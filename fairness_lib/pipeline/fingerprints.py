"""Hashes of what a result depends on besides its data: the policy, the code and the libraries."""

import hashlib
import json
import platform
from collections.abc import Callable
from functools import cache
from importlib import metadata
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from fairness_lib.policy.schema import Policy
from fairness_lib.records.data import DataFacts
from fairness_lib.records.run import RunIdentity
from fairness_lib.storage.entries import hash_of

LIBRARIES = (
    "catboost", "fairgate", "great-expectations", "imbalanced-learn", "lightgbm", "numpy", "onnx",
    "onnxruntime", "pandas", "pyarrow", "safetensors", "scikit-learn", "scipy", "skl2onnx", "skops", "torch",
    "xgboost",
)  # fmt: skip
# The layers above the pipeline. No stage can import them, so they cannot change its result.
_ABOVE = ("jobs", "report")


def digest(*parts: object, as_json: Callable[[object], object] = str) -> str:
    return hashlib.sha256(json.dumps(parts, default=as_json).encode()).hexdigest()


def identity_of(policy: Policy, data_hash: str, facts: DataFacts) -> RunIdentity:
    """Return the hashes by which a run is known to repeat an earlier one."""
    identity: RunIdentity = {"data": data_hash, "policy": hash_of(policy.record())}
    if own := estimator_code(policy):
        identity["estimator"] = own
    if fitted := facts.get("fitted"):
        identity["fitted"] = fitted["sha256"]
    if (share := facts.get("test_share")) not in (None, policy.data.test_share):
        identity["test_share"] = digest(share)
    return identity


@cache
def library_versions() -> dict[str, str]:
    """Return the libraries' versions, from their metadata so that none is imported."""
    # Of two copies on the path, the first is the one that is imported.
    found = {name: each.version for name in LIBRARIES for each in [*metadata.distributions(name=name)][:1]}
    return {"python": platform.python_version(), **found}


@cache
def our_code() -> str:
    """Hash the source of the parts of this library that can change a stage's result."""
    library = Path(__file__).parents[1]
    files = [path for path in library.rglob("*.py") if path.relative_to(library).parts[0] not in _ABOVE]
    return _sources(library, files)


def estimator_code(policy: Policy) -> str | None:
    """Hash the source of the module or package of the user's estimator, which may lie beside the policy."""
    package = (policy.model.estimator or "").replace(":", ".").partition(".")[0]
    if package in ("", "sklearn", "catboost", "lightgbm", "xgboost"):
        return None
    spec = find_spec(package) or PathFinder.find_spec(package, [str(policy.folder)])
    if spec is None:
        return None
    if spec.submodule_search_locations is None:
        file = Path(spec.origin or "")
        return _sources(file.parent, [file] if spec.has_location else [])
    return digest(
        [_sources(Path(root), list(Path(root).rglob("*.py"))) for root in spec.submodule_search_locations]
    )


def _sources(root: Path, files: list[Path]) -> str:
    return digest(
        [(path.relative_to(root), hashlib.sha256(path.read_bytes()).hexdigest()) for path in sorted(files)]
    )
