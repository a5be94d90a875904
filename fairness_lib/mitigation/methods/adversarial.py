"""A torch encoder and head, trained against an adversary that tries to tell the group."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from fairness_lib.arrays import Array
from fairness_lib.mitigation.method import Method
from fairness_lib.mitigation.methods._loss_terms import conditions, inside, summed_over_divisions
from fairness_lib.mitigation.search.candidate import Candidate
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.models.training.development import Train
from fairness_lib.models.training.network import HIDDEN, Network, Step, layers
from fairness_lib.records.search import Settings

BINS = 8


@dataclass(eq=False, repr=False, kw_only=True)
class Adversarial(Method):
    """Train a torch model against an adversary that tries to tell the group.

    The strength multiplies the adversary's term in the loss. For rules on error rates the adversary also sees
    the label. `estimator` serves only as the baseline.

    `Method` documents the parameters that all methods share.

    Parameters
    ----------
    sees : {"output", "representation"}, default "output"
        What the adversary reads: the model's score, or also its last hidden layer.

    Examples
    --------
    >>> from fairness_lib.data.simulation import loans
    >>> from fairness_lib.mitigation import Adversarial
    >>> rows = loans(rows=3000, historical=1)
    >>> X, y, sex = rows[["income", "debt_ratio", "occupation"]], rows["repaid"] == "yes", rows["sex"]
    >>> model = Adversarial(strength=5).fit(X, y, sensitive_features=sex)
    >>> decided = model.predict(X)
    >>> print(abs(decided[sex == "male"].mean() - decided[sex == "female"].mean()) < 0.1)
    True
    """

    sees: Literal["output", "representation"] = "output"

    name = "adversarial"
    first = 5.0
    strongest = 80.0
    is_network = True

    def trainer(self, problem: Problem, strength: float) -> Train:
        adversary = partial(_Adversary, compared=conditions(problem), sees=self.sees, strength=strength)
        return Network(problem.seed, HIDDEN, lambda *_: summed_over_divisions(problem, adversary)).fit

    def evidence(self, candidate: Candidate) -> Settings:
        forecast = candidate.forecast
        before, groups = (
            forecast.problem.base.margins[forecast.positions],
            forecast.sample.divisions()[0].groups,
        )
        return {
            "fresh_adversary_auc": {
                "before": fresh_auc(before, groups),
                "after": fresh_auc(candidate.margins, groups),
            }
        }


class _Adversary:
    """The fairness term: a small network that learns to tell the group.

    It takes its own step on every batch. One optimiser for both sides would only teach it to be bad.
    """

    def __init__(self, size: int, compared: list[tuple[int, ...] | None], sees: str, strength: float) -> None:
        self.size, self.compared, self.sees, self.strength = size, compared, sees, strength
        self.network = layers(1 if sees == "output" else 1 + HIDDEN[-1], 16, size * len(compared))
        self.optimiser = torch.optim.Adam(self.network.parameters(), lr=0.02, fused=True)

    def __call__(self, step: Step) -> Tensor:
        if step.held_out:
            return self.strength * sum(self._leak(step, inside(step, over)) for over in self.compared)  # type: ignore[return-value]
        seen = (
            step.scores[:, None] if self.sees == "output" else torch.column_stack([step.scores, step.hidden])
        )
        seen = (seen - seen.mean(0)) / (seen.std(0) + 1e-2)
        member = nn.functional.one_hot(step.groups.clamp(min=0), self.size)[:, None, :]
        member = (
            member * torch.stack([inside(step, over) * step.weights for over in self.compared], 1)[..., None]
        )
        # Groups count equally, so the adversary gains nothing by always naming the largest.
        targets = member / member.sum(0).clamp(min=1) / self.size
        for _ in range(1 if self.sees == "output" else 3):
            self.optimiser.zero_grad()
            self._loss(seen.detach(), targets).backward()  # type: ignore[no-untyped-call]
            self.optimiser.step()
        return -self.strength * step.ramp * self._loss(seen, targets)

    def _loss(self, seen: Tensor, targets: Tensor) -> Tensor:
        return -(self.network(seen).view(targets.shape).log_softmax(-1) * targets).sum()

    def _leak(self, step: Step, rows: Tensor) -> Tensor:
        """Return what the best adversary on binned scores would learn. Ours may just have been outrun."""
        scores, groups = step.scores[rows], step.groups[rows]
        if not len(scores):
            return scores.sum()
        bins = torch.bucketize(
            scores, scores.quantile(torch.linspace(0, 1, BINS + 1, device=scores.device)[1:-1])
        )
        table = torch.bincount(groups * BINS + bins, minlength=self.size * BINS).view(self.size, BINS) + 1.0
        given = table / table.sum(1, keepdim=True)
        return (given * (given / given.mean(0)).log()).sum(1).mean()


def fresh_auc(scores: Array, groups: Array) -> float | None:
    """How well a new model, trained on half the rows, tells the largest group from the rest by the score."""
    from sklearn.metrics import roc_auc_score

    scores, largest = scores[groups >= 0], groups[groups >= 0] == 0
    if min(len(np.unique(largest[half::2])) for half in (0, 1)) < 2:
        return None
    bins = np.searchsorted(np.quantile(scores, np.arange(1, 2 * BINS) / (2 * BINS)), scores)
    hits, rows = (np.bincount(bins[::2], weights, 2 * BINS) for weights in (largest[::2], None))
    return float(roc_auc_score(largest[1::2], ((hits + largest.mean()) / (rows + 1))[bins[1::2]]))
