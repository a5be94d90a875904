"""Type names shared across the library."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def finite_or_none(value: float | np.floating[Any] | None) -> float | None:
    """JSON has no NaN: an undefined number is null."""
    return float(value) if value is not None and np.isfinite(value) else None


def day_text(days: float) -> str:
    """Return the ISO date of a time in days from 1970."""
    return str(np.datetime64(round(days * 86400), "s").astype("datetime64[D]"))
