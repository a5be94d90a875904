"""The simulator's scenarios, each with a policy that fits its columns."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from fairness_lib.data import simulation
from fairness_lib.data.tables.writing import write_bytes, write_table
from fairness_lib.errors import InputError, suggestion
from fairness_lib.jobs.outputs import claiming, refuse_overwrite
from fairness_lib.policy.section import Value
from fairness_lib.policy.writing import comment, setting


@dataclass(frozen=True)
class Scenario:
    """A simulator, with the [data] keys and the one rule of a policy for its output.

    `unbiased_label` names the column that it adds on request, if it knows the label without bias.
    """

    name: str
    generate: Callable[..., pd.DataFrame]
    data: Mapping[str, Sequence[Value]]
    attribute: str
    metric: str
    max_gap: float
    unbiased_label: str | None = None

    @property
    def defaults(self) -> dict[str, float]:
        """The parameters that shape the population."""
        listed = inspect.signature(self.generate).parameters
        return {
            name: each.default for name, each in listed.items() if name not in ("rows", "seed", "unbiased")
        }

    def settings(self, given: Mapping[str, float]) -> dict[str, float]:
        """Return every parameter's value: the one given, or else its default."""
        for name in given:
            if name not in self.defaults:
                raise InputError(
                    f"the {self.name} scenario has no parameter {name!r}. {suggestion(name, self.defaults)}"
                )
        # A swept count arrives as 3.0.
        whole = {n for n in given if isinstance(self.defaults[n], int) and float(given[n]).is_integer()}
        return self.defaults | {name: int(value) if name in whole else value for name, value in given.items()}

    def draw(self, settings: Mapping[str, float]) -> tuple[pd.DataFrame, pd.Series | None]:
        """Return simulated rows and, apart from them so that nothing learns from it, any unbiased label."""
        if self.unbiased_label is None:
            return self.generate(**settings), None
        frame = self.generate(**settings, unbiased=True)
        return frame, frame.pop(self.unbiased_label)

    def policy_text(self, source: str, settings: Mapping[str, float]) -> str:
        described = ", ".join(f"{name} {value}" for name, value in settings.items())
        lines = [
            comment(f"Simulated data: {described}."),
            setting("name", self.name),
            "\n[data]",
            setting("source", source),
            *(setting(key, value) for key, value in self.data.items()),
            "\n[sensitive]",
            setting(self.attribute, {}),
            "\n[[rule]]",
            setting("metric", self.metric),
            setting("by", [self.attribute]),
            setting("max_gap", self.max_gap),
        ]
        return "\n".join(lines) + "\n"

    def write(
        self,
        folder: Path,
        given: Mapping[str, float],
        *,
        rows: int,
        seed: int,
        store: str,
        force: bool = False,
    ) -> dict[str, Path]:
        """Write simulated `data`, a `policy` for it and any `unbiased` labels, and return their paths."""
        settings = {"rows": rows, "seed": seed, **self.settings(given)}
        data, policy = folder / f"{self.name}.csv", folder / f"{self.name}.toml"
        paths = {"data": data, "policy": policy}
        if self.unbiased_label:
            paths["unbiased"] = folder / f"{self.name}-unbiased.csv"
        refuse_overwrite(paths.values(), force=force)
        frame, truth = self.draw(settings)
        with claiming("simulate", list(paths.values()), force=force, store=store):
            write_table(data, [frame])
            if truth is not None:
                write_table(paths["unbiased"], [frame[[self.data["row_id"]]].join(truth)])
            write_bytes(policy, self.policy_text(data.name, settings).encode())
        return paths


_LOANS = {"label": "repaid", "favourable": ["yes"], "row_id": "applicant"}
_SCENARIOS = (
    Scenario("loans", simulation.loans, _LOANS, "sex", "demographic_parity", 0.1, "repaid_unbiased"),
    Scenario("linear", simulation.linear, {"label": "y", "better": "higher"}, "a", "mean_prediction", 0.2),
    Scenario(
        "gaussian_groups",
        simulation.gaussian_groups,
        {"label": "label", "favourable": [1]},
        "group",
        "demographic_parity",
        0.1,
    ),
)
PARAMETERS = {name for scenario in _SCENARIOS for name in scenario.defaults}


def scenario_named(name: str) -> Scenario:
    known = {scenario.name: scenario for scenario in _SCENARIOS}
    if name not in known:
        raise InputError(f"unknown scenario {name!r}. {suggestion(name, known)}")
    return known[name]
