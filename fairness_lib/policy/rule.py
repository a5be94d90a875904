"""One rule of a policy: a metric, the groups that it compares, and a limit."""

from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from fairness_lib.errors import suggestion
from fairness_lib.policy.metrics import METRICS, MetricInfo, RateName
from fairness_lib.policy.section import Number, Section, Several, Share, Value

RATE_METRICS = {name: info.rates for name, info in METRICS.items() if info.rates}
REGRESSION_METRICS = ("mean_prediction", "distribution", "error")
LABEL_FREE_METRICS = ("demographic_parity", "individual", "mean_prediction", "distribution")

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
        if self.min_ratio is not None and not self.info.takes_ratio:
            raise ValueError(f"{self.metric} takes max_gap, not min_ratio")
        if (self.max_gap or 0) >= 1 and self.info.gap_is_share:
            raise ValueError("max_gap is a share under 1: ten points is 0.10")
        if not self.rates and (self.min_rate is not None or self.given):
            raise ValueError(f"min_rate and given apply to rates, and {self.metric} is not one")
        names = (*self.by, *self.within, *self.given)
        if len(set(names)) < len(names):
            raise ValueError("a name occurs twice among by, within and given")
        return self

    @property
    def limit(self) -> float:
        return self.max_gap if self.max_gap is not None else self.min_ratio or 0.0

    @property
    def info(self) -> MetricInfo:
        return METRICS[self.metric]

    @property
    def rates(self) -> tuple[RateName, ...]:
        return self.info.rates

    def describe(self) -> str:
        limit = (
            f"gap at most {self.max_gap:g}"
            if self.min_ratio is None
            else f"ratio at least {self.min_ratio:g}"
        )
        within = f" within each {' and '.join(self.within)}" if self.within else ""
        given = f" given {' and '.join(self.given)}" if self.given else ""
        return f"{self.metric.replace('_', ' ')} by {' and '.join(self.by)}{within}{given}, {limit}"
