"""With no group labels: adversarially reweighted learning (Lahoti et al. 2020)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fairness_lib.mitigation.methods._unaimed import Unaimed
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.models.scorers.dense import Design
from fairness_lib.models.training.development import Train
from fairness_lib.models.training.network import HIDDEN, Network, Step, Term, layers
from fairness_lib.models.training.sample import Sample


@dataclass(eq=False, repr=False, kw_only=True)
class ARL(Unaimed):
    """Train a torch model, with no group labels, that gives more weight to the rows where it errs.

    A linear adversary sets the weights. This serves the worst-off, and aims at no parity. The strength
    multiplies the reweighted loss, and is 1 unless given. It can widen the gap between groups, so `fit`
    warns if it does, or if it has no `sensitive_features` to check that by.

    `Method` documents the parameters that all methods share.

    Examples
    --------
    >>> from fairness_lib.data.simulation import loans
    >>> from fairness_lib.mitigation import ARL
    >>> rows = loans(rows=3000, historical=1)
    >>> X, y, sex = rows[["income", "debt_ratio", "occupation"]], rows["repaid"] == "yes", rows["sex"]
    >>> model = ARL().fit(X, y)
    >>> decided = model.predict(X)
    >>> decided.shape
    (3000,)
    """

    name = "arl"

    def trainer(self, problem: Problem, strength: float) -> Train:
        def make_term(design: Design, sample: Sample) -> Term:
            adversary = layers(len(design.source) + 1, 1)
            optimiser = torch.optim.Adam(adversary.parameters(), lr=0.003, maximize=True)

            def term(step: Step) -> Tensor:
                with torch.set_grad_enabled(not step.held_out):
                    raised = (
                        adversary(torch.column_stack([step.inputs, step.labels]))[:, 0].sigmoid()
                        * step.weights
                    )
                    shares = raised / raised.sum()
                if not step.held_out:
                    optimiser.zero_grad()
                    (shares @ step.losses.detach()).backward()
                    optimiser.step()
                return strength * step.ramp * (shares.detach() @ step.losses)

            return term

        return Network(problem.seed, HIDDEN, make_term).fit
