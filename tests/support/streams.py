"""A live model whose true gap is known, and windows of new rows for it."""

import numpy as np
import pandas as pd

from fairness_lib.data.tables.sources import Snapshot
from fairness_lib.governance.loading import open_model
from fairness_lib.jobs.monitor import monitor_window
from fairness_lib.models.training.linear import Linear
from support.published import LOANS, publish


class Stream:
    """The model selects those with a guarantor, so the rows set its gap."""

    def __init__(self, folder, approved_gap=0.0, seed=0, data=LOANS, training_rows=6000, **policy):
        self.random, self.people = np.random.default_rng(seed), 0
        rows = self.rows(training_rows, approved_gap)
        rows = rows if "applicant" in data else rows.drop(columns="applicant")
        self.live = publish(folder, rows, data=data, learner=Linear(), **policy)

    def rows(self, count, gap):
        female = self.random.random(count) < 0.5
        guarantor = self.random.random(count) < np.where(female, 0.5 - gap / 2, 0.5 + gap / 2)
        self.people += count
        return pd.DataFrame(
            {
                "applicant": [f"A{each}" for each in range(self.people - count, self.people)],
                "sex": np.where(female, "female", "male"),
                "guarantor": guarantor.astype(int),
                "income": self.random.normal(50_000, 9000, count).round(2),
                "age": self.random.integers(20, 70, count),
                "repaid": np.where(self.random.random(count) < 0.1 + 0.8 * guarantor, "yes", "no"),
            }
        )

    def judge(self, rows, labels=None, version=None):
        live, files = self.live, []
        for name, frame in (("window.csv", rows), ("labels.csv", labels)):
            if frame is not None:
                frame.to_csv(path := live.path.with_name(name), index=False)
                files.append(Snapshot.take([str(path)], path.parent))
        model = open_model(live.store, "loans", version)
        return monitor_window(live.store, live.policy, model, files[0], files[1].files if files[1:] else ())
