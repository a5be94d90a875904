"""A store with a live model, made in a second through the library: no Prefect, checks or mitigation."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fairness_lib.data.checks.profile import distributions_of, profile_of
from fairness_lib.data.dataset import Dataset
from fairness_lib.data.identity import exposure_of
from fairness_lib.data.ingest import ingest
from fairness_lib.data.simulation import loans
from fairness_lib.data.tables.sources import Snapshot
from fairness_lib.evaluation.decisions import decide
from fairness_lib.governance.approvals import Act, approve
from fairness_lib.models.decider import Cutoffs, Decider, Grouping, make_up_rows
from fairness_lib.models.training.boosting import Boosting
from fairness_lib.models.training.sample import Sample
from fairness_lib.policy.loading import load_policy
from fairness_lib.policy.schema import Policy
from fairness_lib.storage.store import Store
from support.recorded import record_model

POLICY = """
name = "loans"
[data]
source = "train.csv"
{data}
[sensitive]
sex = {{}}
[[rule]]
metric = "{metric}"
by = ["sex"]
max_gap = {max_gap}
{more}
[gate]
waive = "any"
"""
LOANS = 'label = "repaid"\nfavourable = ["yes"]\nrow_id = "applicant"\n'


@dataclass
class Published:
    path: Path
    policy: Policy
    store: Store
    version: int
    dataset: Dataset
    decider: Decider
    audit: dict

    @property
    def options(self):
        return "--store", self.store.location


def publish(folder, rows=None, *, data=LOANS, metric="demographic_parity", max_gap=0.1, more="", **fitting):
    """`rows` is a frame or a file's bytes, by default fair loans. A second call gives version 2."""
    rows = loans(rows=8000) if rows is None else rows
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "train.csv").write_bytes(rows if isinstance(rows, bytes) else rows.to_csv(index=False).encode())
    text = POLICY.format(data=data, metric=metric, max_gap=max_gap, more=more)
    (folder / "policy.toml").write_text(text, encoding="utf-8")
    return publish_policy(folder / "policy.toml", folder / "store", **fitting)


def publish_policy(path, location, *, learner=None, cutoffs=None, change=lambda files: files):
    """`cutoffs` maps groups of the first attribute to their own; `change` alters the model's files."""
    policy, store = load_policy(path), Store.open(location, create=True)
    snapshot = Snapshot.take(policy.data.source, policy.folder)
    dataset, _ = ingest(policy, snapshot)
    decider = _fit(dataset, policy, learner or Boosting(trees=30), cutoffs or {})
    audit = decide(decider, dataset, policy, dataset.test).audit(dataset, policy)
    profile = profile_of(dataset) | {"distributions": distributions_of(dataset.schema, dataset.features)}
    files = change(decider.to_files()) | {"profile.json": json.dumps(profile).encode()}
    keys = dataset.targets["key"].to_numpy()[dataset.test]
    run = record_model(store, policy, snapshot.digest, audit, files, keys, exposure=exposure_of(dataset))
    version = approve(store, run["run"], Act("reviewer", "For a test."), waive=True)
    return Published(Path(path), policy, store, version, dataset, decider, audit)


def _fit(dataset, policy, learner, cutoffs):
    rows, schema = dataset.development, dataset.schema
    matrix = schema.encode(dataset.inputs(rows))
    labels = dataset.targets["label"].to_numpy(float)[rows]
    sample = Sample(matrix, labels, np.ones(len(rows)), np.full(len(rows), -1), schema, policy.kind)
    grouping = Grouping(dict([next(iter(policy.sensitive.items()))]), [(name,) for name in cutoffs])
    rule = policy.kind.pick(yes_or_no=Cutoffs(0.5, dict(enumerate(cutoffs.values()))), numeric=None)
    return Decider(schema, learner.fit(sample), rule, grouping, make_up_rows(matrix), policy.data.better)
