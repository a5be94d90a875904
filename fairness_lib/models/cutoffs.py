"""The decision rule: a score at or above the cut-off is favourable, so equal scores share one decision."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.audit.rows import Name
from fairness_lib.models.scorer import Scorer, expit, logit
from fairness_lib.records.model import CutoffRecord, ModelCutoff, Thresholds

DIGITS = 12


def to_scores(margins: Array) -> Array:
    """Turn log-odds into chances, rounded because a matrix product's last bits depend on the batch size."""
    return expit(margins).round(DIGITS)


def clears(outputs: Array, cutoff: ModelCutoff) -> Array:
    """Return whether a fitted model's outputs are favourable. One equal to the cut-off counts as high.

    NumPy compares at the outputs' precision, so a 32-bit 0.3 equals a cut-off of 0.3.
    """
    return outputs >= cutoff["cutoff"] if cutoff["high_score"] == "favourable" else outputs < cutoff["cutoff"]


def group_chances(guessers: list[Scorer], matrix: Array) -> Array:
    """Each row's chance of each group, from one scorer for each group but the first."""
    others = np.column_stack([expit(each.margin(matrix, np.full(len(matrix), -1))) for each in guessers])
    chances = np.column_stack([np.maximum(1 - others.sum(1), 0), others])
    return chances / chances.sum(1, keepdims=True)


@dataclass(frozen=True)
class Cutoffs:
    """The scores from which a decision is favourable.

    `common` serves everyone, or else those whose group has no cut-off in `own`, which is by group code.
    With `guessers`, the group is inferred from the features. A fitted model decides by `model_cutoff`,
    on its own scale, and `common` is then the same point as a chance.
    """

    common: float
    own: dict[int, float] = field(default_factory=dict)
    guessers: list[Scorer] = field(default_factory=list)
    model_cutoff: ModelCutoff | None = None

    @property
    def reads_groups(self) -> bool:
        return bool(self.own) and not self.guessers

    def of(self, matrix: Array, groups: Array) -> Array:
        """Return each row's cut-off."""
        if self.guessers:
            return to_scores(group_chances(self.guessers, matrix) @ logit(np.array(list(self.own.values()))))
        cutoffs = np.full(len(groups), self.common)
        for group, cutoff in self.own.items():
            cutoffs[groups == group] = cutoff
        return cutoffs

    def mapped(self, move: Callable[[Array], Array]) -> "Cutoffs":
        """Return the cut-offs after this function of their log-odds."""
        common, *own = expit(move(logit(np.array([self.common, *self.own.values()])))).tolist()
        return Cutoffs(common, dict(zip(self.own, own, strict=True)), self.guessers)

    def to_document(self, by: list[str], names: list[Name]) -> Thresholds:
        rule = "A score at or above the cut-off is favourable. One cut-off serves everyone."
        if self.guessers:
            rule = (
                "A score at or above the person's cut-off is favourable. That is the mean of these "
                "cut-offs, in log-odds, weighted by each group's chance as inferred from the features."
            )
        elif self.own:
            rule = (
                "A score at or above the group's cut-off is favourable. "
                "Any other group, or an unknown one, gets the fallback and is flagged."
            )
        elif self.model_cutoff:
            side = "at or above" if self.model_cutoff["high_score"] == "favourable" else "below"
            rule = f"The fitted model's own score is favourable {side} {self.model_cutoff['cutoff']:.6g}."
        listed: list[CutoffRecord] = [
            {"group": list(names[group]), "cutoff": cutoff} for group, cutoff in self.own.items()
        ]
        document: Thresholds = {
            "format": 1,
            "rule": rule,
            "by": by if self.own else [],
            "inferred": bool(self.guessers),
            "cutoffs": listed or [{"group": [], "cutoff": self.common}],
            "fallback": self.common,
        }
        return {**document, "model_cutoff": self.model_cutoff} if self.model_cutoff else document

    @classmethod
    def from_document(cls, document: Thresholds, names: list[Name], guessers: list[Scorer]) -> "Cutoffs":
        own = {
            names.index(tuple(each["group"])): each["cutoff"] for each in document["cutoffs"] if each["group"]
        }
        common = document["fallback"] if own else document["cutoffs"][0]["cutoff"]
        assert common is not None
        return cls(common, own, guessers, document.get("model_cutoff"))
