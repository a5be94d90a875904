"""Simulated borrowers with two attributes, for the benchmarks of the walk. It imports no part of fairgate."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit


@dataclass(frozen=True)
class Population:
    """Women and a minority have lower recorded means, and two features hint at who is which."""

    women: float = 0.5
    minority: float = 0.3
    # How far below the others each is, in standard deviations of income and of credit history.
    shifts: tuple[float, float] = (0.7, 0.6)
    # How far apart the groups are in the features that only hint at them.
    hint: float = 1.5
    intercept: float = 0.8

    def draw(self, random: np.random.Generator, rows: int) -> pd.DataFrame:
        woman, minority = random.random(rows) < self.women, random.random(rows) < self.minority
        income, history, debt, job, place = random.standard_normal((5, rows))
        income, history = income - self.shifts[0] * woman, history - self.shifts[1] * minority
        repaid = random.random(rows) < expit(self.intercept + 1.3 * income + 1.1 * history - 0.7 * debt)
        hints = {"job": job + self.hint * woman, "place": place + self.hint * minority}
        groups = {"sex": np.where(woman, "F", "M"), "race": np.where(minority, "b", "a")}
        return pd.DataFrame(
            {"income": income, "history": history, "debt": debt, **hints, **groups, "y": repaid.astype(int)}
        )


POPULATIONS = {
    "usual": Population(),
    "weak hints": Population(hint=0.7, shifts=(0.9, 0.8)),
    "smaller groups": Population(women=0.35, minority=0.2, shifts=(0.9, 0.8), intercept=1.2),
}
# For each rate that a metric compares, the labels of the rows that it is taken over.
OVER = {"demographic_parity": [(0, 1)], "equal_opportunity": [(1,)], "equalized_odds": [(1,), (0,)]}


@dataclass(frozen=True)
class Case:
    metric: str
    by: tuple[str, ...]
    rows: int

    def policy(self, data: str = "", more: str = "") -> str:
        rules = ", ".join(f'{{ metric = "{self.metric}", by = ["{by}"], max_gap = 0.1 }}' for by in self.by)
        return f"""name = "case"
            data = {{ source = "rows.parquet", label = "y", favourable = [1]{data} }}
            sensitive = {{ sex = {{}}, race = {{}} }}
            rule = [{rules}]
            {more}"""

    def gap(self, people: pd.DataFrame, selected: np.ndarray) -> float:
        """Return the widest gap under any of the rules."""
        parts = [people.assign(selected=selected)[people["y"].isin(labels)] for labels in OVER[self.metric]]
        return max(np.ptp(part.groupby(by)["selected"].mean()) for part in parts for by in self.by)


CASES = {
    "parity": Case("demographic_parity", ("sex",), 5000),
    "odds": Case("equalized_odds", ("sex",), 5000),
    "two": Case("equal_opportunity", ("sex", "race"), 8000),
}
