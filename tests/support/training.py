"""Small simulated problems, and the training stages run on them with no Prefect."""

from dataclasses import dataclass

import numpy as np

from fairness_lib.data import simulation
from fairness_lib.data.ingest import ingest
from fairness_lib.data.tables.sources import Snapshot
from fairness_lib.mitigation.planning import check_trainable
from fairness_lib.models.decider import Decider
from fairness_lib.pipeline.order import select_model
from fairness_lib.policy.loading import parse_policy

PARITY = '{ metric = "demographic_parity", by = ["sex"], max_gap = 0.1 }'


def loans(rows, seed=0, **bias):
    table = simulation.loans(rows=rows, seed=seed, **bias)
    return table.drop(columns=["applicant", "sex", "repaid"]), table["repaid"] == "yes", table["sex"]


def shorten_training(monkeypatch, steps=245, trees=40):
    """Train networks and boosters for less time. The simulated signals are simple enough for that."""
    monkeypatch.setattr("fairness_lib.models.training.network.STEPS", steps)
    monkeypatch.setattr("fairness_lib.mitigation.methods.without_groups.STEPS", steps // 2)
    monkeypatch.setattr("fairness_lib.models.training.boosting.MOST_TREES", trees)


def gap(values, groups):
    values, groups = np.asarray(values, float), np.asarray(groups)
    return np.ptp([values[groups == name].mean() for name in np.unique(groups)])


@dataclass
class Trained:
    policy: object
    dataset: object
    assessed: object
    choice: object

    @property
    def decider(self):
        return Decider.load(self.choice.files)

    @property
    def decided(self):
        return self.decider.decide(self.dataset.inputs(self.dataset.test))

    @property
    def groups(self):
        return self.dataset.groups.iloc[self.dataset.test].reset_index(drop=True)

    @property
    def labels(self):
        return self.dataset.targets["label"].to_numpy()[self.dataset.test]

    def records(self, method):
        return [record for record in self.choice.record["candidates"] if record["method"] == method]


def prepare(
    folder,
    table,
    *,
    rules=PARITY,
    data='label = "repaid", favourable = ["yes"], id = "applicant"',
    sensitive="sex = {}",
    model='kind = "logistic"',
    mitigation="",
    gate="",
):
    table.to_parquet(folder / "rows.parquet")
    policy = parse_policy(
        f"""name = "test"
        data = {{ source = "rows.parquet", {data} }}
        sensitive = {{ {sensitive} }}
        rule = [{rules}]
        model = {{ {model} }}
        mitigation = {{ {mitigation} }}
        gate = {{ {gate} }}""",
        folder=folder,
    )
    check_trainable(policy)
    return policy, ingest(policy, Snapshot.take(["rows.parquet"], folder))[0]


def train_on(policy, dataset):
    subject = select_model(dataset, policy, diagnose=False)
    return Trained(policy, dataset, subject.baseline.load(), subject.model.load())


def train(folder, table, **parts):
    return train_on(*prepare(folder, table, **parts))
