"""Kills commands at seeded points, or fills their disk, and checks what they leave behind.

    python -m benchmarks.crashes [--points 54] [--small-disk FOLDER]

A point is one of a command's steps on the store (opening or renaming a file, an SQL statement, a
commit), plus up to 2 ms so that kills also land inside a step. --small-disk names an empty folder on a
file system of at most 256 MB, which is filled again and again.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd
import sqlalchemy

from fairgate.deployments import cli
from fairness_lib import InputError, load_model
from fairness_lib.data.simulation import loans
from fairness_lib.governance.approvals import Act, record_window, suspend
from fairness_lib.governance.state import changing, model_of
from fairness_lib.governance.verify import verify_store
from fairness_lib.storage.entries import Entry, head_of
from fairness_lib.storage.store import Store

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.prefect_server import PrefectServer
from support.recorded import publish_run

NAME = "loans"
DECISION = ("--by", "reviewer", "--reason", "Read the report.")
POLICY = """
name = "loans"
data = {{ source = "{seed}.csv", label = "repaid", favourable = ["yes"], row_id = "applicant" }}
sensitive = {{ sex = {{}} }}
rule = [{{ metric = "demographic_parity", by = ["sex"], max_gap = 0.2 }}]
model = {{ kind = "logistic" }}
gate = {{ approval = "{approval}" }}
"""
PROCESSES = multiprocessing.get_context("forkserver")
PRELOADED = ["benchmarks.crashes"]
PROCESSES.set_forkserver_preload(PRELOADED)


@dataclass(frozen=True)
class Fault:
    kill_at: int | None = None
    delay: float = 0
    file_limit: int | None = None


def command(arguments: tuple[str, ...], store: Path) -> None:
    sys.argv = ["fairgate", *arguments, "--store", str(store)]
    try:
        cli.main()
    except SystemExit as stop:
        if stop.code:
            raise


def publish(run: str, store: Path) -> None:
    try:
        publish_run(Store.open(store), run)
    except InputError:
        sys.exit(2)


def _child(action: Callable[[Path], None], store: Path, fault: Fault, settings: dict[str, str], pipe) -> None:
    os.environ.update(settings)
    steps = written = 0

    def step(*told: object) -> None:
        nonlocal steps, written
        steps += 1
        if any(isinstance(each, str) and each.startswith("INSERT") for each in told):
            written = steps
        if steps == fault.kill_at:
            die = partial(os.kill, os.getpid(), signal.SIGKILL)
            threading.Timer(fault.delay, die).start() if fault.delay else die()

    def on_file(event: str, arguments: tuple[object, ...]) -> None:
        if event in ("open", "os.rename", "os.mkdir") and str(arguments[0]).startswith(str(store)):
            step()

    sys.addaudithook(on_file)
    for target, event in ((sqlalchemy.Engine, "before_cursor_execute"), (sqlalchemy.Engine, "commit")):
        sqlalchemy.event.listen(target, event, step)
    if fault.file_limit is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (fault.file_limit,) * 2)
    with (
        open(os.devnull, "w") as nowhere,
        contextlib.redirect_stdout(nowhere),
        contextlib.redirect_stderr(nowhere),
    ):
        action(store)
    pipe.send([steps + 1, written])
    step()
    if fault.kill_at is not None:  # A delayed kill may not have landed yet.
        os.kill(os.getpid(), signal.SIGKILL)


def attempt(action: Callable[[Path], None], store: Path, fault: Fault) -> tuple[int | None, list[int]]:
    """The exit status. If the command reported success, also its last step and its last on the ledger."""
    ours, theirs = PROCESSES.Pipe(duplex=False)
    process = PROCESSES.Process(target=_child, args=(action, store, fault, dict(os.environ), theirs))
    process.start()
    process.join()
    return process.exitcode, ours.recv() if ours.poll() else []


def serving(store: Path, rows: pd.DataFrame) -> tuple[int, list[float]] | None:
    if model_of(Store.open(store), NAME).live is None:
        return None
    model = load_model(NAME, store)
    return model.version, model.predict(rows)["score"].tolist()


class Case:
    """An action, a store to start from, and what an undisturbed attempt makes of it."""

    def __init__(self, action: Callable[[Path], None], template: Path, scratch: Path) -> None:
        self.action, self.template, self.rows = action, template, loans(rows=200, seed=99)
        links = Store.open(template).links()
        self.head = head_of(links) if links else None
        status, steps = attempt(action, store := self.copy(scratch), Fault())
        if status or not steps:
            raise RuntimeError(f"{action} ended with {status} though nothing disturbed it")
        self.steps, self.written = steps
        self.kinds, self.rows_kept = _kinds(store), _holds_rows(store)
        self.old, self.new = serving(template, self.rows), serving(store, self.rows)
        self.growth = _size(store) - _size(template)

    def copy(self, scratch: Path) -> Path:
        shutil.rmtree(store := scratch / "trial", ignore_errors=True)
        return shutil.copytree(self.template, store)

    def trial(self, scratch: Path, fault: Fault, free: int | None = None) -> dict[str, object]:
        store = self.copy(scratch)
        with _filled(scratch, free):
            status, acknowledged = attempt(self.action, store, fault)
        left, recorded = serving(store, self.rows), _kinds(store) == self.kinds
        checks = {
            "it ended as expected": status in ((-signal.SIGKILL,) if fault.kill_at else (0, 2)),
            "verify passes, with every earlier entry": self._verifies(store),
            "the live model is the one that the ledger names": left == (self.new if recorded else self.old),
            "what was acknowledged is there": not acknowledged or recorded,
            "a rerun finishes": attempt(self.action, store, Fault())[0] == 0,
            "the rerun leaves one history": _kinds(store) == self.kinds and self._verifies(store),
            "the rerun leaves the new model live": serving(store, self.rows) == self.new,
            "the rerun leaves rows only if it should": _holds_rows(store) == self.rows_kept,
        }
        problems = [name for name, holds in checks.items() if not holds]
        return {"status": status, "ledger": "new" if recorded else "old", "problems": problems}

    def _verifies(self, path: Path) -> bool:
        store = Store.open(path)
        return verify_store(store, self.head)["ok"] if store.exists else self.head is None


def _kinds(store: Path) -> list[str]:
    return [entry.kind for entry in model_of(Store.open(store), NAME).entries]


def _holds_rows(store: Path) -> bool:
    return any(path.suffix in (".npy", ".parquet") for path in store.rglob("*"))


def _size(folder: Path) -> int:
    return sum(path.stat().st_blocks * 512 for path in folder.rglob("*"))


@contextlib.contextmanager
def _filled(folder: Path, free: int | None):
    ballast = folder / "ballast"
    if free is not None:
        ballast.write_bytes(bytes(max(0, shutil.disk_usage(folder).free - free)))
    yield
    ballast.unlink(missing_ok=True)


def decision_cases(template: Path, scratch: Path) -> dict[str, Case]:
    """From a store with two versions and a waiting run."""
    run = model_of(Store.open(template), NAME).waiting
    # `approve` never leaves an approval unpublished, so one is written here for `publish` to find.
    approved = shutil.copytree(template, scratch / "approved")
    with changing(Store.open(approved), NAME) as change:
        change.add(Entry("approve", NAME, "reviewer", "Fine.", run.id, details={"hashes": run.hashes}))
    suspended = shutil.copytree(template, scratch / "suspended")
    suspend(Store.open(suspended), NAME, Act("officer", "Harmful."))
    alarmed = Store.open(shutil.copytree(template, scratch / "alarmed"))
    files = {"document": alarmed.put_json({"alarms": []}), "report": alarmed.put(b"Alarm.", ".html")}
    summary = {"rows": 100, "verdict": "fail", "alarm": True, "alarms": ["one"], "data": "window"}
    record_window(alarmed, NAME, 2, summary, files)
    return {
        "acknowledge": Case(partial(command, ("acknowledge", NAME, *DECISION)), scratch / "alarmed", scratch),
        "suspend": Case(partial(command, ("suspend", NAME, *DECISION)), template, scratch),
        "resume": Case(partial(command, ("resume", NAME, *DECISION)), suspended, scratch),
        "erase": Case(partial(command, ("erase", NAME, *DECISION)), template, scratch),
        "approve": Case(partial(command, ("approve", run.id, *DECISION)), template, scratch),
        "publish": Case(partial(publish, run.id), approved, scratch),
        "rollback": Case(partial(command, ("rollback", NAME, "--to", "1", *DECISION)), template, scratch),
    }


def _all_cases(scratch: Path) -> dict[str, Case]:
    def run(seed: int, approval: str) -> Callable[[Path], None]:
        loans(rows=8000, seed=seed, proxy=0).to_csv(scratch / f"{seed}.csv", index=False)
        (policy := scratch / f"{seed}.toml").write_text(POLICY.format(seed=seed, approval=approval))
        return partial(command, ("run", str(policy), "--by", "author"))

    (empty := scratch / "empty").mkdir()
    cases = {"first run": Case(run(1, "auto"), empty, scratch)}
    template = shutil.move(scratch / "trial", scratch / "one version")
    cases["run that publishes"] = Case(run(2, "auto"), template, scratch)
    template = shutil.move(scratch / "trial", scratch / "two versions")
    attempt(run(3, "manual"), template, Fault())
    return cases | decision_cases(template, scratch)


def _measure(scratch: Path, points: int, small_disk: Path | None) -> list[dict[str, object]]:
    results, chance, cases = [], random.Random(0), _all_cases(scratch)

    def note(name: str, fault: str, result: dict[str, object]) -> None:
        results.append({"command": name, "fault": fault, **result})
        print(json.dumps(results[-1]), file=sys.stderr, flush=True)

    for name, case in cases.items():
        share = points // len(cases)
        # Half of the points fall in the eight steps around the write to the ledger.
        near = range(case.written - 4, min(case.written + 3, case.steps) + 1)
        others = [at for at in range(1, case.steps + 1) if at not in near]
        for at in chance.sample(near, min(share // 2, len(near))) + chance.sample(others, share - share // 2):
            note(name, "kill -9", case.trial(scratch, Fault(at, chance.uniform(0, 0.002))))
        for part in (0, 0.5, 0.95) if small_disk else ():
            note(name, "full disk", case.trial(small_disk, Fault(), int(part * max(case.growth, 8192))))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--points", type=int, default=54, choices=range(9, 100, 9), metavar="N")
    parser.add_argument("--small-disk", type=Path)
    options = parser.parse_args()
    small = options.small_disk and options.small_disk.resolve()
    if small and (shutil.disk_usage(small).total > 2**28 or any(small.iterdir())):
        parser.error("--small-disk must be an empty folder on a file system of at most 256 MB")
    PROCESSES.set_forkserver_preload(
        [
            *PRELOADED,
            "fairgate.flows.retraining",
            "great_expectations",
            "fairness_lib.pipeline.stages",
            "fairness_lib.report.html",
        ]
    )
    with tempfile.TemporaryDirectory() as scratch:
        server = PrefectServer(Path(scratch) / "prefect").start()
        os.environ.update(server.environment)
        try:
            results = _measure(Path(scratch), options.points, small)
        finally:
            server.kill()
    counts = Counter(
        (r["fault"], r["command"], r["status"], r["ledger"], bool(r["problems"])) for r in results
    )
    for (fault, name, status, left, failed), number in sorted(counts.items()):
        print(f"{fault:<10} {name:<19} exit {status:>2}  {left} ledger  {number:>2}{' FAILED' * failed}")
    sys.exit(any(result["problems"] for result in results))


if __name__ == "__main__":
    main()
