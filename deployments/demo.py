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
approval = "auto"  # the default, "manual", waits for `fairgate approve`
"""


def write_demo(folder: Path) -> Path:
    """The policy's path. Files that are already there stay as they are."""
    from fairness_lib.data.simulation import loans
    from fairness_lib.tables.writing import write_bytes, write_table

    data, policy = folder / "loans.csv", folder / "demo.toml"
    if not data.exists():
        write_table(data, [loans(rows=ROWS, seed=0, historical=1.0)])
    if not policy.exists():
        write_bytes(policy, POLICY.encode())
    return policy
