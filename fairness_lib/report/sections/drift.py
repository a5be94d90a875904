"""Which of a monitored model's features have moved since training."""

from fairness_lib.records.monitoring import WindowRecord
from fairness_lib.report.blocks import Row, Section, Table
from fairness_lib.report.formatting import decimal, percent

_MOST_STABLE = 10


def drift_lines(window: WindowRecord) -> list[str]:
    """Return a line for each feature that has drifted."""
    return [
        f"{each['feature']} (PSI {each['psi']:.2f}): the share that is {each['values']} "
        f"went from {percent(each['before'])} to {percent(each['now'])}."
        for each in window.get("drift", [])
        if each["drifted"]
    ]


def drift_section(window: WindowRecord) -> Section:
    features, drifted = window.get("drift", []), len(drift_lines(window))
    rows = [
        Row(
            [
                each["feature"],
                each["values"],
                percent(each["before"]),
                percent(each["now"]),
                decimal(each["psi"]),
                decimal(each["noise"]),
                "yes" if each["drifted"] else "no",
            ]
        )
        for each in features[: drifted + _MOST_STABLE]
    ]
    columns = ["Feature", "Values that moved most", "In training", "Now", "PSI", "PSI by chance", "Drifted"]
    lead = (
        f"Features that have drifted: {drifted} of {len(features)}. The population stability index (PSI) "
        "measures how far a feature has moved since training: 0.1 is a shift, and 0.25 a large one. "
        "Drift may explain an alarm, and raises none."
    )
    return Section("Features since training", lead, [Table("", columns, rows, labels=2)] if rows else [])
