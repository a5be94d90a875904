"""How well scores rank people, and whether they can be read as chances.

A higher score means that the favourable label is likelier. Rows with no label or no score are left out.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairness_lib.arrays import Array, finite_or_none
from fairness_lib.audit.rates import divide
from fairness_lib.audit.rows import AuditRows, Name
from fairness_lib.records.audit import CalibrationPoint, ScoreFigures

CALIBRATION_POINTS = 10
ROC_POINTS = 40


@dataclass(frozen=True)
class Ranking:
    """The distinct scores, rising, with the weight of each label and the number of rows at each."""

    scores: Array
    favourable: Array
    unfavourable: Array
    rows: Array

    @classmethod
    def of_sorted(cls, scores: Array, labels: Array, weights: Array, repeats: Array) -> "Ranking":
        starts = np.flatnonzero(np.r_[True, scores[1:] != scores[:-1]][: len(scores)])
        parts = (weights * labels, weights * (1 - labels), repeats)
        return cls(scores[starts], *(np.add.reduceat(part, starts) for part in parts))

    @property
    def weights(self) -> Array:
        return self.favourable + self.unfavourable

    def auc(self) -> float:
        """Return the chance that a favourable row outscores an unfavourable one. A tie counts half."""
        beaten = self.unfavourable.cumsum() - self.unfavourable / 2
        pairs = self.favourable.sum() * self.unfavourable.sum()
        return float(divide((self.favourable * beaten).sum(), pairs))

    def roc(self) -> Array:
        """Return the false and true positive rates, as two lines, as the cut-off falls past each score."""
        totals = np.array([np.r_[0, part[::-1].cumsum()] for part in (self.unfavourable, self.favourable)])
        return divide(totals, totals[:, -1:])

    def ks(self) -> float:
        """Return the Kolmogorov–Smirnov distance between the two labels' scores."""
        false, true = self.roc()
        return float(np.abs(true - false).max())

    def brier(self) -> float:
        squares = self.favourable * (1 - self.scores) ** 2 + self.unfavourable * self.scores**2
        return float(divide(squares.sum(), self.weights.sum()))

    def mean(self) -> float:
        return float(divide((self.weights * self.scores).sum(), self.weights.sum()))

    def calibration_curve(self) -> list[CalibrationPoint]:
        """Return the mean score and the label rate in each tenth of the rows. Equal scores stay together."""
        weights = self.weights
        if not weights.any():
            return []
        tenths = ((weights.cumsum() - weights / 2) / weights.sum() * CALIBRATION_POINTS).astype(int)
        sums = (
            np.bincount(tenths, part) for part in (weights, weights * self.scores, self.favourable, self.rows)
        )
        return [
            {"score": float(score / weight), "label_rate": float(hits / weight), "rows": round(rows)}
            for weight, score, hits, rows in zip(*sums, strict=True)
            if weight > 0
        ]

    def roc_curve(self) -> list[list[float]]:
        """Return points [fpr, tpr] at about even steps along the curve; none if a label is absent."""
        curve = self.roc()
        if np.isnan(curve).any():
            return []
        steps = np.searchsorted(curve.sum(0), np.linspace(0, 2, ROC_POINTS + 1))
        return curve[:, np.unique(steps)].T.round(4).tolist()


def auc(scores: Array, labels: Array, weights: Array | None = None) -> float:
    """Return the area under the ROC curve, or NaN unless both labels occur. NaN labels are ignored."""
    order = _rising(scores, labels)
    ones = np.ones(len(order))
    own = ones if weights is None else weights[order]
    return Ranking.of_sorted(scores[order], labels[order].astype(float), own, ones).auc()


def _rising(scores: Array, labels: Array) -> Array:
    """Return the positions of the rows that have a score and a label, from the lowest score up."""
    usable = np.flatnonzero(~(np.isnan(scores) | np.isnan(labels)))
    return usable[np.argsort(scores[usable])]


class ScoredRows:
    """Rows that have scores and labels. They are sorted once, for the figures of everyone and each group."""

    def __init__(self, rows: AuditRows) -> None:
        assert rows.scores is not None
        assert rows.labels is not None
        order = _rising(rows.scores, rows.labels)
        self._rows, scores = rows.take(order), rows.scores[order]
        self._are_chances = bool(((scores >= 0) & (scores <= 1)).all())

    def overall(self) -> ScoreFigures:
        return self._figures(self._rows, slice(None), roc=True)

    def by_group(self, by: Sequence[str], groups: Sequence[Name]) -> list[ScoreFigures]:
        """Return the figures of each of these groups, which are null for one with no labelled row."""
        rows = self._rows
        for attribute in by:
            rows = rows.spread_over(attribute) if attribute in rows.memberships else rows
        division = rows.divide(by)
        # A stable sort of small integers takes one pass, and keeps each group's scores in order.
        order = np.argsort(division.codes.astype(np.min_scalar_type(division.size)), kind="stable")
        members = dict(
            zip(division.groups, np.split(order, np.bincount(division.codes).cumsum()), strict=False)
        )
        return [self._figures(rows, members.get(group, order[:0])) for group in groups]

    def _figures(self, rows: AuditRows, part: Array | slice, *, roc: bool = False) -> ScoreFigures:
        assert rows.scores is not None
        assert rows.labels is not None
        scores, labels = rows.scores[part].astype(float), rows.labels[part].astype(float)
        repeats = np.ones(len(scores)) if rows.repeats is None else rows.repeats[part]
        weights = repeats if rows.weights is None else repeats * rows.weights[part]
        ranking, selected = Ranking.of_sorted(scores, labels, weights, repeats), weights * rows.outcomes[part]
        figures: ScoreFigures = {
            "auc": finite_or_none(ranking.auc()),
            "ks": finite_or_none(ranking.ks()),
            "brier": finite_or_none(ranking.brier()) if self._are_chances else None,
            "mean_score": finite_or_none(ranking.mean()) if self._are_chances else None,
            "unfavourable_among_selected": finite_or_none(
                float(divide((selected * (1 - labels)).sum(), selected.sum()))
            ),
            "calibration_curve": ranking.calibration_curve() if self._are_chances else [],
        }
        return figures | {"roc_curve": ranking.roc_curve()} if roc else figures
