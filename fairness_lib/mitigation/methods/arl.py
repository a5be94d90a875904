"""With no group labels: adversarially reweighted learning (Lahoti et al. 2020)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fairness_lib.mitigation.methods._without_groups import Unlabelled
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.models.scorers.dense import Design
from fairness_lib.training.development import Train
from fairness_lib.training.network import HIDDEN, Network, Step, Term, layers
from fairness_lib.training.sample import Sample


@dataclass(eq=False, repr=False, kw_only=True)
class ARL(Unlabelled):
    """A linear adversary adds weight where the model errs. It serves the worst-off, and aims at no parity."""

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
