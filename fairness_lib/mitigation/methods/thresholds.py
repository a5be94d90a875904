"""The methods that solve for a cut-off or a price for each group, from the baseline's scores."""

from dataclasses import dataclass, replace

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.data.features import Feature, Schema
from fairness_lib.errors import InputError
from fairness_lib.mitigation.method import Method
from fairness_lib.mitigation.search.candidate import Candidate, as_score
from fairness_lib.mitigation.search.forecast import Forecast
from fairness_lib.mitigation.search.problem import Problem
from fairness_lib.mitigation.search.solvers import WHOLE, best_offsets, group_cutoffs, sweep
from fairness_lib.models.decider import Cutoffs, group_chances
from fairness_lib.models.scorer import Scorer, expit
from fairness_lib.models.training.boosting import Boosting
from fairness_lib.models.training.calibration import advantages, best_cutoff, fit_curve, recalibrated
from fairness_lib.models.training.linear import Linear
from fairness_lib.models.training.sample import Sample, Train
from fairness_lib.policy.methods import groups_are_measured
from fairness_lib.policy.metrics import DecisionKind
from fairness_lib.policy.training import AttributeUse

# The models that guess a person's group tell so many groups apart, and learn from so many rows.
MOST_GROUPS, MOST_ROWS = 12, 60_000
# What learns from a fitted model. It is small, since the price on a group is a noisy thing to learn.
PUPIL = Boosting(depth=3, trees=60, rate=0.1)


@dataclass(eq=False, repr=False, kw_only=True)
class Threshold(Method):
    """Keep the model, and move its cut-off or give each group its own.

    It needs `rules`, and has no strength. In a policy, groups get their own cut-offs only where
    `attribute_use` lets the attribute enter the decision.

    `Method` documents the parameters that all methods share.

    Parameters
    ----------
    by_group : bool, default True
        Give each group a cut-off. `predict` then needs `sensitive_features`.

    Examples
    --------
    >>> from fairness_lib import Rule
    >>> from fairness_lib.data.simulation import loans
    >>> from fairness_lib.mitigation import Threshold
    >>> rows = loans(rows=3000, historical=1)
    >>> X, y, sex = rows[["income", "debt_ratio", "occupation"]], rows["repaid"] == "yes", rows["sex"]
    >>> rule = Rule("demographic_parity", by=["sex"], max_gap=0.1)
    >>> model = Threshold(rules=[rule]).fit(X, y, sensitive_features=sex)
    >>> decided = model.predict(X, sensitive_features=sex)
    >>> print(abs(decided[sex == "male"].mean() - decided[sex == "female"].mean()) < 0.1)
    True
    """

    by_group: bool = True

    name = "threshold"
    sets_by_group = True

    def use(self, problem: Problem) -> AttributeUse:
        policy = problem.policy
        by_group = self.by_group and policy.usable_in("decision") and groups_are_measured(policy)
        return "decision" if by_group else "audit"

    def search(self, problem: Problem, tries: int) -> list[Candidate]:
        forecast = _for_cutoffs(problem)
        if self.use(problem) == "decision":
            return [group_cutoffs(forecast, self.name)]
        margins = forecast.baseline_margins
        return [sweep(forecast, margins, 0 * margins, WHOLE).candidate(self.name, problem.baseline)]


