"""Made-up data whose bias is known, so that a diagnosis or a mitigation can be checked against the truth."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.errors import InputError

_XZ_SHIFT = 0.5
_LOAN_INTERCEPT = 0.75
_FEMALE_TYPICAL = ("care", "education", "retail")
_MALE_TYPICAL = ("construction", "engineering", "transport")
# The least of each parameter that is a count, and the range of every other.
_COUNTS = {"rows": 1, "seed": 0, "groups": 2, "features": 1}
_RANGES = {
    **dict.fromkeys(("p", "proxy"), (0, 1)),
    **dict.fromkeys(("historical", "representation", "measurement", "aggregation"), (0, 2)),
    **dict.fromkeys(("sigma", "separation", "noise"), (0, math.inf)),
    **dict.fromkeys(("mu_scale", "beta_a", "beta_z"), (-math.inf, math.inf)),
    "correlation": (-1, 1),
}


def linear(
    *,
    rows: int,
    seed: int = 0,
    p: float = 0.5,
    mu_scale: float = 2.0,
    beta_a: float = 1.0,
    beta_z: float = 0.5,
    sigma: float = 0.1,
    correlation: float = 0.3,
) -> pd.DataFrame:
    """Simulate a numeric outcome `y` that depends on a group `a` only through two features.

    a ~ Bernoulli(p); xa = mu_scale·a + e1; xz = 0.5·a + e2; y = beta_a·xa + beta_z·xz + N(0, sigma²).
    e1 and e2 are standard normal.

    Parameters
    ----------
    rows : int
        The number of rows.
    seed : int, default 0
        The same seed gives the same rows.
    p : float, default 0.5
        The chance that `a` is 1.
    mu_scale : float, default 2.0
        How strong a proxy for `a` the feature `xa` is.
    beta_a, beta_z : float, default 1.0 and 0.5
        The effects of `xa` and `xz` on `y`.
    sigma : float, default 0.1
        The standard deviation of the noise in `y`.
    correlation : float, default 0.3
        The correlation of e1 and e2.

    Returns
    -------
    DataFrame
        The columns `a`, `xa`, `xz` and `y`.

    Examples
    --------
    >>> from fairness_lib.data.simulation import linear
    >>> rows = linear(rows=10_000, mu_scale=3)
    >>> rows.groupby("a")["xa"].mean().abs().round().tolist()
    [0.0, 3.0]
    """
    _check(locals())
    random = np.random.default_rng(seed)
    a = (random.random(rows) < p).astype(np.int64)
    e1, independent, noise = random.standard_normal((3, rows))
    xa = mu_scale * a + e1
    xz = _XZ_SHIFT * a + correlation * e1 + math.sqrt(1 - correlation**2) * independent
    return pd.DataFrame({"a": a, "xa": xa, "xz": xz, "y": beta_a * xa + beta_z * xz + sigma * noise})


def linear_r2(
    *,
    p: float = 0.5,
    mu_scale: float = 2.0,
    beta_a: float = 1.0,
    beta_z: float = 0.5,
    sigma: float = 0.1,
    correlation: float = 0.3,
) -> tuple[float, float]:
    """Return the exact R² figures that a diagnosis of `linear` tends to as rows grow.

    Parameters
    ----------
    p, mu_scale, beta_a, beta_z, sigma, correlation : float
        As for `linear`.

    Returns
    -------
    r2 : float
        The share of the variance of `y` that the features explain.
    r2_adjusted : float
        The share that they explain once the groups' mean differences are taken out of them.

    Examples
    --------
    >>> from fairness_lib.data.simulation import linear_r2
    >>> [round(figure, 3) for figure in linear_r2()]
    [0.996, 0.549]
    """
    _check(locals())
    between = (beta_a * mu_scale + beta_z * _XZ_SHIFT) ** 2 * p * (1 - p)
    within = beta_a**2 + beta_z**2 + 2 * correlation * beta_a * beta_z
    total = between + within + sigma**2
    if total == 0:
        raise InputError("y is constant, so it has no R². Give beta_a, beta_z or sigma a value other than 0.")
    return (between + within) / total, within / total


def gaussian_groups(
    *,
    rows: int,
    seed: int = 0,
    groups: int = 2,
    separation: float = 2.0,
    features: int = 2,
    noise: float = 1.0,
) -> pd.DataFrame:
    """Simulate equally likely groups whose features are normal, and a yes-or-no label.

    Features are independent with variance 1.
    The label is 1 where sum(x)/√features + N(0, noise²) is positive.

    Parameters
    ----------
    rows : int
        The number of rows.
    seed : int, default 0
        The same seed gives the same rows.
    groups : int, default 2
        The number of groups.
    separation : float, default 2.0
        The distance between neighbouring groups' means, which lie along `x1`. It is thus the smallest
        Mahalanobis distance between groups.
    features : int, default 2
        The number of features.
    noise : float, default 1.0
        The standard deviation of the noise behind the label.

    Returns
    -------
    DataFrame
        The columns `group` ("g1", ...), `x1`, ... and `label` (0 or 1).

    Examples
    --------
    >>> from fairness_lib.data.simulation import gaussian_groups
    >>> rows = gaussian_groups(rows=10_000, separation=2)
    >>> rows.groupby("group")["x1"].mean().round().to_dict()
    {'g1': -1.0, 'g2': 1.0}
    """
    _check(locals())
    random = np.random.default_rng(seed)
    member = random.integers(groups, size=rows)
    x = random.standard_normal((rows, features))
    x[:, 0] += separation * (member - (groups - 1) / 2)
    merit = x.sum(axis=1) / math.sqrt(features) + noise * random.standard_normal(rows)
    columns = {f"x{index + 1}": x[:, index] for index in range(features)}
    names = np.array([f"g{index + 1}" for index in range(groups)])
    return pd.DataFrame({"group": names[member], **columns, "label": (merit > 0).astype(np.int64)})


def loans(
    *,
    rows: int,
    seed: int = 0,
    historical: float = 0.0,
    representation: float = 0.0,
    measurement: float = 0.0,
    aggregation: float = 0.0,
    proxy: float = 0.6,
    unbiased: bool = False,
) -> pd.DataFrame:
    """Simulate past loans, with known sources of bias against women.

    Each of the four sources is off (0), clearly on (1) or anywhere up to 2. Only `historical` changes how
    often women repay.

    Parameters
    ----------
    rows : int
        The number of rows.
    seed : int, default 0
        The same seed gives the same rows.
    historical : float, default 0
        Women earn less, and are recorded as repaying less than men in the same position.
    representation : float, default 0
        Few women are on file, mostly borderline or very strong applicants.
    measurement : float, default 0
        Women's income is under-recorded and their credit score is often missing.
    aggregation : float, default 0
        After career breaks women have less tenure and savings, and only savings tell who repays.
    proxy : float, default 0.6
        The chance, from 0 to 1, that `occupation` follows sex. It has no effect on repayment.
    unbiased : bool, default False
        Add `repaid_unbiased`: whether the same person, with the same luck, would have repaid with no bias.
        It differs from `repaid` only under `historical`. It is for judging models, so train none on it.

    Returns
    -------
    DataFrame
        The id `applicant`, `sex`, seven features and the label `repaid` ("yes" or "no").

    Examples
    --------
    >>> from fairness_lib.data.simulation import loans
    >>> rows = loans(rows=10_000, historical=1)
    >>> (rows["repaid"] == "yes").groupby(rows["sex"]).mean().round(1).to_dict()
    {'female': 0.4, 'male': 0.6}
    """
    _check(locals())
    random = np.random.default_rng(seed)
    female = random.random(rows) < 0.5 * 0.24**representation
    weights = np.array([1.2, 1.1, -0.8, 1.2, 0.0, 0.4])
    traits = random.standard_normal((rows, len(weights)))
    narrowly_sampled = female & (random.random(rows) < representation)
    traits[narrowly_sampled] = _borderline_or_strong(random, int(narrowly_sampled.sum()), weights)
    income, credit, debt, tenure, savings, housing = traits.T

    # Turning the weight from tenure to savings keeps the spread of the odds, and so the repayment rate.
    turn = female * min(aggregation, 1.0) * math.pi / 2
    log_odds = _LOAN_INTERCEPT + traits @ weights
    log_odds += weights[3] * ((np.cos(turn) - 1) * tenure + np.sin(turn) * savings)
    luck = random.random(rows)
    repaid_unbiased = luck < _sigmoid(log_odds)
    earnings_gap = 0.7 * historical * female
    log_odds -= weights[0] * earnings_gap + 0.85 * historical * female
    repaid = luck < _sigmoid(log_odds)

    recorded_income = income - earnings_gap - 1.2 * measurement * female
    recorded_tenure = tenure - 1.8 * aggregation * female
    recorded_savings = savings - 0.6 * aggregation * female
    no_credit_score = random.random(rows) < 0.02 + 0.3 * measurement * female
    typically_female = np.where(random.random(rows) < proxy, female, random.random(rows) < 0.5)
    job = random.integers(len(_FEMALE_TYPICAL), size=rows)
    frame = pd.DataFrame(
        {
            "applicant": [f"A{number:07d}" for number in range(1, rows + 1)],
            "sex": np.where(female, "female", "male"),
            "income": np.round(45_000 * np.exp(0.25 * recorded_income), -1),
            "credit_score": np.where(no_credit_score, np.nan, np.round(680 + 50 * credit).clip(300, 850)),
            "debt_ratio": np.round(0.32 + 0.09 * debt, 3).clip(0),
            "years_employed": np.round(12 + 3 * recorded_tenure, 1).clip(0),
            "savings": np.round(9_000 * np.exp(0.4 * recorded_savings), -1),
            "housing": np.array(["rent", "mortgage", "own"])[np.digitize(housing, [-0.3, 0.8])],
            "occupation": np.where(
                typically_female, np.take(_FEMALE_TYPICAL, job), np.take(_MALE_TYPICAL, job)
            ),
            "repaid": np.where(repaid, "yes", "no"),
        }
    )
    return frame.assign(repaid_unbiased=np.where(repaid_unbiased, "yes", "no")) if unbiased else frame


def _borderline_or_strong(random: np.random.Generator, rows: int, weights: Array) -> Array:
    """Return traits from two narrow bands of the odds, mixed to repay as often as everyone else."""
    borderline, strong, band_width = -0.7, 3.0, 0.5
    spread = float(np.linalg.norm(weights))
    nodes, mass = np.polynomial.hermite_e.hermegauss(40)

    def rate(centre: float, width: float) -> float:
        return float(np.average(_sigmoid(centre + width * nodes), weights=mass))

    low, high = rate(borderline, band_width), rate(strong, band_width)
    strong_share = (rate(_LOAN_INTERCEPT, spread) - low) / (high - low)
    log_odds = random.normal(np.where(random.random(rows) < strong_share, strong, borderline), band_width)
    traits = random.standard_normal((rows, len(weights)))
    return traits + np.outer(log_odds - _LOAN_INTERCEPT - traits @ weights, weights / spread**2)


def _sigmoid(log_odds: Array) -> Array:
    return 1 / (1 + np.exp(-log_odds))


def _check(arguments: dict[str, Any]) -> None:
    """Raise an InputError for the first argument that is not of its kind, or is outside its range."""
    for name, value in arguments.items():
        numeric = isinstance(value, Real) and not isinstance(value, bool)
        if name in _COUNTS and not (numeric and isinstance(value, Integral) and int(value) >= _COUNTS[name]):
            raise InputError(f"{name} must be a whole number of at least {_COUNTS[name]}, not {value!r}.")
        if name in _RANGES:
            if not (numeric and math.isfinite(value)):
                raise InputError(f"{name} must be a finite number, not {value!r}.")
            least, most = _RANGES[name]
            if not least <= value <= most:
                allowed = f"at least {least}" if most == math.inf else f"from {least} to {most}"
                raise InputError(f"{name} must be {allowed}, not {value!r}.")
