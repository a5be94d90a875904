"""One rule of a policy: a metric, the groups that it compares, and a limit."""

from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from fairness_lib.errors import suggestion
from fairness_lib.policy.section import Number, Section, Several, Share, Value

# The rates of `audit.rates` that each metric compares.
RATE_METRICS: dict[str, tuple[str, ...]] = {
    "demographic_parity": ("selection_rate",),
    "equal_opportunity": ("tpr",),
    "equalized_odds": ("tpr", "fpr"),
    "average_odds": ("tpr", "fpr"),
    "false_positive_rate": ("fpr",),
    "predictive_parity": ("precision",),
    "accuracy": ("accuracy",),
    "f1": ("f1",),
}
REGRESSION_METRICS = ("mean_prediction", "distribution", "error")
METRICS = (*RATE_METRICS, "calibration", "individual", *REGRESSION_METRICS)
LABEL_FREE_METRICS = ("demographic_parity", "individual", "mean_prediction", "distribution")
_GAP_ONLY = ("average_odds", "calibration", "individual", "mean_prediction", "distribution")

GroupName = Value | tuple[Value, ...]


class Rule(Section):
    """For example `Rule("equal_opportunity", by=["sex"], max_gap=0.1)`; docs/policy.md has every key."""

    metric: str
    by: Annotated[Several[str], Field(min_length=1)]
    max_gap: Annotated[Number, Field(ge=0)] | None = None
    min_ratio: Annotated[Number, Field(gt=0, le=1)] | None = None
    min_rate: Share | None = None
    must_judge: Several[GroupName] = ()
    within: Several[str] = ()
    given: Several[str] = ()
    reference: GroupName | None = None

    def __init__(self, metric: str | None = None, /, **keys: Any) -> None:
        super().__init__(**keys, **({} if metric is None else {"metric": metric}))

    @field_validator("metric")
    @classmethod
    def _known(cls, metric: str) -> str:
        if metric not in METRICS:
            raise ValueError(f"unknown metric {metric!r}. {suggestion(metric, METRICS)}")
        return metric

    @model_validator(mode="after")
    def _has_one_usable_limit(self) -> Self:
        if self.max_gap is None and self.min_ratio is None:
            raise ValueError("a rule needs a limit: set max_gap (such as 0.10) or min_ratio (such as 0.8)")
        if self.max_gap is not None and self.min_ratio is not None:
            raise ValueError("set max_gap or min_ratio; to require both, write two rules")
        if self.min_ratio is not None and self.metric in _GAP_ONLY:
            raise ValueError(f"{self.metric} takes max_gap, not min_ratio")
        if (self.max_gap or 0) >= 1 and self.metric not in ("error", "mean_prediction"):
            raise ValueError("max_gap is a share under 1: ten points is 0.10")
        if self.metric not in RATE_METRICS and (self.min_rate is not None or self.given):
            raise ValueError(f"min_rate and given apply to rates, and {self.metric} is not one")
        names = (*self.by, *self.within, *self.given)
        if len(set(names)) < len(names):
            raise ValueError("a name occurs twice among by, within and given")
        return self

    @property
    def limit(self) -> float:
        return self.max_gap if self.max_gap is not None else self.min_ratio or 0.0

    @property
    def rates(self) -> tuple[str, ...]:
        return RATE_METRICS.get(self.metric, ())

    def describe(self) -> str:
        limit = (
            f"gap at most {self.max_gap:g}"
            if self.min_ratio is None
            else f"ratio at least {self.min_ratio:g}"
        )
        within = f" within each {' and '.join(self.within)}" if self.within else ""
        given = f" given {' and '.join(self.given)}" if self.given else ""
        return f"{self.metric.replace('_', ' ')} by {' and '.join(self.by)}{within}{given}, {limit}"
