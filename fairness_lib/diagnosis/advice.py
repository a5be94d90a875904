"""The order in which to try mitigation methods, given what was found."""

from fairness_lib.arrays import Document

# The order when nothing speaks for one method over another.
_FOR_LABELS = (
    "threshold",
    "reweight",
    "constrained",
    "resample",
    "penalty",
    "adversarial",
    "relabel",
    "drop_proxies",
)
_FOR_NUMBERS = ("penalty", "adversarial", "drop_proxies")
_SUITS = {
    "historical": ("reweight", "relabel", "resample"),
    "representation": ("resample", "reweight"),
    "measurement": ("constrained", "penalty", "threshold"),
    "aggregation": ("constrained", "adversarial", "threshold"),
    "leak": ("constrained", "adversarial", "penalty"),
    "lone proxy": ("drop_proxies",),
}
_LEAKING_AUC = 0.7
_MOST_RECOVERABLE = 0.25


def order_methods(findings: list[Document], attributes: list[Document], *, regression: bool) -> list[str]:
    """Every method that applies. A sign gives its first method one vote, its second a half, and so on."""
    weights = {finding["source"]: 1.0 for finding in findings}
    for entry in attributes:
        # Proxies say how a bias travels, not that there is one, so they count for less than a finding.
        if entry["related"] or (entry["proxy_auc"] or 0) >= _LEAKING_AUC:
            weights["leak"] = 0.75
            recoverable = entry["variance_split"]["recoverable"]
            if recoverable is not None and recoverable <= _MOST_RECOVERABLE:
                weights["lone proxy"] = 0.2

    def votes(method: str) -> float:
        suited = (sign for sign in weights if method in _SUITS[sign])
        return sum(weights[sign] / (_SUITS[sign].index(method) + 1) for sign in suited)

    return sorted(_FOR_NUMBERS if regression else _FOR_LABELS, key=lambda method: -votes(method))