class InferredThreshold(Method):
    """Keep the model, and give each person a cut-off by the group that their features suggest.

    It needs `rules`, and has no strength. `predict` needs no sensitive column, yet the group enters the
    decision.

    `Method` documents the parameters that all methods share.

    Examples
    --------
    >>> from fairness_lib import Rule
    >>> from fairness_lib.data.simulation import loans
    >>> from fairness_lib.mitigation import InferredThreshold
    >>> rows = loans(rows=3000, historical=1)
    >>> X, y, sex = rows[["income", "debt_ratio", "occupation"]], rows["repaid"] == "yes", rows["sex"]
    >>> rule = Rule("demographic_parity", by=["sex"], max_gap=0.1)
    >>> model = InferredThreshold(rules=[rule]).fit(X, y, sensitive_features=sex)
    >>> decided = model.predict(X)
    >>> print(abs(decided[sex == "male"].mean() - decided[sex == "female"].mean()) < 0.1)
    True
    """

    name = "inferred_threshold"
    sets_by_group = True

    def search(self, problem: Problem, tries: int) -> list[Candidate]:
        forecast, development = _for_cutoffs(problem), problem.development
        size = min(problem.sample.group_count, MOST_GROUPS)
        folds, chances = development.folds[forecast.positions], np.zeros((len(forecast.positions), size))
        for fold in np.unique(folds):
            guessers = _fit_guessers(development.without(fold), size, problem.seed)
            chances[folds == fold] = group_chances(guessers, forecast.sample.matrix[folds == fold])
        if len(np.unique(folds)) > 1:
            guessers = _fit_guessers(problem.sample, size, problem.seed)
        margins = forecast.baseline_margins
        common = best_cutoff(margins, forecast.sample, problem.objective)
        moves = best_offsets(forecast, margins - common, chances)
        swept = sweep(forecast, margins, -chances @ moves)
        edges = swept.cutoff + swept.share * moves
        cutoffs = Cutoffs(as_score(swept.cutoff), dict(enumerate(expit(edges).tolist())), guessers)
        return [replace(swept.candidate(self.name, problem.baseline), cutoffs=cutoffs, edges=chances @ edges)]


class Constrained(Method):
    """Refit the model with a price on favouring each group, so that the rules hold.

    It needs `rules`, and ends in one deterministic model. The strength scales the prices, which are
    Lagrange multipliers. The reduction of Agarwal et al. finds them by dozens of refits. Here they are
    solved on a stand-in for the refit, a row's expected gain less its expected price, so one refit is
    usually enough. Beside a fitted model, the refit learns from that model's chances in place of the labels.

    `Method` documents the parameters that all methods share.

    Examples
    --------
    >>> from fairness_lib import Rule
    >>> from fairness_lib.data.simulation import loans
    >>> from fairness_lib.mitigation import Constrained
    >>> rows = loans(rows=3000, historical=1)
    >>> X, y, sex = rows[["income", "debt_ratio", "occupation"]], rows["repaid"] == "yes", rows["sex"]
    >>> rule = Rule("demographic_parity", by=["sex"], max_gap=0.1)
    >>> model = Constrained(rules=[rule]).fit(X, y, sensitive_features=sex)
    >>> decided = model.predict(X)
    >>> print(abs(decided[sex == "male"].mean() - decided[sex == "female"].mean()) < 0.1)
    True
    """

    name = "constrained"
    first = 2.0

    def trainer(self, problem: Problem, strength: float) -> Train:
        if not problem.has_baseline:
            raise InputError("constrained needs rules.")
        tn, fp, fn, tp = problem.objective.payoffs(problem.sample.label_rate)
        first, *others = (strength * prices for prices in problem.once(_solve_prices))
        gains = [np.array([fp - tn, tp - fn]) - first, *(-prices for prices in others)]

        def worth(sample: Sample, chances: Array) -> Array:
            """Return what a favourable decision is worth for each row, given its chance of that label."""
            by_label = sum(
                table[np.where(division.groups < len(table) - 1, division.groups, -1)]
                for table, division in zip(gains, sample.divisions(), strict=True)
            )
            return (by_label * np.column_stack([1 - chances, chances])).sum(1)

        def from_labels(sample: Sample) -> Scorer:
            own = worth(sample, sample.labels)
            weights = sample.weights * np.maximum(np.abs(own), 1e-3 * np.abs(gains[0]).mean())
            return problem.learner.fit(replace(sample, labels=(own > 0).astype(float), weights=weights))

        # A baseline of our own has seen every fold's labels, and would pass them on to its pupil.
        if not (problem.fitted_cutoffs and isinstance(problem.learner, Boosting | Linear)):
            return from_labels
        teacher = recalibrated(problem.baseline, curve := fit_curve(problem.baseline.margins, problem.sample))
        edge = float(expit(curve(np.array(problem.baseline_cutoff))).clip(0.01, 0.99))
        # Near the cut-off, the pupil's margins then move as log-odds do.
        scale = 1 / ((tp - fn + tn - fp) * edge * (1 - edge))
        pupil = (
            replace(PUPIL, seed=problem.seed) if isinstance(problem.learner, Boosting) else problem.learner
        )

        def from_chances(sample: Sample) -> Scorer:
            own = worth(sample, expit(teacher.build().margin(sample.matrix, sample.groups)))
            return pupil.fit(replace(sample, labels=scale * own, kind=DecisionKind.NUMERIC))

        return from_chances


