"""Turns up one parameter of a simulation, and measures on test rows what it costs to stay within the rule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from fairness_lib.arrays import Document, finite_or_none
from fairness_lib.audit.engine import audit_rows
from fairness_lib.checks.representation import essential_failures
from fairness_lib.data.dataset import Dataset
from fairness_lib.data.ingest import prepare
from fairness_lib.errors import InputError
from fairness_lib.models.decider import Decider
from fairness_lib.models.objective import Objective
from fairness_lib.policy.loading import parse_policy
from fairness_lib.policy.schema import Policy
from fairness_lib.policy.writing import setting
from fairness_lib.records.output import Output
from fairness_lib.tables.headers import Request
from fairness_lib.tables.reading import table_from_frame
from fairness_lib.workflows import stages
from fairness_lib.workflows.scenarios import Scenario

_USUAL_STEPS = (0, 0.5, 1, 1.5, 2)
_OWN_STEPS: dict[str, Sequence[float]] = {
    "proxy": (0, 0.25, 0.5, 0.75, 1),
    "p": (0.1, 0.3, 0.5, 0.7, 0.9),
    "correlation": (-0.8, -0.4, 0, 0.4, 0.8),
    "groups": (2, 3, 4, 5),
    "features": (1, 2, 4, 8),
}


@dataclass(frozen=True)
class Sweep:
    scenario: Scenario
    settings: Mapping[str, float]
    parameter: str
    rows: int
    seed: int
    methods: Sequence[str] | None = None
    attribute_use: str | None = None

    @cached_property
    def policy(self) -> Policy:
        keys = {"methods": self.methods, "attribute_use": self.attribute_use}
        lines = [self.scenario.policy_text("simulated", self.settings), "[mitigation]"]
        lines += [setting(key, value) for key, value in keys.items() if value]
        return parse_policy("\n".join(lines), folder=Path(), origin="the sweep")

    def steps(self, values: Sequence[float] | None) -> list[float]:
        """The values in order. A bad one is refused before anything is trained."""
        steps = sorted(set(values or _OWN_STEPS.get(self.parameter, _USUAL_STEPS)))
        for value in steps:
            self.scenario.generate(rows=1, **self._at(value))
        stages.check_trainable(self.policy)
        return steps

    def measure(self, value: float) -> Document:
        policy = self.policy
        frame = self.scenario.generate(rows=self.rows, seed=self.seed, **self._at(value))
        dataset, _ = prepare(policy, table_from_frame(frame, policy.data, Request(others=True)))
        for problem in essential_failures(dataset, policy):
            raise InputError(f"at {self.parameter} {value:g}: {problem} Raise --rows, or change --values.")
        baseline = stages.train_baseline(dataset, policy)
        assessed = stages.assess_baseline(dataset, policy, baseline)
        methods: list[str] = []
        if not assessed.record["likely"]:
            methods = stages.plan_methods(policy, stages.diagnose_baseline(dataset, policy, baseline))
        tried = [stages.try_method(dataset, policy, baseline, method) for method in methods]
        choice = stages.choose(dataset, policy, baseline, assessed, tried)
        before, after = (_tested(model, dataset, policy) for model in (assessed, choice))
        known = before["objective"] is not None and after["objective"] is not None
        return {
            "value": value,
            "measure": Objective.of(policy, dataset).name,
            **{f"baseline_{key}": figure for key, figure in before.items()},
            "chosen": choice.record["chosen"],
            **after,
            "price": before["objective"] - after["objective"] if known else None,
        }

    def sentence(self, point: Document) -> str:
        shown = {
            key: "undefined" if x is None else f"{x:.3f}"
            for key, x in point.items()
            if not isinstance(x, str)
        }
        return (
            f"{self.parameter} {point['value']:g}: gap {shown['baseline_gap']} to {shown['gap']} "
            f"({point['chosen']}, {point['verdict']}), at a price of {shown['price']} in {point['measure']}"
        )

    def _at(self, value: float) -> dict[str, float]:
        return self.scenario.settings({**self.settings, self.parameter: value})


def _tested(model: Output, dataset: Dataset, policy: Policy) -> Document:
    decided = Decider.load(model.files).decide(dataset.inputs(dataset.test))
    outcomes = decided["prediction"].to_numpy() if policy.regression else decided["favourable"].to_numpy(bool)
    rows = replace(dataset.audit_rows(policy, dataset.test), outcomes=outcomes)
    audit = audit_rows(rows, policy.rule, policy.gate.standard(), dataset.population(policy))
    gains = Objective.of(policy, dataset).gains(outcomes, dataset.targets["label"].to_numpy()[dataset.test])
    return {
        "gap": audit["rules"][0]["observed"],
        "verdict": audit["verdict"],
        "objective": finite_or_none(gains.mean()),
    }
