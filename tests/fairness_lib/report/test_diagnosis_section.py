from fairness_lib import diagnose
from fairness_lib.data.simulation import loans
from fairness_lib.report.sections.diagnosis import _figures_table


def test_the_table_for_specialists_shows_every_figure_of_an_attribute():
    data = loans(rows=600)
    features = data[["income", "savings", "occupation"]]
    (entry,) = diagnose(features, data.repaid == "yes", data[["sex"]], legitimate=["savings"])["attributes"]
    keys = [key for key, value in entry.items() if isinstance(value, float)]
    marked = {key: 0.101 + at / 1000 for at, key in enumerate(keys)}
    shown = {row.figures["sex"] for row in _figures_table([entry | marked]).rows}
    assert len(marked) == 12
    assert {f"{value:.3f}" for value in marked.values()} <= shown
