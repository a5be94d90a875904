"""Pieces that the torch methods' fairness terms share."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.models.training.network import Step, Term


def conditions(problem: Problem) -> list[tuple[int, ...] | None]:
    """The sets of labels within which groups are compared; None is all rows."""
    by_label = [None if len(over) == 2 else over for over in problem.conditioning]
    return problem.sample.kind.pick(yes_or_no=by_label, numeric=[None])


def summed_over_divisions(problem: Problem, make_term: Callable[[int], Term]) -> Term:
    """Return the sum of a term for each set of groups. Each is made from its number of groups."""
    terms = [make_term(division.group_count) for division in problem.sample.divisions()]

    def total(step: Step) -> Tensor:
        first, *others = (term(replace(step, groups=step.groups[:, at])) for at, term in enumerate(terms))
        return sum(others, first)

    return total


def inside(step: Step, over: tuple[int, ...] | None) -> Tensor:
    """Return a mask of the batch's rows that have a known group and a label in `over`.

    So with groups known for only some rows, the fairness term is trained on those.
    """
    known = step.groups >= 0
    return known if over is None else known & (step.labels == over[0])


def group_deviations(values: Tensor, groups: Tensor, weights: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Each group's mean less everyone's, and its share of the weight."""
    member = torch.nn.functional.one_hot(groups, size) * weights[:, None]
    mass = member.sum(0)
    centred = values - (weights * values).sum() / mass.sum().clamp(min=1e-9)
    return centred @ member / mass.clamp(min=1e-9), mass / mass.sum().clamp(min=1e-9)


def relative(step: Step) -> Tensor:
    """Return the scores in units of their own spread, so that flattening them all gains nothing."""
    return step.scores / (step.scores.std(correction=0) + 1e-3)
