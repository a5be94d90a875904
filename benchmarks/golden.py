"""Write what the commands print and store on fixed seeds, to show that a change alters no result.

    python benchmarks/golden.py before      # at the old commit
    python benchmarks/golden.py after       # at the new one
    python benchmarks/golden.py --compare before after    # figures, verdicts and decisions
    diff -r before after                                  # and the sentences

Times, run ids, paths and the ledger's head are masked. Key order, every figure, the audit and bundle hashes
and the reports' text are kept. Compare on one machine, with the same libraries.
"""

import contextlib
import io
import json
import os
import re
import sys
import tempfile
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

from fairgate.deployments.cli import main as fairgate_main
from fairgate.deployments.servers import any_server
from fairness_lib.data.simulation import linear, loans

LOANS = 'label = "repaid", favourable = ["yes"], row_id = "applicant"'
PARITY = '{ metric = "demographic_parity", by = ["sex"], max_gap = 0.1 }'
LOGISTIC = 'model = { kind = "logistic" }\n'
CUT_OFFS = 'mitigation = { attribute_use = "decision", methods = ["threshold"] }\n'
AUTO = 'gate = { approval = "auto" }\n'
INCUMBENT = 'decisions = { column = "credit_score", favourable_from = 660 }\n'
SEVERAL_RULES = """
{ metric = "equalized_odds", by = ["sex"], max_gap = 0.15, min_rate = 0.5 },
{ metric = "demographic_parity", by = ["sex"], min_ratio = 0.6, within = ["housing"] },
{ metric = "equal_opportunity", by = ["sex"], max_gap = 0.2, given = ["housing"] },
{ metric = "calibration", by = ["sex"], max_gap = 0.2 },
"""
NUMERIC = {
    "data": 'label = "y", better = "higher"',
    "rules": '{ metric = "mean_prediction", by = ["sex"], max_gap = 0.3 }',
}
# Keys that hold only sentences, which may come and go; and a value that is a sentence or has a hash in it.
SENTENCES = ("advice", "held_back", "notes")
WORDS_OR_HASH = re.compile(r" \S+ \S+ |[0-9a-f]{16}")


def numbers(seed: int):
    return linear(rows=3000, seed=seed, mu_scale=0.6).rename(columns={"a": "sex"})


def fairgate(*arguments: str) -> str:
    sys.argv, printed = ["fairgate", *arguments], io.StringIO()
    with contextlib.redirect_stdout(printed):
        try:
            fairgate_main()
        except SystemExit as stop:
            if stop.code not in (None, 0, 3):
                raise
    return printed.getvalue()


class Case:
    """One project in the current folder, whose outputs are numbered in order."""

    def __init__(self, output: Path) -> None:
        self.output, self.runs, self.kept = output, [], 0
        output.mkdir(parents=True)

    def write(self, rows, more: str = "", data: str = LOANS, rules: str = PARITY) -> None:
        rows.to_csv("rows.csv", index=False)
        Path("policy.toml").write_text(
            f'name = "golden"\ndata = {{ source = "rows.csv", {data} }}\n'
            f"sensitive = {{ sex = {{}} }}\nrule = [{rules}]\n{more}"
        )

    def keep(self, name: str, text: str) -> None:
        for pattern, mask in (
            (re.escape(os.getcwd()), "."),
            (r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.+]*", "TIME"),
            (r"\d+ \w{3} \d{4}, \d\d:\d\d", "TIME"),
            (r'"seconds": [\d.]+', '"seconds": 0'),
            (r"\b\d+\.\d s\b", "0 s"),
            (r"[0-9a-f]{8,64}\.html", "REPORT.html"),
            # A monitoring report charts its trend against the clock.
            (r"base64,[^\"]*" if name == "monitor.html" else "^$", ""),
            *((run, f"RUN{number}") for number, run in enumerate(self.runs)),
        ):
            text = re.sub(pattern, mask, text)
        self.kept += 1
        (self.output / f"{self.kept:02}-{name}").write_text(text)

    def command(self, *arguments: str) -> dict:
        document = json.loads(text := fairgate(*arguments, "--json"))
        if arguments[0] == "run" and document["run"] not in self.runs:
            self.runs.append(document["run"])
        self.keep(f"{arguments[0]}.json", text)
        if document.get("report"):
            self.keep(f"{arguments[0]}.html", Path(document["report"]).read_text())
        return document

    def run(self, *arguments, **keys) -> str:
        self.write(*arguments, **keys)
        run = self.command("run", "policy.toml", "--by", "author")["run"]
        fairgate("report", run, "--output", "card.md")
        self.keep("card.md", Path("card.md").read_text())
        return run

    def approve(self, run: str) -> None:
        self.command("approve", run, "--by", "reviewer", "--reason", "Read the report.", "--waive")

    def monitor(self, rows) -> None:
        rows.to_csv("window.csv", index=False)
        self.command("monitor", "policy.toml", "window.csv")
        self.keep("monitor.txt", fairgate("monitor", "policy.toml", "window.csv"))
        self.command("predict", "golden", "window.csv", "--output", "decided.csv", "--reasons")
        self.keep("decided.csv", Path("decided.csv").read_text())


