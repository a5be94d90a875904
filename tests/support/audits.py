"""Small tables of decisions, built from counts."""

import numpy as np
import pandas as pd

from fairness_lib import Rule, audit_decisions
from fairness_lib.audit.evidence import Evidence
from fairness_lib.audit.verdict import judge
from fairness_lib.report.wording import worded


def selections(**groups):
    """From name=(selected, rows): the decisions, and a frame whose column `g` names the group."""
    decisions = np.concatenate([np.arange(rows) < selected for selected, rows in groups.values()])
    return decisions, pd.DataFrame({"g": np.repeat(list(groups), [rows for _, rows in groups.values()])})


def parity(groups, *, confidence=0.95, **keys):
    """The audit document of one demographic parity rule, by default with a gap of 0.10."""
    limit = {} if {"min_ratio", "max_gap"} & set(keys) else {"max_gap": 0.1}
    rules = [Rule("demographic_parity", by=["g"], **limit, **keys)]
    return audit_decisions(*selections(**groups), rules=rules, confidence=confidence).to_dict()


def by_name(groups, by=("g",)):
    return {" / ".join(entry["group"]): entry for entry in groups if entry["by"] == list(by)}


def audit_rows(rows, rules, standard, population=None, **inputs):
    """The audit of these rows, with its sentences."""
    return worded(judge(Evidence(rows, rules, standard, population, **inputs)))
