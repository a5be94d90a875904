"""The wording of the statements that reach a caller with no report to say them: as errors or warnings.

The table of wording takes these rows from here, so a run says them in the same words.
"""

from collections.abc import Callable
from typing import Any

from fairness_lib.statements import Statement


def message(found: Statement) -> str:
    row = MESSAGES[found["code"]]
    return row.format(**found["facts"]) if isinstance(row, str) else row(**found["facts"])


def _widens_gap(method: str, rows: str, moves: list[dict[str, Any]]) -> str:
    said = "; ".join(
        f"the {each['figure']} in {each['metric'].replace('_', ' ')} by {' and '.join(each['by'])} "
        f"goes from {each['from']:.3f} to {each['to']:.3f}"
        for each in moves
    )
    return f"{method} widens the gap: against the unmitigated model, on the {rows} rows, {said}."


MESSAGES: dict[str, str | Callable[..., str]] = {
    "method_not_for_label": "{method} does not handle a {kind} label.",
    "method_needs_use": '{method} needs attribute_use = "{use}".',
    "method_needs_groups": "{method} needs each person's group, which the data lacks.",
    "method_not_monotone": "{method} cannot keep to model.monotone. Leave it out of [mitigation].",
    "other_strength_better": "A trial on one fold; another of this method did better.",
    "breaks_met_rule": "It breaks rule {rule}, which the baseline meets.",
    "may_widen_gap": "{method} aims at no known group, and can widen the gap between groups. None is "
    "recorded here, so that could not be checked. Record the groups of a sample before relying on it.",
    "widens_gap": _widens_gap,
}
