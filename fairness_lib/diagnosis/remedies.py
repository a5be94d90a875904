"""The methods that answer what a diagnosis found, and the order in which to try the rest."""

from typing import cast

from fairness_lib.policy.methods import METHODS, Sign, obstacle, ranked, remedies_for
from fairness_lib.policy.metrics import DecisionKind
from fairness_lib.policy.schema import Policy
from fairness_lib.records.diagnosis import AttributeFigures, BiasFinding, MeasurementEvidence, Remedy
from fairness_lib.statements import Text, statement
from fairness_lib.text import match_key

_LEAKING_AUC = 0.7
_MOST_RECOVERABLE = 0.25


def order_methods(
    findings: list[BiasFinding], attributes: list[AttributeFigures], *, regression: bool
) -> list[str]:
    """Return the methods that apply, the most suited first.

    The remedies for the findings lead. Among the rest, each sign gives its first method one vote, its second
    a half, and so on.
    """
    weights: dict[Sign, float] = {finding["source"]: 1.0 for finding in findings}
    for entry in attributes:
        # Proxies say how a bias travels, not that there is one, so they count for less than a finding.
        if entry["related"] or (entry["proxy_auc"] or 0) >= _LEAKING_AUC:
            weights["leak"] = 0.75
            recoverable = split["recoverable"] if (split := entry["variance_split"]) else None
            if recoverable is not None and recoverable <= _MOST_RECOVERABLE:
                weights["lone proxy"] = 0.2

    def votes(method: str) -> float:
        suits = METHODS[method].suits
        return sum(weight / suits[sign] for sign, weight in weights.items() if sign in suits)

    kind = DecisionKind.of(regression=regression)
    usual = ranked(lambda info: info.advice_rank if kind in info.kinds else None)
    remedies = [
        name for each in findings for name in remedies_for(each["source"]) if kind in METHODS[name].kinds
    ]
    return list(dict.fromkeys([*remedies, *sorted(usual, key=lambda method: -votes(method))]))


def choose_remedies(findings: list[BiasFinding], policy: Policy) -> list[Remedy]:
    """Return, for each finding, the methods that answer it, or why the policy lets none run."""
    return [_remedy(finding, policy) for finding in findings]


def _remedy(finding: BiasFinding, policy: Policy) -> Remedy:
    source, attribute = finding["source"], finding["attribute"]
    reasons = {name: _why_not(name, finding, policy) for name in remedies_for(source)}
    methods = [name for name, reason in reasons.items() if reason is None]
    barred = None if methods else next(iter(reasons.values()))
    return {"source": source, "attribute": attribute, "methods": methods, "barred": barred}


def _why_not(method: str, finding: BiasFinding, policy: Policy) -> Text | None:
    if not any(finding["attribute"] in rule.by for rule in policy.rule):
        return statement("no_rule_by_attribute", attribute=finding["attribute"])
    if problem := obstacle(method, policy):
        return problem
    if finding["source"] == "measurement":
        features = cast(MeasurementEvidence, finding["evidence"])["features"]
        kept = set(map(match_key, (*policy.data.legitimate, *policy.model.keep)))
        if not features:
            return statement("no_mismeasured_feature")
        if kept.issuperset(map(match_key, features)):
            return statement("mismeasured_features_kept", features=features)
    listed = policy.mitigation.methods
    if listed is not None and method not in listed:
        return statement("remedy_not_listed", method=method)
    return None
