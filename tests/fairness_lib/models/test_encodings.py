import numpy as np

from fairness_lib.models.encodings import FURTHEST, Design


def test_each_column_of_a_design_reads_its_feature_in_its_own_way():
    columns = [
        (1, Design.MISSING, 0, 1),
        (0, Design.VALUE, 10, 2),
        (1, Design.EQUALS, 3, 1),
        (0, Design.RAMP, 11, 4),
        (0, Design.MISSING, 0, 1),
        (1, Design.EQUALS, 0, 1),
    ]
    source, role, low, span = np.array(columns).T
    design = Design(source, role, low.astype(float), span.astype(float))
    rows = np.array([[12, 3], [np.nan, 0], [1e9, np.nan], [4, 7]], np.float32)
    assert design.apply(rows).tolist() == [
        [0, 1, 1, 0.25, 0, 0],
        [0, 0, 0, 0, 1, 1],
        [1, FURTHEST, 0, 1, 0, 0],
        [0, -3, 0, 0, 0, 0],
    ]
