"""A policy as JSON: the form that is hashed, signed and kept in a bundle."""

from typing import Any, Literal, NotRequired, TypedDict

from fairness_lib.policy.section import Value

# How surely a person is known, from the weakest way to the strongest.
Strength = Literal["self-declared", "invited", "oidc", "signed"]


class RuleRecord(TypedDict):
    metric: str
    by: list[str]
    max_gap: float | None
    min_ratio: float | None
    min_rate: float | None
    must_judge: list[Value | list[Value]]
    within: list[str]
    given: list[str]
    reference: Value | list[Value] | None
    one_sided: NotRequired[bool]


class DataRecord(TypedDict):
    columns: list[str]
    missing: list[Value]
    separator: str | None
    decimal: Literal[".", ","] | None
    encoding: str
    sheet: str | None
    skip_rows: int
    comment: str | None
    date_format: str | None
    source: list[str]
    label: str | None
    favourable: list[Value]
    better: Literal["higher", "lower"] | None
    drop: list[str]
    features: list[str] | None
    categorical: list[str]
    legitimate: list[str]
    exclude: dict[str, list[Value]]
    id: str | None
    row_id: str | None
    cluster: NotRequired[str]
    weight: str | None
    time: str | None
    window: str | None
    split: str | None
    test: Literal["hash", "latest"]
    # Unset, it is recorded as 0.2, and the run's `test_share` says what was planned.
    test_share: float | Literal["auto"]
    test_from: NotRequired[str]
    labels_missing_at_random: NotRequired[bool]


class AttributeRecord(TypedDict):
    column: str | None
    cut_at: list[float]
    groups: dict[str, list[Value]]
    probabilities: dict[str, str]
    related: list[str]
    feature: bool
    population: dict[str, float]
    missing: NotRequired[list[Value]]
    real: NotRequired[list[Value]]
    random_sample: NotRequired[str]


class DecisionsRecord(TypedDict):
    column: str
    favourable: list[Value]
    favourable_below: float | None
    favourable_from: float | Literal["median"] | None
    score: str | None
    trained_until: str | None


class ModelRecord(TypedDict):
    kind: NotRequired[str]
    estimator: str | None
    params: dict[str, Any]  # whatever the user's estimator takes
    input: str | None
    objective: str | None
    costs: dict[str, float] | None
    selection_rate: float | None
    cutoff: float | None
    seed: int
    fitted: NotRequired[str]
    high_score: NotRequired[Literal["favourable", "unfavourable"]]
    monotone: NotRequired[dict[str, str]]
    keep: NotRequired[list[str]]


class MitigationRecord(TypedDict):
    attribute_use: Literal["audit", "training", "decision"]
    methods: list[str] | None
    options: dict[str, dict[str, object]]
    budget: int


class GateRecord(TypedDict):
    confidence: float | None
    min_group_share: float
    max_unknown_share: float
    max_objective_loss: float
    approval: Literal["manual", "auto"]
    waive: Literal["never", "inconclusive", "any"]
    evidence: Literal["test", "cross_fit"]
    expires_after: str
    approvers: dict[str, str]
    max_auc_loss: NotRequired[float]
    walk: NotRequired[bool]
    max_looks: NotRequired[int]
    min_approvers: NotRequired[int]
    min_identity: NotRequired[Strength]


class ChecksRecord(TypedDict):
    min_group_rows: int
    min_label_rows: int
    max_label_rate_gap: float
    max_drift: float
    max_missing_gap: float
    max_population_gap: float
    max_leak: float
    max_age: str | None
    severity: dict[str, Literal["warn", "fail"]]


class ReasonCodeRecord(TypedDict):
    code: str
    text: str


class ReasonsRecord(TypedDict):
    count: int
    reference: Literal["approved", "near_cutoff", "everyone"]
    codes: dict[str, ReasonCodeRecord]


class PolicyRecord(TypedDict):
    name: str
    data: DataRecord
    sensitive: dict[str, AttributeRecord]
    rule: list[RuleRecord]
    model: ModelRecord
    mitigation: MitigationRecord
    checks: ChecksRecord
    gate: GateRecord
    decisions: DecisionsRecord | None
    reasons: NotRequired[ReasonsRecord]
