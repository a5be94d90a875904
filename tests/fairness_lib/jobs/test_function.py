"""The team's own code as the subject of a run, an audit and monitoring."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fairness_lib import InputError, Refusal, load_model
from fairness_lib.data.simulation import loans
from fairness_lib.governance.recording import propose
from fairness_lib.jobs import review
from fairness_lib.jobs.run import retrain
from fairness_lib.policy.loading import load_policy
from fairness_lib.storage.store import Store
from support.commands import fairgate
from support.manual import DOCS, blocks
from support.marks import marked, marks_under
from support.webhook import Webhook

THEIR_PYTHON = Path(__file__).parents[3] / "build/old-libraries/bin/python"
FEATURES = ["income", "debt_ratio", "savings", "occupation"]
LABELLED = 'label = "repaid"\nfavourable = ["yes"]'
SCORES = 'high_score = "unfavourable"\ncutoff = 0.35'
POLICY = """name = "loans"
[data]
source = "{source}"
id = "applicant"
features = {features}
{data}
[sensitive]
sex = {{}}
[[rule]]
metric = "demographic_parity"
by = ["sex"]
min_ratio = {ratio}
[model]
function = "strategy:{name}"
unseen = true
{model}
"""
# It notes each import and the size of each batch, and is noisy.
STRATEGY = """import os, random, time
import numpy as np
open("imports", "a").write("x")
print("loading")
DRAWN = random.random()

def decide(rows):
    print(len(rows), file=open("calls", "a"), flush=True)
    os.write(1, b'{{"answers": []}}')
    {body}
