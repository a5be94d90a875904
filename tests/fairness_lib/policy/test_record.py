"""A key cannot be added to a policy and left out of the type of its record."""

from typing import get_args, get_type_hints, is_typeddict

import pytest
from pydantic import BaseModel

from fairness_lib.policy.schema import _OPERATIONAL, Policy
from fairness_lib.policy.section import PolicyRecord

TABLES = [name for name in Policy.model_fields if name not in {"name", *_OPERATIONAL}]


def keys_in(annotation):
    """The keys of the model or TypedDict in an annotation such as `list[RuleRecord]`."""
    if is_typeddict(annotation):
        return set(get_type_hints(annotation))
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return set(annotation.model_fields)
    return {key for inner in get_args(annotation) for key in keys_in(inner)}


def test_the_record_has_every_table_that_can_change_a_result():
    assert keys_in(PolicyRecord) == {"name", *TABLES}


@pytest.mark.parametrize("table", TABLES)
def test_the_record_of_a_table_has_all_its_keys(table):
    keys = keys_in(Policy.model_fields[table].annotation)
    assert keys
    assert keys_in(get_type_hints(PolicyRecord)[table]) == keys
