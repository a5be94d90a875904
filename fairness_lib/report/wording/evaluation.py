"""The wording of the guards, and of a candidate's comparison with another model."""

from typing import Any

from fairness_lib.records.evaluation import Contest
from fairness_lib.report.formatting import group_name, words
from fairness_lib.report.wording.words import Wording, Words
from fairness_lib.text import count

_OBJECTIVE = "The objective, {name:words}, is {final:.4g} against the baseline's {baseline:.4g}"
_COMMONEST = "The commonest {answer} goes to {share:.1%} of people"
_CHANCE = "{measure:measure} is {figure:.3f} and at least {low:.3f}; chance gives {chance:g}."
_RIVALS = {"live": "the live model", "incumbent": "the incumbent"}


def _compared(*, rival: str, objective: str, contest: Contest) -> str:
    better = "clearly better than" if (contest["low"] or 0) > 0 else "not clearly different from"
    standing = "clearly worse than" if contest["worse"] else better
    return (
        f"On {count(contest['rows'], 'row')} the candidate is {standing} "
        f"{_RIVALS[rival]}: {words(objective)} {contest['objective_candidate']:.4g} against "
        f"{contest['objective_live']:.4g}."
    )


def _under_floors(groups: list[dict[str, Any]]) -> str:
    said = (f"{group_name(each['group'])} is under {each['floor']:.1%} ({each['rule']})" for each in groups)
    return f"{'; '.join(dict.fromkeys(said))}."


def _not_monotone(breaks: list[tuple[str, int]], rows: int) -> str:
    counts = "; ".join(f"with {name!r} for {wrong:,}" for name, wrong in breaks)
    return f"The score moves the wrong way {counts} of {rows:,} rows tried."


WORDING: Wording = {
    # Guards.
    "scores_finite": "Every score is a number.",
    "scores_not_finite": "The score is not a number for {rows:#row}.",
    "commonest_answer": _COMMONEST + "; the limit is {limit:.0%}.",
    "commonest_answer_fixed": _COMMONEST + "; the policy fixes the rate at {rate:.2%}.",
    "against_chance": _CHANCE,
    "fitted_worse_than_chance": Words(_CHANCE, "Check that model.high_score is not the wrong way round."),
    "labels_do_not_vary": "{measure:measure} is undefined: the audited labels do not vary.",
    "objective_undefined": "The objective, {name:words}, is undefined on the audited rows.",
    "objective_kept": _OBJECTIVE + ": nothing is lost.",
    "objective_no_gain": _OBJECTIVE + ", and a constant decision gives {constant:.4g}.",
    "objective_lost": _OBJECTIVE
    + ": {share:.0%} of its gain over a constant decision is lost; the limit is {limit:.0%}.",
    "auc_undefined": "AUC is undefined on the audited rows.",
    "auc_loss": "AUC is {final:.3f} against the baseline's {baseline:.3f}; it may be {limit:g} lower.",
    "floors_met": "No judged group is under a rule's floor.",
    "under_floors": _under_floors,
    "monotone": "The score follows {features:quoted} as required, for each of {rows:,} rows tried.",
    "not_monotone": _not_monotone,
    "features_kept": "The model reads {features:quoted}.",
    "features_lost": "The model does without {features:quoted}.",
    # Comparisons.
    "compared": _compared,
    "rival_objective_undefined": lambda rival: (
        f"The objective is undefined on the rows shared with {_RIVALS[rival]}."
    ),
    "live_of_another_kind": "The live model predicts another kind of label.",
    "no_label_to_compare": "With no known outcomes, nothing tells which of two models is the better.",
    "live_trained_on_these": Words(
        "Only {rows:#audited row} can be shown not to have trained the live model.",
        "With data.id, rows are recognised even after their features change.",
    ),
    "live_cannot_score": "The live model cannot score the new rows: {error}",
    "incumbent_decided_few": "The incumbent decided only {rows:#audited row} with a label.",
    "incumbent_may_know_rows": Words(
        "The incumbent may have been trained on these rows, which would flatter it.",
        "It is in the clear only where every audited row's data.time is later than decisions.trained_until.",
    ),
}
