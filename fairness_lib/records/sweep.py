"""What a sweep adds to each point where the simulator knows the label as it would be without bias."""

from typing import NotRequired

from fairness_lib.records.evaluation import SweepPoint


class ComparedPoint(SweepPoint):
    """A point with both models' objectives against the unbiased label, on new rows, and their difference."""

    unbiased_baseline_objective: NotRequired[float]
    unbiased_objective: NotRequired[float]
    unbiased_price: NotRequired[float]
