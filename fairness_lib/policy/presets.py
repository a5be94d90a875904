"""Starting points for a rule, by use. The limit is a value judgement, so each says why."""

from dataclasses import dataclass

from fairness_lib.errors import InputError, suggestion
from fairness_lib.policy.metrics import DecisionKind


@dataclass(frozen=True)
class Preset:
    """A starting rule for one use, with its reason and the question that `fairgate init` asks."""

    metric: str
    limit: tuple[str, float]
    why: str
    question: str = "Which values of {label} should get the decision that helps a person"
    age_bands: tuple[int, ...] = (25, 62)
    # What to ask of a file in which every row has an outcome, where only the accepted can have one.
    refused: str = ""
    # Whether to offer the adverse impact ratio beside the rule.
    offers_impact_ratio: bool = False


_PLAIN = Preset(
    "demographic_parity",
    ("max_gap", 0.1),
    "Groups should get the helpful decision about equally often: at most 10 points apart.",
)
_NUMERIC = Preset(
    "mean_prediction",
    ("max_gap", 0.2),
    "Groups' mean predictions should be at most a fifth of a standard deviation apart.",
)
_PRESETS = {
    "lending": Preset(
        "equal_opportunity",
        ("max_gap", 0.1),
        "Lending: people who would repay should be approved about equally often in every group: "
        "at most 10 points apart.",
        refused="Are the declined applicants there? If not, add them to source, with no label: "
        "a verdict on borrowers says little about applicants.",
        offers_impact_ratio=True,
    ),
    "hiring": Preset(
        "demographic_parity",
        ("min_ratio", 0.8),
        "Hiring: each group's selection rate should be at least four-fifths of the highest, "
        "the usual first screen for adverse impact.",
        age_bands=(40,),
        refused="Are the rejected candidates there? If not, add them to source, with no label: "
        "a verdict on staff says little about candidates.",
    ),
    "health": Preset(
        "equalized_odds",
        ("max_gap", 0.1),
        "Health: missed patients and needless treatment both do harm, so each error rate should be "
        "at most 10 points apart across groups.",
        question="Which outcome in {label} should get the help (for extra care, often the worse outcome)",
        age_bands=(40, 65),
    ),
}


def preset_for(use: str | None, kind: DecisionKind) -> Preset:
    """Return the starting rule for a use such as "lending", or the general one for this kind of decision."""
    if use is None:
        return kind.pick(yes_or_no=_PLAIN, numeric=_NUMERIC)
    if use not in _PRESETS:
        raise InputError(f"unknown use {use!r}. {suggestion(use, _PRESETS)}", keys=("use",))
    if kind is not DecisionKind.YES_OR_NO:
        raise InputError(
            "a use picks a rule for a yes-or-no label. Leave it out for a numeric one.", keys=("use",)
        )
    return _PRESETS[use]
