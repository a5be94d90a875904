"""The remedy for measurement bias: the model does without the features that are recorded differently."""

import math
import warnings
from copy import copy
from dataclasses import dataclass

import pandas as pd

from fairness_lib.diagnosis.design import build_design
from fairness_lib.diagnosis.measurement import recorded_differently
from fairness_lib.diagnosis.sample import draw_sample
from fairness_lib.mitigation.method import MOST_TRIES, Method
from fairness_lib.mitigation.methods._proxies import without
from fairness_lib.mitigation.search.candidate import Candidate
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.models.training.development import Train
from fairness_lib.records.search import Settings


@dataclass(eq=False, repr=False, kw_only=True)
class DropMismeasured(Method):
    """Train without the features that are recorded differently for some group, or with their part shrunk.

    They are the ones that `diagnose` names: those that understate a group, and then those that it lacks
    more often. The strength, up to 1, is the share of them that is dropped. A search may blend the result
    with the baseline, which shrinks their part instead. Features that the policy keeps, or calls legitimate,
    are left alone. If none is found, it warns and drops nothing.

    `Method` documents the parameters that all methods share.

    Examples
    --------
    >>> from fairness_lib.data.simulation import loans
    >>> from fairness_lib.mitigation import DropMismeasured
    >>> rows = loans(rows=3000, measurement=1)
    >>> X, y, sex = rows[["income", "debt_ratio", "years_employed"]], rows["repaid"] == "yes", rows["sex"]
    >>> model = DropMismeasured(strength=1).fit(X, y, sensitive_features=sex)
    >>> print((model.predict(X.assign(income=0)) == model.predict(X)).all())
    True
    """

    name = "drop_mismeasured"
    first = 0.5
    strongest = 1.0

    def search(self, problem: Problem, tries: int = MOST_TRIES) -> list[Candidate]:
        # What is found belongs to this problem, so it must not outlive it on the caller's estimator.
        informed = copy(self)
        informed._found = _mismeasured(problem)
        return Method.search(informed, problem, tries)

    def trainer(self, problem: Problem, strength: float) -> Train:
        return without(problem, self._hidden(problem, strength))

    def evidence(self, candidate: Candidate) -> Settings:
        problem = candidate.forecast.problem
        names = [problem.sample.schema.names[at] for at in self._hidden(problem, candidate.strength or 0)]
        return {"dropped": names} if candidate.blend in (None, 1) else {"dropped": [], "shrunk": names}

    def _hidden(self, problem: Problem, strength: float) -> list[int]:
        found: list[int] = self._found if hasattr(self, "_found") else _mismeasured(problem)
        return found[: math.ceil(strength * len(found))]


def _mismeasured(problem: Problem) -> list[int]:
    """Return the positions of the droppable features that the diagnosis's own test names. One is left."""
    rows, known, policy = problem.sample, problem.sample.has_label, problem.policy
    names = rows.schema.names
    # Codes stand for categories, because decoding would make a rare one look missing.
    features = pd.DataFrame(rows.matrix[known], columns=names)
    features = features.astype({f.name: "category" for f in rows.schema.features if f.kind == "category"})
    by = dict.fromkeys(name for rule in policy.rule for name in rule.by if not policy.sensitive[name].related)
    groups = problem.rows.groups[list(by)].iloc[known]
    sample = draw_sample(
        features, rows.labels[known], groups, decisions=None, kind=rows.kind, seed=problem.seed
    )
    design = build_design(sample.features)
    named = [name for each in sample.attributes for name in recorded_differently(sample, design, each)]
    found = [at for at in map(names.index, dict.fromkeys(named)) if problem.droppable[at]][: len(names) - 1]
    if not found:
        warnings.warn("no feature that may be dropped is recorded differently, so none is.", stacklevel=2)
    return found
