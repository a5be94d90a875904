"""Reads a policy's data as a model fitted elsewhere needs it, and binds that model to the data's schema."""

from dataclasses import replace

import pandas as pd

from fairness_lib.data.dataset import Dataset
from fairness_lib.data.ingest import ingest
from fairness_lib.data.tables.reading import naming
from fairness_lib.data.tables.sources import Snapshot
from fairness_lib.errors import InputError
from fairness_lib.models.fitted.reading import classes_of, inputs_of, native_of, notes_of
from fairness_lib.models.fitted.source import ModelFile
from fairness_lib.models.serialization import pack
from fairness_lib.models.training.fitted import on_our_scale
from fairness_lib.policy.schema import Policy
from fairness_lib.records.data import DataFacts, FittedRecord
from fairness_lib.statements import statement
from fairness_lib.text import without_secrets

TRIAL_ROWS = 1000


def ingest_for(file: ModelFile, policy: Policy, snapshot: Snapshot) -> tuple[Dataset, pd.DataFrame]:
    """Return what `ingest` does, with the model's scorer among the data set's files."""
    if policy.data.label is None:
        raise InputError("a fitted model needs data.label, so that the guards can tell that it works.")
    dataset, sides = ingest(policy, snapshot, inputs_of(file, policy.data.features))
    model = native_of(file, dataset.schema)
    with naming(without_secrets(file.source)):
        # So that `check` finds a model that cannot score these rows.
        model.output(dataset.matrix(dataset.test[:TRIAL_ROWS]))
        scorer, notes = on_our_scale(model, dataset, policy)
    notes += notes_of(file)
    if classes := classes_of(file):
        notes.append(statement("high_score_class", high=classes[1], low=classes[0]))
    record: FittedRecord = {
        "source": without_secrets(file.source),
        "format": file.format,
        "sha256": file.sha256,
        "trained_rows": dataset.facts.get("trained_rows"),
    }
    facts: DataFacts = {**dataset.facts, "fitted": record, "notes": dataset.facts["notes"] + notes}
    return replace(dataset, facts=facts, fitted=pack({"scorer": scorer})), sides
