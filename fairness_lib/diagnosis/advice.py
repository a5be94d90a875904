"""The order in which to try mitigation methods, given what was found."""

from fairness_lib.policy.decision_kind import DecisionKind
from fairness_lib.policy.methods import METHODS, Sign, ranked, remedies_for
from fairness_lib.records.diagnosis import AttributeFigures, BiasFinding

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
