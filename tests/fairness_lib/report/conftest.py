"""Each kind of document is made once, when a test first asks for it."""

import functools

import numpy as np
import pandas as pd
import pytest

from fairness_lib.data.simulation import linear
from fairness_lib.data.tables.sources import Snapshot
from fairness_lib.governance.approvals import Act, approve
from fairness_lib.governance.loading import open_model
from fairness_lib.jobs.monitor import monitor_window
from fairness_lib.storage.store import Store
from support.lending import CUT_OFFS, loans
from support.published import publish
from support.reports import HOSTILE, make_audit, make_run

BIASED = loans(6000, historical=1)
THRESHOLD = {"methods": ["threshold"]}
NUMERIC = {"label": "y", "favourable": None, "better": "higher", "row_id": None}
HIRED = '[decisions]\ncolumn = "hired"\nfavourable = [1]\n'
PARITY = '[[rule]]\nmetric = "demographic_parity"\nby = ["group"]\n'


def _challenger(folder):
    first = make_run(folder, BIASED, mitigation=THRESHOLD, rule={"max_gap": 0.4})
    approve(Store.open(folder / "store"), first["run"], Act("reviewer", "Read the report."))
    incumbent = {"column": "old_score", "favourable_from": 650}
    rows = BIASED.assign(old_score=BIASED["credit_score"])
    return make_run(folder, rows, mitigation=CUT_OFFS, decisions=incumbent)


def _hostile(folder):
    rows = loans(4000, historical=1).rename(columns={"income": HOSTILE[0], "savings": "$x^$"})
    place = np.arange(len(rows)) % (len(HOSTILE) // 2)
    rows["sex"] = np.array(HOSTILE)[2 * place + (rows["sex"] == "male")]
    return make_run(folder, rows, mitigation=CUT_OFFS, rule={"max_gap": 0.2})


def _estimated_run(folder):
    rows = loans(2000, historical=1)
    chance = np.where(rows.pop("sex") == "female", 0.95, 0.05)
    rows = rows.assign(p_f=chance, p_m=(1 - chance).round(2))
    sex = '{ probabilities = { women = "p_f", men = "p_m" } }'
    costs = "[model.costs]\nfalse_positive = 2\nfalse_negative = 1\n"
    return make_run(folder, rows, costs, sex=sex, mitigation=THRESHOLD)


_RUNS = {
    "pass": lambda folder: make_run(folder, BIASED, mitigation=CUT_OFFS),
    "fail": lambda folder: make_run(folder, BIASED, mitigation=THRESHOLD, model={"cutoff": 0.5}),
    "inconclusive": lambda folder: make_run(folder, loans(400), mitigation=THRESHOLD, rule={"max_gap": 0.2}),
    "stopped": lambda folder: make_run(folder, BIASED.assign(sex="female")),
    "guard": lambda folder: make_run(folder, BIASED, mitigation=CUT_OFFS, gate={"max_objective_loss": 0}),
    "cross_fit": lambda folder: make_run(
        folder, loans(1500), mitigation=THRESHOLD, rule={"max_gap": 0.2}, gate={"evidence": "cross_fit"}
    ),
    "regression": lambda folder: make_run(
        folder,
        linear(rows=3000, seed=0, mu_scale=0.6).rename(columns={"a": "sex"}),
        data=NUMERIC,
        rule={"metric": "mean_prediction", "max_gap": 0.3},
        mitigation={"attribute_use": "decision", "methods": ["quantile"]},
    ),
    "challenger": _challenger,
    "hostile": _hostile,
    "estimated": _estimated_run,
}


def applicants(names, rows=3000):
    random = np.random.default_rng(0)
    code = np.arange(rows) % len(names)
    hired = random.random(rows) < 0.2 + 0.5 * code / len(names)
    job = random.choice(["clerk", "driver"], rows)
    return pd.DataFrame({"group": np.array(names)[code], "hired": hired.astype(int), "job": job})


def _estimated(folder):
    rows = applicants(["a", "b"])
    rows["p_a"] = np.where(rows["group"] == "a", 0.8, 0.2)
    rows = rows.assign(p_b=(1 - rows["p_a"]).round(1)).drop(columns="group")
    sensitive = '[sensitive]\ngroup = { probabilities = { a = "p_a", b = "p_b" } }\n'
    return make_audit(folder, rows, f"{sensitive}{HIRED}{PARITY}max_gap = 0.1")


def _plain(names, rule, change=lambda rows: rows, **options):
    text = f"[sensitive]\ngroup = {{}}\n{HIRED}{PARITY}{rule}"
    return lambda folder: make_audit(folder, change(applicants(names)), text, **options)


_AUDITS = {
    "strata": _plain(["a", "b", "c"], 'min_ratio = 0.8\nwithin = ["job"]', ll144=True),
    "many": _plain([f"group {n}" for n in range(150)], "max_gap = 0.1\n[gate]\nmin_group_share = 0"),
    "undefined": _plain(["a", "b"], "min_ratio = 0.8", lambda rows: rows.assign(group=["a", None] * 1500)),
    "estimated": _estimated,
    "hostile": _plain(HOSTILE, "max_gap = 0.1", ll144=True),
}


def _maker(makers, factory):
    return functools.cache(lambda kind: makers[kind](factory.mktemp(kind)))


@pytest.fixture(scope="session")
def run_of(tmp_path_factory):
    return _maker(_RUNS, tmp_path_factory)


@pytest.fixture(scope="session")
def audit_of(tmp_path_factory):
    """The document and the policy's record."""
    return _maker(_AUDITS, tmp_path_factory)


@pytest.fixture(scope="session")
def windows(tmp_path_factory):
    """A calm window, and then one with no labels in which women's credit scores have dropped."""
    live, calm = publish(tmp_path_factory.mktemp("monitor")), loans(4000, seed=5)
    moved = calm.assign(credit_score=calm["credit_score"] - 60 * (calm["sex"] == "female"))
    model, documents = open_model(live.store, "loans", None), []
    for rows in (calm, moved.drop(columns="repaid")):
        rows.to_csv(path := live.path.with_name("window.csv"), index=False)
        documents.append(
            monitor_window(live.store, live.policy, model, Snapshot.take([str(path)], path.parent))
        )
    return documents
