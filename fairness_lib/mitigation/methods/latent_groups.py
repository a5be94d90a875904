"""With no group labels: finds groups in a variational autoencoder's latent space, and evens them out."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import torch
from pydantic import Field

from fairness_lib.arrays import Array
from fairness_lib.mitigation.methods._unaimed import Unaimed
from fairness_lib.mitigation.methods.penalty import Penalty
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.models.scorer import Scorer
from fairness_lib.models.scorers.dense import learn_design
from fairness_lib.models.training.development import Train
from fairness_lib.models.training.network import BATCH_ROWS, MOST_ROWS, layers, seeded, tensor
from fairness_lib.models.training.sample import Sample

LATENT = 2
STEPS = 400
# The variance of the decoder's noise: small enough that a category is worth encoding.
NOISE = 0.1


@dataclass(eq=False, repr=False, kw_only=True)
class LatentGroups(Unaimed):
    """Train a torch model, with no group labels, whose scores are alike across clusters of the rows.

    A variational autoencoder encodes the rows, and `Penalty` is applied to clusters of the codes. The
    strength is 0.3 unless given. It can widen the gap between groups, so `fit` warns if it does, or if it has
    no `sensitive_features` to check that by.

    `Method` documents the parameters that all methods share.

    Parameters
    ----------
    related : tuple of str, default ()
        The features that stand in for the attribute. Only these are encoded; if there are none, all are.
    clusters : int, default 2
        How many groups to find, from 2 to 20.

    Examples
    --------
    >>> from fairness_lib.data.simulation import loans
    >>> from fairness_lib.mitigation import LatentGroups
    >>> rows = loans(rows=3000, historical=1)
    >>> X, y, sex = rows[["income", "debt_ratio", "occupation"]], rows["repaid"] == "yes", rows["sex"]
    >>> model = LatentGroups(related=("occupation",)).fit(X, y)
    >>> decided = model.predict(X)
    >>> decided.shape
    (3000,)
    """

    clusters: Annotated[int, Field(ge=2, le=20)] = 2

    name = "latent_groups"
    first = 0.3

    def trainer(self, problem: Problem, strength: float) -> Train:
        from sklearn.cluster import KMeans

        positions = self.related_positions(problem) or list(range(problem.sample.matrix.shape[1]))

        def train(sample: Sample) -> Scorer:
            sample = sample.head(MOST_ROWS)
            matrix, levels = sample.matrix[:, positions], [sample.schema.levels[at] for at in positions]
            codes = _encode(learn_design(matrix, levels).apply(matrix), problem.seed)
            groups = KMeans(self.clusters, n_init=3, random_state=problem.seed).fit_predict(codes)
            found = sample.grouped(groups.astype(np.intp))
            own = replace(problem, development=replace(problem.development, sample=found))
            return Penalty().trainer(own, strength)(found)

        return train


def _encode(values: Array, seed: int) -> Array:
    inputs = tensor(values)
    with seeded(seed):
        encoder, decoder = layers(inputs.shape[1], 32, 2 * LATENT), layers(LATENT, 32, inputs.shape[1])
        optimiser = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=0.01)
        for _ in range(STEPS):
            batch = inputs[torch.randint(len(inputs), (BATCH_ROWS,)).to(inputs.device)]
            mean, log_variance = encoder(batch).clamp(-10, 10).chunk(2, 1)
            rebuilt = decoder(mean + (log_variance / 2).exp() * torch.randn_like(mean))
            divergence = (mean**2 + log_variance.exp() - 1 - log_variance).sum(1)
            optimiser.zero_grad()
            (((rebuilt - batch) ** 2).sum(1) / NOISE + divergence).mean().backward()
            optimiser.step()
    return encoder(inputs)[:, :LATENT].detach().cpu().double().numpy()
