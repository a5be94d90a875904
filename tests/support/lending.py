"""Small loan files and policies for the tests of the evidence and the flow."""

import json
from pathlib import Path

from fairness_lib.data import simulation
from fairness_lib.data.headers import Request
from fairness_lib.data.ingest import prepare
from fairness_lib.data.reading import table_from_frame
from fairness_lib.policy.loading import parse_policy


def policy_text(**tables):
    """Keys given for a table are added to its defaults; None removes one."""
    defaults = {
        "data": {"source": "loans.csv", "label": "repaid", "favourable": ["yes"], "row_id": "applicant"},
        "rule": {"metric": "demographic_parity", "by": ["sex"], "max_gap": 0.1},
        "model": {"kind": "logistic"},
    }
    lines = ['name = "loans"', "[sensitive]", "sex = {}"]
    for table in defaults | tables:
        keys = defaults.get(table, {}) | tables.get(table, {})
        lines.append("[[rule]]" if table == "rule" else f"[{table}]")
        lines += [f"{key} = {json.dumps(value)}" for key, value in keys.items() if value is not None]
    return "\n".join(lines) + "\n"


def loans(rows=6000, seed=0, **bias):
    return simulation.loans(rows=rows, seed=seed, **bias)


def dataset_and_policy(frame, more="", **tables):
    policy = parse_policy(policy_text(**tables) + more, folder=Path())
    table = table_from_frame(frame, policy.data, Request(others=True))
    return prepare(policy, table)[0], policy