"""
LOW_DEBT = "return rows.debt_ratio < 0.35"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    loans(rows=2000, seed=1).to_csv("rows.csv", index=False)
    loans(rows=1500, seed=2).assign(applicant=range(10**5, 10**5 + 1500)).to_csv("new.csv", index=False)


def write(body=LOW_DEBT, model="", data=LABELLED, **more):
    Path("strategy.py").write_text(STRATEGY.format(body=body))
    terms = {"source": "rows.csv", "features": FEATURES, "ratio": 0.8, "name": "decide"} | more
    Path("policy.toml").write_text(POLICY.format(data=data, model=model, **terms))


def run():
    store = Store.open(".fairgate", create=True)
    return review.submit(store, propose(store, retrain(store, load_policy("policy.toml"), "analyst")))[0]


def approved(*options):
    record = run()
    result = fairgate("approve", record["run"], "--by", "officer", "--reason", "Read it.", *options)
    assert result.status == 0, result.err
    return record


def audit():
    result = fairgate("audit", "policy.toml", "--json")
    assert result.status in (0, 3), result.err
    return result.json


def ratio(favourable, rows):
    rates = pd.Series(np.asarray(favourable, float)).groupby(rows["sex"]).mean()
    return pytest.approx(rates.min() / rates.max())


def rows_asked():
    calls = Path("calls")
    total = sum(map(int, calls.read_text().split()))
    calls.unlink()
    return total


def doubts(audit):
    return [doubt["code"] for doubt in audit["rules"][0]["doubts"]]


@pytest.mark.parametrize(
    ("body", "model", "data"),
    [
        (LOW_DEBT, "", LABELLED),
        (LOW_DEBT, "", ""),
        ("return rows.sort_values('income').debt_ratio", SCORES, LABELLED),
        ("return rows[['debt_ratio']].to_numpy()", SCORES, ""),
    ],
)
def test_a_function_is_judged_published_and_monitored_by_its_own_answers(body, model, data):
    write(body, model, data)
    old, new = pd.read_csv("rows.csv"), pd.read_csv("new.csv")
    record = approved()
    for found in (record["final"], audit()):
        assert found["verdict"] == "pass"
        assert found["rules"][0]["observed"] == ratio(old.debt_ratio < 0.35, old)
    assert record["fitted"]["repeats"] == {"rows": 200, "again": 0, "regrouped": 0}

    wanted, model = (new.debt_ratio < 0.35).astype(int).tolist(), load_model("loans")
    assert fairgate("predict", "loans", "new.csv", "--output", "out.csv").status == 0
    assert pd.read_csv("out.csv").favourable.tolist() == model.predict(new).favourable.tolist() == wanted
    with ThreadPoolExecutor(4) as threads:
        answers = threads.map(model.decide, new[:20].to_dict("records"))
    assert [each["favourable"] for each in answers] == wanted[:20]
    assert pickle.loads(pickle.dumps(model)).predict(new[:20]).favourable.tolist() == wanted[:20]
    window = fairgate("monitor", "policy.toml", "new.csv", "--json").json
    assert not window["alarm"]
    assert window["audit"]["rules"][0]["observed"] == ratio(wanted, new)


def test_named_levels_and_knockouts_are_judged_at_each_step():
    rows = pd.read_csv("rows.csv").assign(fraud=lambda rows: (rows.index % 10 == 0).astype(int))
    rows.to_csv("rows.csv", index=False)
    body = "return np.select([rows.debt_ratio < 0.3, rows.debt_ratio < 0.4], ['approve', 'refer'], 'decline')"
    write(body, 'levels = ["decline", "refer", "approve"]\nrefuse = { fraud = [1] }', ratio=0.7)
    reached = ((rows.debt_ratio < 0.3).astype(int) + (rows.debt_ratio < 0.4)) * (1 - rows.fraud)
    for found in (approved()["final"], audit()):
        steps = [step["observed"] for step in found["rules"][0]["steps"]]
        assert steps == [ratio(reached >= 1, rows), ratio(reached == 2, rows)]
    names = np.array(["decline", "refer", "approve"])[reached]
    assert load_model("loans").predict(rows).level.tolist() == names.tolist()


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_stray_spaces_change_no_answer(ending):
    rows = pd.read_csv("rows.csv")
    rows.loc[::50, "housing"] = np.nan
    wanted = (rows.housing == "own") | rows.housing.isna()
    rows["housing"] = rows.housing.fillna("") + np.where(rows.sex == "female", " \xa0", "")
    getattr(rows, f"to_{ending}")(source := f"spaced.{ending}", index=False)
    write(
        "return (rows.housing == 'own') | rows.housing.isna()", features=["housing"], source=source, data=""
    )
    assert approved()["final"]["rules"][0]["observed"] == ratio(wanted, rows)
    assert load_model("loans").predict(rows).favourable.tolist() == wanted.astype(int).tolist()


@pytest.mark.parametrize(
    ("model", "decisions"),
    [
        (SCORES, ""),
        ('high_score = "unfavourable"', "top = 3"),
        (SCORES, 'column = "savings"\ntop = 3'),
    ],
)
def test_an_audit_judges_its_answers_within_pools(model, decisions):
    rows = pd.read_csv("rows.csv").assign(batch=lambda rows: rows.index // 10)
    rows["debt_ratio"] += rows.index / 1e7
    rows["fraud"], rows["late"] = (rows.index % 7 == 0).astype(int), (rows.index % 11 == 0).astype(int)
    risks = rows.debt_ratio.where(rows.fraud + rows.late == 0)
    chosen = risks.groupby(rows.batch).rank() <= 3 if decisions else risks < 0.35
    rows.to_csv("rows.csv", index=False)
    rows.assign(chosen=chosen).to_csv("chosen.csv", index=False)
    pools = f'[decisions]\npool = "batch"\n{decisions}'
    body = f"assert 'batch' not in rows and ('savings' in rows) == {'column' not in decisions}\n    "
    write(
        f"{body}return rows.debt_ratio", f"{model}\nrefuse = {{ fraud = [1] }}\n{pools}", "exclude.late = [1]"
    )
    text = Path("policy.toml").read_text().replace(f"features = {FEATURES}", "")
    Path("policy.toml").write_text(text)
    found = audit()
    page = Path(found["report"]).read_text()
    assert "whose fraud is" in page
    assert ("score is among the highest 3 of its batch" in page) == bool(decisions)
    if "column" not in decisions:
        with pytest.raises(InputError, match="each row alone"):
            run()
        assert fairgate("check", "policy.toml", "--json").json["command"] == "audit"

    logged = '[decisions]\ncolumn = "chosen"\nfavourable = [true]\npool = "batch"'
    Path("policy.toml").write_text(text.partition("[model]")[0].replace("rows.csv", "chosen.csv") + logged)
    assert found["rules"] == audit()["rules"]


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_it_gets_the_columns_as_the_file_has_them(ending):
    rows = pd.read_csv("rows.csv")
    own = {
        "essay": [f'I am  No. {n}, "Zoë"' for n in rows.index],
        "zip": ["02134", "10001"] * 1000,
        "months": [-9, 3, 12, 2**24 + 1] * 500,
        "share": [0.1234567890123, np.nan] * 1000,
        "owner": [True, False] * 1000,
        "opened": ["31/01/2024", "13/02/2024"] * 1000,
    }
    rows = rows.assign(**own)
    getattr(rows, f"to_{ending}")(source := f"own.{ending}", index=False)
    body = f"if len(rows) == 32: rows.to_pickle('given')\n    {LOW_DEBT}"
    names = [*own, "debt_ratio"]
    write(body, data=f"{LABELLED}\nmissing = [-9]", features=names, source=source)
    approved()
    assert fairgate("predict", "loans", source, "--output", "out.csv").status == 0
    pd.testing.assert_frame_equal(pd.read_pickle("given"), rows[names][1952:1984].reset_index(drop=True))
    load_model("loans").predict(rows[:32])
    pd.testing.assert_frame_equal(pd.read_pickle("given"), rows[names][:32])
    assert not any(b"I am" in file.read_bytes() for file in Path(".fairgate/bundles").glob("*/*"))


@pytest.mark.parametrize(
    ("body", "model", "said"),
    [
        ("raise KeyError('bureau')", "", "KeyError: 'bureau'"),
        ("os._exit(7)", "", "ended with status 7"),
        ("return [True]", "", "gave 1 answers to 32 rows"),
        ("return np.ones((len(rows), 2))", SCORES, "one answer for each row"),
        ("return rows.debt_ratio.where(rows.income > rows.income.min())", SCORES, "without an answer"),
        ("return rows.debt_ratio * np.inf", SCORES, "finite numbers"),
        ("return rows.debt_ratio", "", "numbers high_score"),
        (LOW_DEBT, SCORES, "finite numbers"),
        ("return ['maybe'] * len(rows)", 'levels = ["no", "yes"]', "answered 'maybe'"),
        (LOW_DEBT, 'files = ["gone.joblib"]', "no file 'gone.joblib'"),
        (LOW_DEBT, 'python = "gone/python"', "no program 'gone/python'"),
        (LOW_DEBT, 'monotone = { income = "increasing" }', "cannot see inside"),
        (LOW_DEBT, "[mitigation]", "needs scores"),
        (LOW_DEBT, '[decisions]\npool = "housing"\ntop = 3', "column is required"),
        (LOW_DEBT, '[monitor.decisions]\npool = "housing"\ntop = 3', "needs its column"),
    ],
)
def test_what_is_no_answer_stops_the_command(body, model, said):
    write(body, model)
    result = fairgate("audit", "policy.toml")
    assert result.status == 2
    assert said in " ".join(result.err.split())


def test_a_function_that_hangs_is_ended(monkeypatch):
    monkeypatch.setenv("FAIRGATE_FUNCTION_TIMEOUT", "0.5")
    write("time.sleep(1000)")
    with pytest.raises(InputError, match=r"no answer to a batch in 0\.5 s"):
        run()


@pytest.mark.parametrize(
    ("body", "differs"),
    [
        ("return rows.debt_ratio + np.random.normal(0, 0.01, len(rows))", "again"),
        ("return rows.debt_ratio + DRAWN / 100", "again"),
        ("return rows.debt_ratio.rank(pct=True)", "regrouped"),
    ],
)
def test_a_function_that_does_not_repeat_itself_does_not_pass(body, differs):
    write(body, SCORES, ratio=0.6)
    record = run()
    assert record["fitted"]["repeats"][differs] > 100
    for found in (record["final"], audit()):
        assert (found["verdict"], doubts(found)) == ("inconclusive", ["answers_differ"])


def test_an_interrupted_run_resumes_and_erasing_forgets():
    write(f"assert os.path.exists('up') or len(open('calls').readlines()) < 55\n    {LOW_DEBT}")
    with pytest.raises(InputError, match="AssertionError"):
        run()
    rows_asked(), Path("up").touch()
    run()
    resumed = rows_asked()
    run()
    assert rows_asked() - resumed == 50 * 32

    Path("up").unlink()
    with pytest.raises(InputError, match="AssertionError"):
        run()
    assert len(list(Path(".fairgate").rglob("*.answers"))) == 50
    assert fairgate("erase", "loans", "--by", "officer", "--reason", "Asked to.").status == 0
    assert not list(Path(".fairgate").rglob("*.answers"))


@pytest.mark.parametrize("changed", ["limit.py", "listed", "unlisted"])
def test_a_change_is_refused_and_audited_anew(changed):
    for name in ("limit.py", "listed", "unlisted"):
        Path(name).write_text("x = 0.12")
    total = "limit.x + sum(float(open(name).read()[4:]) for name in ('listed', 'unlisted'))"
    write(
        f"import limit\n    return rows.debt_ratio < {total}", 'files = ["listed"]\n[gate]\napproval = "auto"'
    )
    assert run()["status"] == "published"
    loaded, rows = load_model("loans"), pd.read_csv("rows.csv")
    Path(changed).write_text("x = 0.17")
    Path("imports").unlink()
    cause = "made-up rows otherwise" if changed == "unlisted" else f"{changed} changed"

    with pytest.raises(Refusal, match=cause):
        load_model("loans")
    assert fairgate("predict", "loans", "new.csv", "--output", "out.csv").status == 3
    with Webhook() as webhook:
        Path("told.toml").write_text(f'{Path("policy.toml").read_text()}[notify]\nwebhook = "{webhook.url}"')
        window = fairgate("monitor", "told.toml", "new.csv")
    assert (window.status, len(webhook.texts(cause))) == (3, 1)
    assert cause in " ".join(window.err.split())
    if changed != "unlisted":
        with pytest.raises(Refusal, match=cause):
            loaded.predict(rows)
        assert not Path("imports").exists()

    record = run()
    assert record["status"] == "awaiting_approval"
    for found in (record["final"], audit()):
        assert found["rules"][0]["observed"] == ratio(rows.debt_ratio < 0.17 + 0.24, rows)


def test_a_module_that_the_audit_never_imported_is_not_run():
    Path("rich_people.py").write_text("open('ran', 'w')")
    write(f"if rows.income.max() > 1e9: import rich_people\n    {LOW_DEBT}")
    approved()
    with pytest.raises(Refusal, match=r"rich_people\.py"):
        load_model("loans").predict(pd.read_csv("new.csv").assign(income=2e9))
    assert not Path("ran").exists()


def test_the_same_function_on_new_data_is_compared_with_itself():
    write(model='[gate]\napproval = "auto"')
    assert run()["status"] == "published"
    shutil.copy("new.csv", "rows.csv")
    record = run()
    assert (record["status"], record["champion"]["difference"]) == ("published", 0)


def test_no_code_is_kept_or_run_by_the_evidence(monkeypatch):
    write()
    record = approved()
    Path("imports").unlink()
    for command in (
        ["export", "loans", "--output", "all.zip"],
        ["verify", "all.zip"],
        ["verify"],
        ["report", record["run"], "--output", "card.md"],
    ):
        assert fairgate(*command).status == 0
    assert not Path("imports").exists()
    with zipfile.ZipFile("all.zip") as archive:
        assert not any(b"def decide" in archive.read(name) for name in archive.namelist())
        (paper,) = (json.loads(archive.read(name)) for name in archive.namelist() if "function.json" in name)
    assert pd.DataFrame(paper["probes"]).merge(pd.read_csv("rows.csv")).empty

    Path("moved").mkdir()
    shutil.move("strategy.py", "moved")
    with pytest.raises(Refusal, match="cannot be found"):
        load_model("loans")
    monkeypatch.setenv("FAIRGATE_CODE", shutil.copytree("moved", ".fairgate/code"))
    with pytest.raises(Refusal, match="no code is run from a store"):
        load_model("loans")
    monkeypatch.setenv("FAIRGATE_CODE", "moved")
    assert load_model("loans").version == 1


def test_a_later_look_asks_about_the_new_rows():
    old, new = pd.read_csv("rows.csv")[:150], pd.read_csv("new.csv")
    old.to_csv("rows.csv", index=False)
    write(model="[gate]\nmax_looks = 2", data="", ratio=0.85)
    first = run()
    assert first["final"]["verdict"] == "inconclusive"
    found = fairgate("extend", first["run"], "new.csv", "--by", "analyst", "--json").json["final"]
    both = pd.concat([old, new], ignore_index=True)
    assert (found["rows"], found["rules"][0]["observed"]) == (1650, ratio(both.debt_ratio < 0.35, both))


@pytest.mark.filterwarnings("ignore::fairness_lib.InputWarning")
def test_a_function_that_scores_is_the_baseline_of_a_search():
    rows = loans(rows=6000, historical=1, seed=1)
    rows.to_csv("rows.csv", index=False)
    search = 'high_score = "favourable"\nselection_rate = 0.6\n[mitigation]\nattribute_use = "decision"'
    write("return np.log(rows.income) - 2 * rows.debt_ratio", f"{search}\nbudget = 4", ratio=0.85)
    record = approved("--waive")
    assert record["chosen"] != "baseline"
    assert record["baseline_test"]["rules"][0]["observed"] < 0.8 < record["final"]["rules"][0]["observed"]
    rates = load_model("loans").predict(rows).favourable.groupby(rows.sex).mean()
    assert rates.min() / rates.max() > 0.85


TRAINING = """
import sys, joblib, pandas, sklearn
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from steps import Ratios

