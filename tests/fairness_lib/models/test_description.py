import pkgutil
from dataclasses import replace

import numpy as np
import pytest

from fairness_lib.data.features import Feature, Schema
from fairness_lib.models.decider import Cutoffs, Decider, Grouping
from fairness_lib.models.description import parts_of
from fairness_lib.models.scorer import Blend, ByGroup, Masked, Scorer
from fairness_lib.models.serialization import KINDS
from fairness_lib.models.training.boosting import Boosting
from fairness_lib.models.training.linear import Linear
from fairness_lib.models.training.sample import Sample
from fairness_lib.policy.metrics import DecisionKind
from fairness_lib.report.wording.table import WORDING, say

SCHEMA = Schema(tuple(Feature(name, "number") for name in ("flat", "debt", "income")))


@pytest.fixture(scope="module")
def sample():
    matrix = np.random.default_rng(0).random((500, 3), np.float32) * np.float32([0, 1, 1])
    labels = (matrix[:, 1] > matrix[:, 2]).astype(float)
    return Sample(matrix, labels, np.ones(500), np.full(500, -1), SCHEMA, DecisionKind.YES_OR_NO)


def described(scorer, **cutoffs):
    model = Decider(SCHEMA, scorer, Cutoffs(0.5, **cutoffs), Grouping({}, [("f",), ("m",)]), np.zeros((1, 3)))
    return [(each["number"], say(each["summary"]), each["features"]) for each in parts_of(model)]


def test_a_blend_gives_each_weight_and_what_each_part_reads(sample):
    trees, line = Boosting(depth=2, trees=7).fit(sample), Linear().fit(sample)
    assert described(Blend([Masked(line, [2]), trees], [-0.44, 1.44])) == [
        ("1", "A weighted sum: -0.44 × part 1.1 + 1.44 × part 1.2.", []),
        ("1.1", "Part 1.1.1, from which some features are hidden.", []),
        ("1.1.1", "A linear model.", ["flat", "debt"]),
        ("1.2", "Gradient boosting: 7 trees, each with at most 4 leaves.", ["debt", "income"]),
    ]


def test_a_groups_own_model_and_those_that_infer_the_group_are_parts(sample):
    line = Linear().fit(sample)
    network = replace(line, weights=[np.ones((3, 8)), np.ones((8, 1))], biases=[np.ones(8), np.ones(1)])
    assert [each[:2] for each in described(ByGroup([1], [network], line, 0.5), guessers=[line])] == [
        ("1", "Part 1.2, moved 50% of the way toward the model of the person's group: part 1.1 for m."),
        ("1.1", "A neural network, with hidden layers of 8 units."),
        ("1.2", "A linear model."),
        ("2", "A linear model."),
    ]


def test_every_scorer_that_can_be_stored_has_its_wording():
    stored = {kind: pkgutil.resolve_name(f"fairness_lib.models.{place}") for kind, place in KINDS.items()}
    assert {f"part_{kind}" for kind, each in stored.items() if issubclass(each, Scorer)} <= set(WORDING)
