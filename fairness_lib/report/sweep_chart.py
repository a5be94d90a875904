"""Draws a sweep: the gap before and after mitigation, and what closing it cost."""

import io
from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure

from fairness_lib.policy.rule import Rule
from fairness_lib.records.sweep import ComparedPoint

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
_BEFORE, _AFTER, _UNBIASED = "#D55E00", "#0072B2", "#009E73"


def sweep_chart(points: Sequence[ComparedPoint], parameter: str, rule: Rule) -> bytes:
    table = pd.DataFrame(points).astype(dict.fromkeys(["baseline_gap", "gap", "price"], float))
    figure = Figure(figsize=(10, 4), layout="constrained")
    gaps, prices = figure.subplots(1, 2)
    gaps.plot(table["value"], table["baseline_gap"], "s--", color=_BEFORE, label="baseline")
    gaps.plot(table["value"], table["gap"], "o-", color=_AFTER, label="chosen model")
    gaps.axhline(rule.limit, color="black", linestyle=":", label="limit")
    gaps.set(title="Bias", xlabel=parameter, ylabel=f"gap in {rule.metric.replace('_', ' ')}, test rows")
    gaps.set_ylim(bottom=0)
    gaps.legend(frameon=False)
    prices.plot(table["value"], table["price"], color=_AFTER, label="against the recorded label")
    for passed, face, name in ((True, _AFTER, "passes"), (False, "white", "does not pass")):
        if len(part := table[(table["verdict"] == "pass") == passed]):
            prices.plot(part["value"], part["price"], "o", color=_AFTER, markerfacecolor=face, label=name)
    if "unbiased_price" in table:
        label = "against the unbiased label"
        prices.plot(table["value"], table["unbiased_price"], "^--", color=_UNBIASED, label=label)
        prices.axhline(0, color="black", linestyle=":")
    lost = f"{points[0]['measure'].replace('_', ' ')} lost"
    prices.set(title="Price of fairness", xlabel=parameter, ylabel=lost)
    prices.legend(frameon=False)
    for axes in (gaps, prices):
        axes.spines[["top", "right"]].set_visible(False)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130)
    return image.getvalue()
