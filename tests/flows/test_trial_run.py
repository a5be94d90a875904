"""`run --trial` and `--summary`. No test here has a Prefect server."""

import re
import subprocess
import sys

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from fairness_lib.governance.recording import commit, propose
from fairness_lib.jobs.check_policy import try_policy
from fairness_lib.jobs.run import retrain
from fairness_lib.policy.loading import load_policy
from fairness_lib.report.wording.table import say
from fairness_lib.storage.store import Store
from support.commands import fairgate
from support.lending import AUTO, Project, computed, loans
from support.storage_servers import POSTGRES_PASSWORD

FAIR = loans(8000, proxy=0)
GROWN = pd.concat([FAIR, loans(1000, seed=1, proxy=0).assign(applicant=lambda rows: "B" + rows["applicant"])])
# It fails a guard, by a change that needs no second person.
CHANCE = {
    "model": {"kind": None, "estimator": "sklearn.dummy.DummyClassifier"},
    "mitigation": {"methods": []},
}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def recorded(project, frame=None, **tables):
    store, policy = Store.open(project.store, create=True), load_policy(project.write(frame, **tables))
    return commit(store, propose(store, retrain(store, policy, "author")))


def trial(project, frame=None, exits=0, **tables):
    return project.run(frame, options=["--trial"], exits=exits, **tables)


def test_a_trial_meets_the_live_model_and_leaves_the_ledger_and_its_request(project):
    recorded(project, FAIR, gate=AUTO)
    request = recorded(project, GROWN)

    def ledger():
        files = [*project.store.glob("ledger*"), *project.store.glob("journal/*")]
        return {file: file.read_bytes() for file in files}

    before, changed = ledger(), {"gate": AUTO, "model": {"seed": 5}}
    found = trial(project, **changed)
    assert (found["trial"], found["verdict"], found["champion"]["version"]) == (True, "pass", 1)
    assert not {"run", "status", "version"} & found.keys()
    assert computed(found) != computed(trial(project, **changed)) == []
    shown = fairgate("run", project.folder / "policy.toml", "--trial", "--store", project.store).out
    assert "A trial" in shown
    assert not re.search("Published|fairgate (approve|predict)", shown)
    assert before
    assert ledger() == before
    assert project.command("status").json["models"][0]["waiting"]["run"] == request["run"]
    assert recorded(project, **changed)["hashes"] == found["hashes"]


@pytest.mark.server
def test_a_trial_is_counted_in_a_bucket_by_one_who_may_only_read_the_ledger(project, s3_url, postgres_url):
    import psycopg

    Store.open(s3_url, postgres_url, create=True)
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(f"CREATE ROLE ci LOGIN PASSWORD '{POSTGRES_PASSWORD}'")
        connection.execute("GRANT SELECT ON fairgate_entries, fairgate_schema TO ci")
    options = (
        "--trial",
        "--json",
        "--store",
        s3_url,
        "--ledger",
        postgres_url.replace("//fairgate:", "//ci:"),
    )
    assert fairgate("run", project.write(FAIR, **CHANCE), *options).status == 3
    assert fairgate("run", project.write(gate=AUTO), *options).json["coded"]["needs_person"] == [
        {"code": "failed_tries", "facts": {"runs": 1}}
    ]


def test_a_trial_imports_no_prefect(project):
    program = "import atexit, sys; atexit.register(lambda: print('prefect' in sys.modules))\n"
    program += "from fairgate.deployments.cli import main; main()"
    command = [sys.executable, "-c", program, "run", project.write(FAIR), "--trial", "--store", project.store]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.endswith("False\n")


def test_a_pass_after_a_failed_trial_needs_a_person_until_one_has_been_told(project):
    assert recorded(project, FAIR, gate=AUTO)["status"] == "published"
    for _ in range(2):
        assert trial(project, exits=3, gate=AUTO, **CHANCE)["refused"]
    routine = recorded(project, GROWN, gate=AUTO)
    assert (routine["looks"], routine["status"]) == (0, "published")
    tuned = recorded(project, gate=AUTO, model={"seed": 5})
    assert (tuned["verdict"], tuned["looks"], tuned["status"]) == ("pass", 1, "awaiting_approval")
    assert project.approve(tuned).status == 0
    assert recorded(project, gate=AUTO, model={"seed": 6})["status"] == "published"


def test_trials_of_other_rows_count_against_the_live_policy(project):
    tables = {"gate": AUTO, "mitigation": {"methods": []}}
    recorded(project, FAIR, **tables)
    assert trial(project, loans(8000, historical=2), exits=3, **tables)["verdict"] != "pass"
    assert recorded(project, GROWN, **tables)["looks"] == 1


def test_a_trial_and_its_run_are_one_look(project):
    trial(project, FAIR, exits=3, **CHANCE)
    assert recorded(project, **CHANCE)["looks"] == 0
    assert recorded(project)["looks"] == 1


@pytest.mark.parametrize("command", [["audit"], ["run", "--trial"]])
def test_a_summary_has_the_worst_rule_first_and_no_markup_of_a_users(project, command):
    name = "<img src=x> [a](b) | **b** @all #1"
    rows = FAIR.assign(sex=FAIR["sex"].replace("female", name)).dropna(subset="credit_score")
    rows["credit_score"] -= 80 * (rows["sex"] == name)
    loose = [f'[[rule]]\nmetric = "equal_opportunity"\nby = "sex"\nmax_gap = 0.9{n}\n' for n in range(8)]
    strict = '[[rule]]\nmetric = "demographic_parity"\nby = "sex"\nmax_gap = 0.001\n'
    rows["savings"] = (rows["sex"] == name) * 1000 + rows.index % 900
    rows["repaid"] = rows["repaid"].mask((rows["sex"] == name) & (rows.index % 3 == 0), "no")
    decisions = {"column": "credit_score", "favourable_from": 660}
    policy = project.write(
        rows,
        "".join([*loose, strict]),
        rule={"max_gap": 0.9},
        decisions=decisions,
        mitigation={"methods": []},
    )
    (summary := project.folder / "summary.md").touch()
    for _ in ("the empty file", "its own"):
        assert project.command(*command, policy, "--summary", summary).status == 3
    text = summary.read_text()
    page = MarkdownIt().enable("table").render(text)
    assert text.startswith("## ✗")
    assert re.findall(r"\| (pass|fail) \|", text) == ["fail", *["pass"] * 5]
    assert len(text.splitlines()) < 30
    assert "&lt;img src=x&gt; [a](b) | **b** <code>@all</code> #1" in page
    assert not re.search("<(img|a) ", page)


def test_a_sampled_runs_summary_says_so_and_gives_the_gates_reasons_once(project):
    tables = {"data": {"max_rows": 1000}, "rule": {"max_gap": 0.02}, "mitigation": {"methods": []}}
    policy, summary = project.write(FAIR, **tables), project.folder / "summary.md"
    assert project.command("run", policy, "--trial", "--summary", summary).status == 3
    assert "**Note.** The table has 8,000 rows, so this run worked on a random sample" in summary.read_text()
    assert summary.read_text().count("takes a waiver") == 1
    advice = [
        say(each["detail"]) for each in try_policy(load_policy(policy), Store.open(project.store))["checks"]
    ]
    assert "raise data.max_rows" in "".join(advice)


def test_a_summary_replaces_no_other_file_and_that_is_known_before_the_run(project):
    policy = project.write(FAIR)
    assert project.command("run", policy, "--trial", "--summary", policy, "--force").status == 2
    assert project.command("run", policy, "--trial", "--dask", "local").status == 2
    assert not project.store.exists()
