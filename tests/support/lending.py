"""Small loan files and policies for the tests of the evidence and the flow."""

import json
from dataclasses import dataclass
from pathlib import Path

from fairness_lib.data import simulation
from fairness_lib.data.ingest import prepare
from fairness_lib.data.tables.headers import Request
from fairness_lib.data.tables.reading import table_from_frame
from fairness_lib.policy.loading import parse_policy
from support.commands import fairgate


def policy_text(**tables):
    """Keys given for a table are added to its defaults; None removes one."""
    defaults = {
        "data": {
            "source": "loans.csv",
            "label": "repaid",
            "favourable": ["yes"],
            "row_id": "applicant",
            "test_share": 0.2,
        },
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


# The quickest way from a biased baseline to a pass.
CUT_OFFS = {"attribute_use": "decision", "methods": ["threshold"]}
AUTO = {"approval": "auto"}


@dataclass
class Project:
    """A folder with a data file, a policy and a store."""

    folder: Path

    @property
    def store(self):
        return self.folder / "store"

    def write(self, frame=None, more="", **tables):
        self.folder.mkdir(exist_ok=True)
        if frame is not None:
            frame.to_csv(self.folder / "loans.csv", index=False)
        (policy := self.folder / "policy.toml").write_text(policy_text(**tables) + more)
        return policy

    def command(self, *arguments):
        return fairgate(*arguments, "--store", self.store, "--json")

    def run(self, frame=None, more="", *, exits=0, options=(), **tables):
        done = self.command("run", self.write(frame, more, **tables), "--by", "author", *options)
        assert done.status == exits, done.err + done.out[:2000]
        return done.json

    def approve(self, run, *options):
        return self.command(
            "approve", run["run"], "--by", "reviewer", "--reason", "Read the report.", *options
        )

    def live(self, name="loans"):
        return self.command("history", name).json["live"]


def computed(run):
    return [stage["name"] for stage in run["stages"] if not stage["cached"]]


def status_of(results, name):
    return next(result["status"] for result in results if result["name"] == name)
