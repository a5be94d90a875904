"""Trains a small torch network, with room for a fairness term in its loss."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from fairness_lib.arrays import Array
from fairness_lib.models.encodings import Design, learn_design
from fairness_lib.models.portable import Dense
from fairness_lib.models.training.sample import Sample

HIDDEN = (48, 24)
STEPS = 700
BATCH_ROWS = 512
MOST_ROWS = 200_000
CHECK_EVERY = 35
# Shares of the steps: the fairness term is off until the first, and at full strength from the second.
WARM_UP, FULL = 0.1, 0.4


@dataclass(frozen=True)
class Step:
    """What a fairness term sees of one batch. `ramp` rises from 0 to 1; held-out rows train nothing.

    `groups` has a column of codes for each of the sample's divisions.
    """

    inputs: Tensor
    labels: Tensor
    weights: Tensor
    groups: Tensor
    hidden: Tensor
    scores: Tensor
    losses: Tensor
    ramp: float
    held_out: bool


Term = Callable[[Step], Tensor]


def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def tensor(values: Array) -> Tensor:
    return torch.tensor(values, dtype=torch.float32, device=device())


def layers(*widths: int) -> nn.Sequential:
    steps = (step for pair in pairwise(widths) for step in (nn.Linear(*pair), nn.ReLU()))
    return nn.Sequential(*list(steps)[:-1]).to(device())


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Run torch from this seed on one thread, and leave the caller's random state alone.

    One thread is fastest for layers this small, and repeatable.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)


@dataclass(frozen=True)
class Network:
    """Learns a small network. `make_term` gives a fairness term that is added to its loss."""

    seed: int = 0
    hidden: tuple[int, ...] = HIDDEN
    make_term: Callable[[Design, Sample], Term] | None = None
    stable = False

    def fit(self, sample: Sample) -> Dense:
        sample = sample.head(MOST_ROWS)
        design = learn_design(sample.matrix, sample.schema.levels, ramps=8 if self.hidden else 0)
        with seeded(self.seed):
            model = layers(len(design.source), *self.hidden, 1)
            term = self.make_term(design, sample) if self.make_term else None
            _train(model, term, design, sample)
        linear = [layer for layer in model if isinstance(layer, nn.Linear)]
        weights = [layer.weight.detach().cpu().double().numpy().T for layer in linear]
        biases = [layer.bias.detach().cpu().double().numpy() for layer in linear]
        centre, scale = sample.label_scale()
        weights[-1], biases[-1] = scale * weights[-1], centre + scale * biases[-1]
        return Dense(design, weights, biases)


def _train(model: nn.Sequential, term: Term | None, design: Design, sample: Sample) -> None:
    """Train the model in place, and leave it at the checkpoint with the least loss on held-out rows."""
    centre, scale = sample.label_scale()
    inputs, labels = tensor(design.apply(sample.matrix)), tensor((sample.labels - centre) / scale)
    weights = tensor(sample.weights / sample.weights.mean())
    groups = tensor(np.column_stack([division.groups for division in sample.divisions()])).long()
    body, head = model[:-1], model[-1]

    def loss(rows: Tensor, ramp: float, held_out: bool) -> Tensor:
        own, truth = inputs[rows], labels[rows]
        hidden = body(own)
        margins = head(hidden)[:, 0]
        if sample.kind.regression:
            scores, losses = margins, (margins - truth) ** 2 / 2
        else:
            scores = margins.sigmoid()
            losses = nn.functional.binary_cross_entropy_with_logits(margins, truth, reduction="none")
        total = (weights[rows] * losses).mean()
        step = Step(own, truth, weights[rows], groups[rows], hidden, scores, losses, ramp, held_out)
        return total + term(step) if term else total

    order = torch.randperm(len(sample)).to(device())
    held, learn = order[: len(order) // 8 + 1], order[len(order) // 8 + 1 :]
    optimiser = torch.optim.AdamW(model.parameters(), lr=0.01, weight_decay=0.05, fused=True)
    best, kept = np.inf, model.state_dict()
    for step in range(1, STEPS + 1):
        progress = step / STEPS
        optimiser.param_groups[0]["lr"] = 0.01 * (1.02 - progress)
        optimiser.zero_grad()
        batch = learn[torch.randint(len(learn), (BATCH_ROWS,)).to(device())]
        ramp = min(max((progress - WARM_UP) / (FULL - WARM_UP), 0), 1)
        loss(batch, ramp, held_out=False).backward()  # type: ignore[no-untyped-call]
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        if step % CHECK_EVERY == 0 and (term is None or progress > FULL):
            with torch.no_grad():
                found = float(loss(held, 1.0, held_out=True))
            if found < best:
                best, kept = found, copy.deepcopy(model.state_dict())
    model.load_state_dict(kept)