assert (sklearn.__version__[:4], pandas.__version__[:2]) == ("1.5.", "2.")
past, rows = pandas.read_csv("new.csv"), pandas.read_csv("rows.csv")
model = make_pipeline(Ratios(), LogisticRegression(C=float(sys.argv[1]))).fit(past, past.repaid == "no")
joblib.dump(model, "champion.joblib")
print(model.predict_proba(rows)[:, 1].tolist())
"""
STEPS = """
import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

class Ratios(TransformerMixin, BaseEstimator):
    def fit(self, rows, labels):
        return self

    def transform(self, rows):
        return np.column_stack([np.log(rows.income), rows.debt_ratio, (rows.savings / rows.income).fillna(0)])
"""


@pytest.mark.server
def test_a_pickle_of_old_libraries_is_gated_approved_and_monitored(prefect_server):
    if not THEIR_PYTHON.exists():
        pytest.skip("run `make old-libraries`, which installs scikit-learn 1.5 and pandas 2 apart")

    def train(strength):
        command = [THEIR_PYTHON, "-c", TRAINING, str(strength)]
        return np.array(json.loads(subprocess.run(command, capture_output=True, check=True).stdout))

    Path("steps.py").write_text(STEPS)
    table, rows, risks = blocks(DOCS / "function.md", "toml")[0], pd.read_csv("rows.csv"), train(1)
    write()
    Path("strategy.py").write_text(blocks(DOCS / "function.md", "python")[0])
    table = table.replace("../service/.venv/bin/python", os.path.relpath(THEIR_PYTHON))
    Path("policy.toml").write_text(Path("policy.toml").read_text().partition("[model]")[0] + table)

    record = fairgate("run", "policy.toml", "--by", "analyst", "--json").json
    assert record["final"]["rules"][0]["observed"] == ratio(risks < 0.45, rows)
    assert set(record["fitted"]["files"]) == {"strategy.py", "steps.py", "champion.joblib"}
    assert fairgate("approve", record["run"], "--by", "officer", "--reason", "Read it.").status == 0
    assert load_model("loans").predict(rows).model_score.to_numpy() == pytest.approx(risks)
    assert fairgate("monitor", "policy.toml", "new.csv").status == 0

    risks = train(0.05)
    for command in (["predict", "loans", "new.csv", "-o", "out.csv"], ["monitor", "policy.toml", "new.csv"]):
        result = fairgate(*command)
        assert result.status == 3
        assert "champion.joblib" in result.out + result.err
    record = fairgate("run", "policy.toml", "--by", "analyst", "--json").json
    assert record["final"]["rules"][0]["observed"] == ratio(risks < 0.45, rows)


def test_the_recipe_for_a_service(monkeypatch):
    class Service(BaseHTTPRequestHandler):
        limit = 0.35

        def do_POST(self):
            people = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps([each["debt_ratio"] < self.limit for each in people]).encode())

        def log_message(self, *_):
            pass

    write()
    Path("strategy.py").write_text(blocks(DOCS / "function.md", "python")[-2])
    rows = pd.read_csv("rows.csv")
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        monkeypatch.setenv("SCORING_URL", f"http://127.0.0.1:{server.server_port}")
        assert approved()["final"]["rules"][0]["observed"] == ratio(rows.debt_ratio < 0.35, rows)
        Service.limit = 0.4
        with pytest.raises(Refusal, match="made-up rows otherwise"):
            load_model("loans")
        server.shutdown()
    with pytest.raises(InputError, match="Connection refused"):
        load_model("loans")


def test_the_recipe_for_mlflow(monkeypatch):
    pytest.importorskip("mlflow")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    saving = "from mlflow.pyfunc import save_model\nsave_model('champion', pip_requirements=[], python_model="
    subprocess.run([sys.executable, "-c", saving + "lambda rows: rows.debt_ratio < 0.35)"], check=True)
    write(model='files = ["champion"]')
    Path("strategy.py").write_text(blocks(DOCS / "function.md", "python")[-1])
    rows = pd.read_csv("rows.csv")
    assert audit()["rules"][0]["observed"] == ratio(rows.debt_ratio < 0.35, rows)


def test_nobodys_values_are_exported_or_outlast_an_erasure():
    rows = marked(loans(rows=2000, seed=1))
    rows["district"] = np.where(np.arange(2000) % 4, np.arange(2000) % 3, 7_770_000 + np.arange(2000))
    rows.to_csv("rows.csv", index=False)
    terms = {"data": LABELLED + '\ncategorical = ["district"]', "features": [*FEATURES, "district", "name"]}
    write(**terms)
    approved()
    assert fairgate("export", "loans", "--output", "loans.zip").status == 0
    (paper,) = Path(".fairgate").rglob("function.json")
    assert set(json.loads(paper.read_text())["probes"]["district"]) == {0, 1, 2}

    write("assert open('calls').read().count('\\n') < 12; " + LOW_DEBT, **terms)
    Path("calls").unlink()
    with pytest.raises(InputError):
        run()
    assert list(Path(".fairgate").rglob("*.answers"))
    assert fairgate("erase", "loans", "--by", "officer", "--reason", "Asked for.").status == 0
    assert not [*Path(".fairgate").rglob("*.answers"), *marks_under(Path(".fairgate"), Path("loans.zip"))]


def test_a_follower_that_cannot_load_the_next_version_does_not_go_on_with_a_suspended_one(monkeypatch):
    write()
    approved()
    follower, person = load_model("loans", follow=0), loans(rows=50).iloc[0].to_dict()
    Path("mended.py").write_text(
        "import os\nos.environ['ONLY_HERE']\ndecide = lambda rows: rows.debt_ratio < 0.4"
    )
    Path("policy.toml").write_text(Path("policy.toml").read_text().replace("strategy:", "mended:"))
    assert fairgate("suspend", "loans", "--by", "officer", "--reason", "Harmful.").status == 0
    with monkeypatch.context() as analysts_shell:
        analysts_shell.setenv("ONLY_HERE", "1")
        approved()
    with pytest.raises(Refusal, match="version 2 is live"):
        follower.decide(person)
