"""Small tables, and policies for them."""

import numpy as np
import pandas as pd

from fairness_lib.data.ingest import ingest, prepare
from fairness_lib.data.tables.headers import Request
from fairness_lib.data.tables.reading import table_from_frame
from fairness_lib.data.tables.sources import Snapshot
from fairness_lib.policy.loading import parse_policy
from fairness_lib.policy.writing import setting


def people(rows=200, seed=0):
    """Labels are independent of everything else."""
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "person": [f"{number:05d}" for number in range(rows)],
            "sex": random.choice(["female", "male"], rows),
            "income": random.uniform(900, 90_000, rows).round(2),
            "town": random.choice(["Zürich", "São Paulo", "New York"], rows),
            "applied": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(rows) % 700, "D"),
            "repaid": random.choice(["yes", "no"], rows),
        }
    )


def policy_text(data=None, **tables):
    """A key set to None is left out."""
    keys = {"source": "people.csv", "label": "repaid", "favourable": ["yes"], "id": "person"} | (data or {})
    document = {
        "name": "loans",
        "data": {key: value for key, value in keys.items() if value is not None},
        "sensitive": {"sex": {}},
        "rule": [{"metric": "demographic_parity", "by": ["sex"], "max_gap": 0.1}],
    } | tables
    return "\n".join(setting(key, value) for key, value in document.items() if value is not None)


def ingest_files(folder, data=None, **tables):
    policy = parse_policy(policy_text(data, **tables), folder=folder)
    return ingest(policy, Snapshot.take(policy.data.source, folder))[0]


def ingest_frame(frame, data=None, **tables):
    """The data set, its policy and each row's side."""
    policy = parse_policy(policy_text(data, **tables), folder=None)
    request = Request(others=True, verbatim=("person",))
    dataset, sides = prepare(policy, table_from_frame(frame, policy.data, request))
    return dataset, policy, sides["side"]
