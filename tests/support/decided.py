"""A small table of decisions whose counts are known, and an audit of files in this process."""

import pandas as pd

from fairness_lib.data.tables.sources import Snapshot
from fairness_lib.jobs.audit_files import audit_files
from fairness_lib.policy.loading import parse_policy
from support.tables import policy_text

# Of 40 in each group, 20 and 10 are selected.
DECIDED = pd.DataFrame({"g": ["a"] * 40 + ["b"] * 40, "d": [1, 0] * 20 + [1, 0, 0, 0] * 10})
COUNTS = {"a": (40, 20), "b": (40, 10)}


def audited(folder, source, data=None, attribute=None, **decisions):
    text = policy_text(
        {"source": source, "label": None, "favourable": None, "id": None} | (data or {}),
        sensitive={"g": attribute or {}},
        decisions={"column": "d"} | (decisions or {"favourable": [1]}),
        rule=[{"metric": "demographic_parity", "by": ["g"], "max_gap": 0.1}],
    )
    policy = parse_policy(text, folder=folder)
    return audit_files(policy, Snapshot.take(policy.data.source, folder), ll144=True)


def counts(audit):
    """Each known group's number of people, and of those selected."""
    return {row["group"][0]: (row["rows"], row["selected"]) for row in audit["ll144"][0]["rows"]}


def notes(audit):
    return " ".join(audit["notes"])