def yes_or_no(case: Case) -> None:
    case.approve(case.run(loans(rows=6000, historical=1)))
    case.keep("run.txt", fairgate("run", "policy.toml", "--by", "author"))
    case.command("check", "policy.toml")
    case.command("diagnose", "policy.toml")
    case.keep("diagnose.txt", fairgate("diagnose", "policy.toml"))
    later = loans(rows=1500, seed=5, historical=1)
    case.monitor(later)
    case.monitor(later.assign(credit_score=later["credit_score"] - 60 * (later["sex"] == "female")))
    case.run(loans(rows=9000, seed=2, historical=1), LOGISTIC + CUT_OFFS + AUTO + INCUMBENT)
    case.command("status")
    case.command("history", "golden")


def automatic(case: Case) -> None:
    for rows in (8000, 9000):
        case.run(loans(rows=9000, proxy=0)[:rows], LOGISTIC + AUTO)
    case.command("rollback", "golden", "--by", "reviewer", "--reason", "Back.")
    case.command("history", "golden")


def several_rules(case: Case) -> None:
    methods = 'mitigation = { methods = ["threshold", "reweight", "drop_proxies"] }'
    case.run(loans(rows=4000, historical=1), LOGISTIC + methods, rules=SEVERAL_RULES)


def regression(case: Case) -> None:
    methods = 'mitigation = { attribute_use = "decision", methods = ["quantile", "residualise", "penalty"] }'
    case.approve(case.run(numbers(0), methods, **NUMERIC))
    case.command("diagnose", "policy.toml")
    case.monitor(numbers(1)[:1000])


def cross_fit(case: Case) -> None:
    case.run(loans(rows=1500, historical=1), LOGISTIC + CUT_OFFS + 'gate = { evidence = "cross_fit" }')


def stopped(case: Case) -> None:
    case.run(loans(rows=2000).assign(sex="female"))


def audit(case: Case) -> None:
    rows = loans(rows=4000, historical=1).dropna()
    rows = rows.assign(chance=(rows["credit_score"] - 300) / 550)
    decisions = 'decisions = { column = "chance", favourable_from = 0.68 }'
    for rules in (PARITY, SEVERAL_RULES):
        case.write(rows, decisions, rules=rules)
        case.command("audit", "policy.toml", "--ll144", "tables")
        case.keep("audit.txt", fairgate("audit", "policy.toml"))
    rows = numbers(0)
    case.write(rows.assign(guess=rows["xa"]), 'decisions = { column = "guess" }', **NUMERIC)
    case.command("audit", "policy.toml")


def differences(old, new, place: str):
    """Yield each figure, word or decision of `old` that `new` lacks. Sentences and hashes may differ."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old.keys() - {*SENTENCES, "coded"}:
            yield from differences(old[key], new.get(key, "(absent)"), f"{place}.{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for number, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{place}[{number}]")
    elif old != new and not (isinstance(old, str) and isinstance(new, str) and WORDS_OR_HASH.search(old)):
        yield f"{place}: {old!r:.200} became {new!r:.200}"


def compare(before: Path, after: Path) -> int:
    """Print the differences in the JSON and the decisions of the stories in `after`, and count them."""
    found, files = [], [path for path in sorted(before.glob("*/*")) if path.suffix in (".json", ".csv")]
    files = [path for path in files if (after / path.parent.name).exists()]
    for path in files:
        read = json.loads if path.suffix == ".json" else lambda text: text.replace(" ", "_").splitlines()
        name = path.relative_to(before)
        found += differences(read(path.read_text()), read((after / name).read_text()), str(name))
    print(*found, f"{len(found)} differences in {len(files)} files", sep="\n")
    return len(found)


if __name__ == "__main__":
    if sys.argv[1] == "--compare":
        sys.exit(bool(compare(*map(Path, sys.argv[2:]))))
    folder, wanted = Path(sys.argv[1]).absolute(), sys.argv[2:]
    with any_server() as wait_for_server:
        wait_for_server()
        for story in (yes_or_no, automatic, several_rules, regression, cross_fit, stopped, audit):
            if story.__name__ in wanted or not wanted:
                with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
                    story(Case(folder / story.__name__))
