"""Where a disparity comes from: proxies, the sources of bias, and the mitigation that they suggest."""

from typing import TYPE_CHECKING

__all__ = ["diagnose"]

if TYPE_CHECKING:
    from fairness_lib.diagnosis.document import diagnose
else:
    # Loaded on first use, so that `shapley` can explain a prediction without pandas or scikit-learn.
    def __getattr__(name: str) -> object:
        if name != "diagnose":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from fairness_lib.diagnosis.document import diagnose

        return diagnose
