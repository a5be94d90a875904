"""The rows that a frozen candidate has met, kept with its run so that a later look can pool them.

They are kept as they were read, and not as counts. A pool then goes through the same preparation and the same
audit as a run's own rows.
"""

import io
from dataclasses import replace

import numpy as np
import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.data import ingest
from fairness_lib.data.columns import read_labels
from fairness_lib.data.features import ModelInput, Schema
from fairness_lib.data.model_inputs import reading_these
from fairness_lib.data.tables.dates import to_days
from fairness_lib.data.tables.reading import Table
from fairness_lib.data.tables.sources import Snapshot
from fairness_lib.data.tables.values import to_numbers
from fairness_lib.policy.schema import Policy
from fairness_lib.records.data import DataFacts
from fairness_lib.records.output import Files
from fairness_lib.records.run import LookStep, RunDraft
from fairness_lib.storage.store import Store

# Columns of our own, and the prefix of those that the policy leaves out.
SIDE, TIME, UNUSED = "fairgate:side", "fairgate:time", "fairgate:unused:"
# Labels among a run's artifacts.
ROWS, FACTS, BASELINE = "rows of look ", "facts of look 1", "baseline file "


def first_look(
    store: Store, policy: Policy, snapshot: Snapshot, ingested: str, draft: RunDraft, baseline: Files
) -> dict[str, str]:
    """Mark a run as the first of several looks, and return the artifacts that a second one would need."""
    if policy.gate.max_looks == 1 or (final := draft["final"]) is None:
        return {}
    step = LookStep(
        rows=final["rows"],
        left_out={},
        overlap=None,
        confidence=final["confidence"],
        verdict=final["verdict"],
    )
    draft["look"] = {"number": 1, "of": policy.gate.max_looks, "extends": None, "steps": [step]}
    if final["verdict"] != "inconclusive":
        return {}
    data = store.load(ingested, ["splits"])
    rows = _own_rows(policy, snapshot, data.record, data.tables["splits"]["side"].to_numpy())
    files = {BASELINE + name: store.put(content) for name, content in baseline.items()}
    return {f"{ROWS}1": put_rows(store, rows), FACTS: store.parts(ingested)["document"], **files}


def _own_rows(policy: Policy, snapshot: Snapshot, facts: DataFacts, sides: Array) -> pd.DataFrame:
    data, schema = policy.data, Schema.from_document(facts["schema"])
    table, unused = ingest.read_rows(
        reading_these(policy, inputs_of(schema)) if "fitted" in facts else policy, snapshot
    )
    frame = table.frame.assign(**{str(table[data.label or ""].name): read_labels(table, data)})
    for feature in schema.features:
        column = table[feature.name]
        if feature.kind == "date":
            frame[column.name] = as_dates(to_days(column, data.date_format))
        elif feature.kind == "number":
            frame[column.name] = to_numbers(column, widen=False)
    if data.time:
        frame[TIME] = as_dates(to_days(table[data.time], data.date_format))
    if unused is not None:
        frame = frame.join(unused.add_prefix(UNUSED))
    frame[SIDE] = pd.Categorical(np.where(sides == "test", "test", "train"))
    return frame[sides != "excluded"]


def inputs_of(schema: Schema) -> list[ModelInput]:
    """Return what a fitted model reads, from the schema that its run fixed."""
    return [
        ModelInput(each.name, "category" if each.kind == "category" else "number", each.categories)
        for each in schema.features
    ]


def as_dates(days: Array) -> Array:
    return pd.to_datetime(np.round(np.asarray(days, float) * 86400), unit="s").to_numpy()


def put_rows(store: Store, rows: pd.DataFrame) -> str:
    return store.put(rows.reset_index(drop=True).to_parquet(), ".parquet")


def kept_rows(store: Store, artifacts: dict[str, str], looks: int) -> list[pd.DataFrame]:
    """Return the rows that came at each look. The first look's include those that trained the model."""
    refs = [artifacts[f"{ROWS}{look}"] for look in range(1, looks + 1)]
    return [pd.read_parquet(io.BytesIO(store.get(ref))) for ref in refs]


def kept_baseline(store: Store, artifacts: dict[str, str]) -> Files:
    own = {label: ref for label, ref in artifacts.items() if label.startswith(BASELINE)}
    return {label.removeprefix(BASELINE): store.get(ref) for label, ref in own.items()}


def without_unused(table: Table) -> tuple[Table, pd.DataFrame | None]:
    """Part a pool into the columns that the policy reads, and those that may only name a person."""
    names = [name for name in table.frame if name.startswith(UNUSED)]
    unused = table.frame[names].rename(columns=lambda name: name.removeprefix(UNUSED))
    return replace(table, frame=table.frame.drop(columns=names)), unused if names else None
