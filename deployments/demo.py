"""The files that `fairgate demo` runs on."""

from pathlib import Path

ROWS = 20_000
POLICY = """\
# Simulated loans, in which women earn less and are recorded as repaying less than men in the same position.
# Change a line, and try it with `fairgate run`.
name = "demo"

[data]
source = "loans.csv"
label = "repaid"
favourable = ["yes"]
row_id = "applicant"

[sensitive]
sex = {}

[[rule]]
metric = "demographic_parity"  # women and men are approved about equally often
by = ["sex"]
max_gap = 0.10

[gate]
approval = "auto"  # the default, "manual", waits for a reviewer
"""
# The same model, retrained on more loans, under a policy that now asks for a person.
NEXT_POLICY = POLICY.replace('"loans.csv"', '["loans.csv", "new-loans.csv"]').partition("approval =")[0]
NEXT_POLICY += 'approval = "manual"\n'
# Whoever tries the demo must be free to approve its request.
NEXT_AUTHOR = "fairgate demo"


def write_demo(folder: Path) -> tuple[Path, Path]:
    """Return the paths of the first policy and the next. Files that are already there stay as they are."""
    from fairness_lib.data.simulation import loans
    from fairness_lib.data.tables.writing import write_bytes, write_table

    if not (data := folder / "loans.csv").exists():
        write_table(data, [loans(rows=ROWS, seed=0, historical=1.0)])
    if not (data := folder / "new-loans.csv").exists():
        new = loans(rows=ROWS // 4, seed=1, historical=1.0)
        write_table(data, [new.assign(applicant="new-" + new["applicant"].astype(str))])
    first, second = folder / "demo.toml", folder / "demo-next.toml"
    for policy, text in ((first, POLICY), (second, NEXT_POLICY)):
        if not policy.exists():
            write_bytes(policy, text.encode())
    return first, second
