"""Result documents made by the library itself, in the flow's order but with no Prefect."""

import json
from html.parser import HTMLParser

from fairness_lib.checks.profile import profile_of
from fairness_lib.checks.representation import run_checks
from fairness_lib.data.ingest import ingest
from fairness_lib.evaluation import comparison, final_audit
from fairness_lib.evaluation.training_rows import exposure_of
from fairness_lib.policy.loading import load_policy
from fairness_lib.registry.runs import record_run
from fairness_lib.registry.state import model_of
from fairness_lib.storage.bundle import read_bundle, write_bundle
from fairness_lib.storage.store import Store
from fairness_lib.tables.sources import Snapshot
from fairness_lib.workflows import assemble_run, stages
from fairness_lib.workflows.audit_files import audit_files
from support.lending import Project

HOSTILE = [
    "<script>alert(1)</script>",
    "=1+1",
    "$x^$",
    "[bold]",
    "a|b",
    "[link](http://127.0.0.1:9/x)",
    "![](http://127.0.0.1:9/y)",
    '"><img src=x onerror=alert(1)>',
    "[/red] :smile: `x` \\",
    "**女性** &amp; {{ 7*7 }}",
]


def make_run(folder, frame, more="", *, diagnose=False, sex="{}", **tables):
    """`tables` are as for `policy_text`. A model that is live in the folder is compared on these rows."""
    project = Project(folder)
    path = project.write(frame, more, **tables)
    path.write_text(path.read_text().replace("sex = {}", f"sex = {sex}"))
    policy, store = load_policy(path), Store.open(project.store, create=True)
    snapshot = Snapshot.take(policy.data.source, policy.folder)
    dataset, _ = ingest(policy, snapshot)
    checks = run_checks(dataset, policy)
    document = assemble_run.about_the_data(policy, dataset.facts, checks) | {
        "author": "author",
        "started": "2026-03-01T10:30:00+01:00",
        "files": [{"name": "loans.csv", "sha256": snapshot.digests[0]}],
        "hashes": {"data": snapshot.digest},
    }
    if not assemble_run.failed(checks):
        about, files = _trained(store, dataset, policy, diagnose)
        papers = {"audit": about["final"], "profile": profile_of(dataset), "versions": {}}
        document["hashes"]["bundle"] = write_bundle(store, assemble_run.bundle_files(policy, files, **papers))
        document |= about
    return record_run(store, policy, json.loads(json.dumps(document)), draw=lambda run: run["run"])


def _attempt(dataset, policy, baseline, method):
    try:
        return stages.try_method(dataset, policy, baseline, method)
    except ValueError as error:
        return stages.failed_method(method, error)


def _trained(store, dataset, policy, diagnose):
    baseline = stages.train_baseline(dataset, policy)
    assessed = stages.assess_baseline(dataset, policy, baseline)
    methods = [] if assessed.record["likely"] else stages.plan_methods(policy, None)
    tried = [_attempt(dataset, policy, baseline, method) for method in methods]
    choice = stages.choose(dataset, policy, baseline, assessed, tried)
    if policy.gate.evidence == "cross_fit":
        pooled = stages.cross_fit(dataset, policy, methods).tables["pooled"]
        evidence = final_audit.audit_pooled(dataset, policy, choice.files, pooled)
    else:
        evidence = final_audit.audit_on_test_rows(dataset, policy, choice.files, assessed.files)
    decided, model, champion = final_audit.decisions_of(evidence), model_of(store, policy.name), None
    if model.live:
        live = read_bundle(store, model.live_run.bundle)
        champion = {"version": model.live}
        champion |= comparison.against_live(dataset, policy, decided, live, exposure_of(dataset))
    about = assemble_run.about_the_model(
        policy,
        choice.files,
        assessed=assessed.record,
        diagnosis=stages.diagnose_baseline(dataset, policy, baseline) if diagnose else None,
        choice=choice.record,
        evidence=evidence.record | {"incumbent": comparison.against_incumbent(dataset, policy, decided)},
        champion=champion,
    )
    return about, choice.files


def make_audit(folder, frame, text, *, ll144=False):
    """The audit's document and its policy's record. `text` continues the policy's [data] table."""
    folder.mkdir(exist_ok=True)
    frame.to_csv(folder / "decisions.csv", index=False)
    (folder / "audit.toml").write_text(f'name = "hiring"\n[data]\nsource = "decisions.csv"\n{text}', "utf-8")
    policy = load_policy(folder / "audit.toml")
    return audit_files(policy, Snapshot.take(policy.data.source, folder), ll144=ll144), policy.record()


class Parsed(HTMLParser):
    """The tags, table rows and text of some HTML."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.rows, self._pieces, self._inside = [], [], [], None
        self.feed(html)
        self.text = " ".join(" ".join(self._pieces).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "th", "style"):
            self._inside = tag
        if tag in ("td", "th"):
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        if tag == self._inside:
            self._inside = None

    def handle_data(self, data):
        if self._inside != "style":
            self._pieces.append(data)
        if self._inside in ("td", "th"):
            self.rows[-1][-1] += data

    def all(self, wanted):
        return [attributes for tag, attributes in self.tags if tag == wanted]
