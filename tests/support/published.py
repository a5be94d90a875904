"""A store with a live model, made in a second through the library: no Prefect, checks or mitigation."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fairness_lib.audit.engine import audit_rows
from fairness_lib.checks.profile import profile_of
from fairness_lib.data.dataset import Dataset
from fairness_lib.data.ingest import ingest
from fairness_lib.data.simulation import loans
from fairness_lib.models.cutoffs import Cutoffs
from fairness_lib.models.decider import Decider, Grouping, make_up_rows
from fairness_lib.policy.loading import load_policy
from fairness_lib.policy.schema import Policy
from fairness_lib.registry.approvals import approve
from fairness_lib.registry.runs import record_run
from fairness_lib.registry.state import model_of
from fairness_lib.storage.bundle import write_bundle
from fairness_lib.storage.store import Store
from fairness_lib.tables.sources import Snapshot
from fairness_lib.training.boosting import Boosting
from fairness_lib.training.sample import Sample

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
    audit = _audit(dataset, policy, decider)
    parts = {"policy.json": policy.record(), "audit.json": audit, "profile.json": profile_of(dataset)}
    files = change(decider.to_files()) | {name: json.dumps(part).encode() for name, part in parts.items()}
    live = model_of(store, policy.name).live
    document = {
        "author": "trainer",
        "final": audit,
        "champion": live and {"version": live, "worse": False},
        "hashes": {"data": snapshot.digest, "bundle": write_bundle(store, files)},
    }
    keys = dataset.targets["key"].to_numpy()
    keys = {"test_keys": keys[dataset.test], "training_keys": keys[dataset.development]}
    run = record_run(store, policy, document, draw=lambda drawn: f"<p>{drawn['run']}</p>", **keys)
    version = approve(store, run["run"], "reviewer", "For a test.", waive=True)
    return Published(Path(path), policy, store, version, dataset, decider, audit)


def _fit(dataset, policy, learner, cutoffs):
    rows, schema = dataset.development, dataset.schema
    matrix = schema.encode(dataset.inputs(rows))
    labels = dataset.targets["label"].to_numpy(float)[rows]
    sample = Sample(matrix, labels, np.ones(len(rows)), np.full(len(rows), -1), schema, policy.regression)
    grouping = Grouping(dict([next(iter(policy.sensitive.items()))]), [(name,) for name in cutoffs])
    rule = None if policy.regression else Cutoffs(0.5, dict(enumerate(cutoffs.values())))
    return Decider(schema, learner.fit(sample), rule, grouping, make_up_rows(matrix), policy.data.better)


def _audit(dataset, policy, decider):
    answers = decider.decide(dataset.inputs(dataset.test))
    outcomes = answers["prediction"] if policy.regression else answers["favourable"] == 1
    rows = replace(dataset.audit_rows(policy, dataset.test), outcomes=outcomes.to_numpy())
    return audit_rows(rows, policy.rule, policy.gate.standard(), dataset.population(policy))
