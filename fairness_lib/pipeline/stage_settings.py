"""What each stage reads of a policy, and so which edits make it run again.

A stage is given the policy with every key that it does not declare here reset to its default, and that same
policy goes into its cache key. So nothing that a stage can read is missing from its key.
"""

from collections.abc import Collection
from typing import TypeVar

from pydantic import BaseModel

from fairness_lib.policy.inputs import Data
from fairness_lib.policy.schema import Policy
from fairness_lib.policy.training import Gate

SomeTable = TypeVar("SomeTable", bound=BaseModel)

# Every key of a table.
_WHOLE = None
# They say who may approve and until when, and change no result.
_APPROVAL_KEYS = {"approval", "waive", "expires_after", "approvers", "min_approvers", "min_identity"}
_JUDGING = {"rule": _WHOLE, "sensitive": _WHOLE, "gate": Gate.model_fields.keys() - _APPROVAL_KEYS}
_READING = {
    "data": Data.model_fields.keys() - {"source", "query", "keep_for"},
    "decisions": _WHOLE,
    "model": {
        "estimator",
        "fitted",
        "high_score",
        "own_scores",
        "unseen",
        "function",
        "python",
        "files",
        "levels",
        "refuse",
    },
    "mitigation": {"budget"},
}
# What a key with no default is reset to.
_EMPTY = {"name": "", "source": (), "sensitive": {}, "rule": (), "metric": "", "by": ()}


def for_ingest(policy: Policy) -> Policy:
    """Reduce the policy to what changes the reading, so that other edits read nothing again.

    Of the rules and the gate, that is only the columns that they name and the kind of evidence, unless the
    test share is to be planned.
    """
    policy = _without_training_details(policy)
    if policy.data.test_share == "auto":
        return _only(policy, **_READING, **_JUDGING)
    stratified = tuple(_reset(rule, {"within", "given"}) for rule in policy.rule if rule.within or rule.given)
    policy = policy.model_copy(update={"rule": stratified})
    return _only(policy, **_READING, rule=_WHOLE, sensitive=_WHOLE, gate={"evidence"})


def for_checks(policy: Policy) -> Policy:
    return _only(policy, **_JUDGING, data={"label", "better", "legitimate"}, checks=_WHOLE)


def for_baseline(policy: Policy) -> Policy:
    return _only(policy, data={"better"}, model={"kind", "estimator", "params", "input", "seed", "monotone"})


def for_search(policy: Policy) -> Policy:
    data = {"better", "exclude", "legitimate", "labels_missing_at_random"}
    return _only(policy, **_JUDGING, data=data, model=_WHOLE, mitigation=_WHOLE)


def for_evaluation(policy: Policy) -> Policy:
    data = {"better", "exclude"}
    return _only(policy, **_JUDGING, data=data, model=_WHOLE, decisions=_WHOLE, reasons=_WHOLE)


def for_comparison(policy: Policy) -> Policy:
    """Keep what judges a model and also what reads the files, since the live model may need other columns."""
    return _only(_without_training_details(policy), **_READING | _JUDGING | {"model": _WHOLE})


def _without_training_details(policy: Policy) -> Policy:
    """Keep of the estimator and the search only whether there is one."""
    estimator = policy.model.estimator and "sklearn.base.BaseEstimator"
    model = policy.model.model_copy(update={"estimator": estimator})
    mitigation = policy.mitigation.model_copy(update={"budget": min(policy.mitigation.budget, 1)})
    return policy.model_copy(update={"model": model, "mitigation": mitigation})


def _only(policy: Policy, **reads: Collection[str] | None) -> Policy:
    """Return the policy with only these keys of these tables."""
    parts = {name: _reset(getattr(policy, name), keys) for name, keys in reads.items() if keys is not _WHOLE}
    return _reset(policy, reads).model_copy(update=parts)


def _reset(table: SomeTable, kept: Collection[str]) -> SomeTable:
    defaults = {
        key: _EMPTY[key] if field.is_required() else field.get_default(call_default_factory=True)
        for key, field in type(table).model_fields.items()
        if key not in kept
    }
    return table.model_copy(update=defaults)
