"""What a stage's result depends on, as a hash."""

import hashlib
import json
import platform
from functools import cache
from importlib import metadata
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

import fairness_lib
from fairness_lib.policy.schema import Policy
from fairness_lib.storage.entries import hash_of

LIBRARIES = (
    "fairgate", "great-expectations", "imbalanced-learn", "lightgbm", "numpy", "onnx", "onnxruntime",
    "pandas", "pyarrow", "safetensors", "scikit-learn", "scipy", "skops", "torch",
)  # fmt: skip
# These show or keep results, and cannot change one.
_BYSTANDERS = ("monitoring", "registry", "report")


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()


def stage_key(stage: str, *inputs: object) -> str:
    return digest(stage, inputs, our_code(), library_versions())


def identity_of(policy: Policy, data_hash: str) -> dict[str, str]:
    """Two runs with these hashes are the same run, so the first one's result stands."""
    own = estimator_code(policy)
    return {"data": data_hash, "policy": hash_of(policy.record())} | ({"estimator": own} if own else {})


@cache
def library_versions() -> dict[str, str]:
    """Read from the packages' metadata, so that none is imported."""
    found = {name: each.version for name in LIBRARIES for each in metadata.distributions(name=name)}
    return {"python": platform.python_version(), **found}


@cache
def our_code() -> str:
    library = Path(fairness_lib.__file__).parent
    files = [path for path in library.rglob("*.py") if path.relative_to(library).parts[0] not in _BYSTANDERS]
    return digest(_sources(library, files), _sources(here := Path(__file__).parent, list(here.glob("*.py"))))


def estimator_code(policy: Policy) -> str | None:
    """The source of the module or package of the user's estimator, which may lie beside the policy."""
    package = (policy.model.estimator or "").replace(":", ".").partition(".")[0]
    if package in ("", "sklearn", "lightgbm"):
        return None
    spec = find_spec(package) or PathFinder.find_spec(package, [str(policy.folder)])
    if spec is None:
        return None
    if spec.submodule_search_locations is None:
        return _sources(
            Path(spec.origin or "").parent, [Path(spec.origin or "")] if spec.has_location else []
        )
    return digest(
        [_sources(Path(root), list(Path(root).rglob("*.py"))) for root in spec.submodule_search_locations]
    )


def _sources(root: Path, files: list[Path]) -> str:
    return digest(
        [(path.relative_to(root), hashlib.sha256(path.read_bytes()).hexdigest()) for path in sorted(files)]
    )