def _for_cutoffs(problem: Problem) -> Forecast:
    """Return the forecast by which the baseline's cut-offs are tuned, if the policy leaves them free."""
    if problem.objective.cutoff is not None:
        raise ValueError("the policy fixes the cut-off.")
    return Forecast(problem, problem.baseline.measured)


def _solve_prices(problem: Problem) -> list[Array]:
    """Return for each set of groups the price of a favourable decision, indexed [group, label].

    A table's last row is for unknown groups. A row pays the sum of its prices.
    """
    forecast = Forecast(problem, problem.baseline.measured)
    sample = forecast.sample
    tn, fp, fn, tp = forecast.payoffs
    gains = advantages(forecast.baseline_margins, sample, problem.objective) / sample.weights
    favourable = (gains - (fp - tn)) / (tp - fn + tn - fp)
    rates = np.array([[label in over for label in (0, 1)] for over in problem.conditioning], float)

    # These small models hardly overfit, and they only set a direction that out-of-fold scores then measure.
    def chances(division: Sample) -> Array:
        size = min(division.group_count, MOST_GROUPS)
        if problem.conditioning == [(0, 1)]:
            return group_chances(_fit_guessers(division, size, problem.seed), sample.matrix)
        guessers = _fit_guessers(_with_label(division.labelled()), size, problem.seed)
        given = [group_chances(guessers, _with_label(sample, label).matrix) for label in (0, 1)]
        joint = np.stack([given[0] * (1 - favourable)[:, None], given[1] * favourable[:, None]], -1)
        return (joint @ rates.T).reshape(len(sample), -1)

    parts = [chances(division) for division in problem.sample.divisions()]
    basis = np.column_stack([*parts, np.ones(len(sample))])
    solved = best_offsets(forecast, gains, basis)
    *multipliers, common = np.split(solved, np.cumsum([part.shape[1] for part in parts]))
    first, *others = (np.vstack([own.reshape(-1, len(rates)) @ rates, np.zeros(2)]) for own in multipliers)
    return [first + common, *others]


def _fit_guessers(sample: Sample, groups: int, seed: int) -> list[Scorer]:
    """Fit a scorer of membership for each group but the largest, as `group_chances` reads them."""
    known = replace(sample, monotone={}).take(sample.groups >= 0).head(MOST_ROWS)
    learner = Boosting(seed, depth=3, trees=40, rate=0.3 if len(known) > 10_000 else 0.12)
    return [
        learner.fit(replace(known, labels=(known.groups == group).astype(float), kind=DecisionKind.YES_OR_NO))
        for group in range(1, groups)
    ]


def _with_label(sample: Sample, label: float | None = None) -> Sample:
    """Return the sample with its label, or one value for all rows, as a last feature."""
    column = sample.labels if label is None else np.full(len(sample), label)
    schema = Schema((*sample.schema.features, Feature("label", "number")))
    return replace(sample, matrix=np.column_stack([sample.matrix, column.astype(np.float32)]), schema=schema)
