"""A stage can read only what its cache key holds."""

import pytest

from fairness_lib.pipeline.stage_settings import (
    BaselineSettings,
    CheckSettings,
    EvaluationSettings,
    IngestSettings,
    SearchSettings,
    StageSettings,
)
from fairness_lib.policy.rule import Rule
from fairness_lib.policy.training import Gate
from support.recorded import policy_with


class LaterGate(Gate):
    """As a later release might have it."""

    new_limit: float = 0.1


def with_new_key(value):
    return policy_with().model_copy(update={"gate": LaterGate(new_limit=value)})


@pytest.mark.parametrize("stage", StageSettings.__subclasses__())
def test_a_new_key_of_the_gate_is_in_the_cache_key_of_every_stage_that_can_read_it(stage):
    one, other = stage.of(with_new_key(0.1)), stage.of(with_new_key(0.2))
    if stage in (IngestSettings, BaselineSettings):
        assert one.key == other.key
        with pytest.raises(AttributeError):
            _ = one.policy.gate.new_limit
    else:
        assert (one.policy.gate.new_limit, other.policy.gate.new_limit) == (0.1, 0.2)
        assert one.key != other.key


@pytest.mark.parametrize("stage", [CheckSettings, SearchSettings, EvaluationSettings])
def test_the_terms_of_approval_are_neither_read_nor_keyed(stage):
    policy = policy_with(approval="auto", waive="any", expires_after="1 day")
    assert stage.of(policy).key == stage.of(policy_with()).key
    with pytest.raises(AttributeError):
        _ = stage.of(policy).policy.gate.approval
    assert policy.gate.approval == "auto"


def test_only_a_rule_that_names_another_column_reads_the_files_again():
    def key(**more):
        policy = policy_with()
        rules = (*policy.rule, Rule("equal_opportunity", by=["sex"], max_gap=0.2, **more))
        return IngestSettings.of(policy.model_copy(update={"rule": rules})).key

    assert key() == IngestSettings.of(policy_with()).key
    assert len({key(), key(within=["job"]), key(given=["job"])}) == 3
