"""The part of a policy that each stage may read.

A settings record is both a stage's argument and its cache key. Keys that a stage does not declare are removed
from the policy that it gets, so reading one raises an error and can never make a cached result stale.
"""

import json
from dataclasses import dataclass
from typing import ClassVar, Self, TypeVar

from pydantic import BaseModel

from fairness_lib.policy.schema import Policy

Table = TypeVar("Table", bound=BaseModel)


@dataclass(frozen=True)
class AllBut:
    """Every key of a table, those added later included, except these."""

    keys: frozenset[str] = frozenset()

    def __contains__(self, key: str) -> bool:
        return key not in self.keys


WHOLE = AllBut()
# They say who may approve and until when, and change no result.
_APPROVAL_KEYS = frozenset(
    {"approval", "waive", "expires_after", "approvers", "min_approvers", "min_identity"}
)
Reads = dict[str, AllBut | set[str]]
_JUDGING: Reads = {"rule": WHOLE, "sensitive": WHOLE, "gate": AllBut(_APPROVAL_KEYS)}


@dataclass(frozen=True)
class StageSettings:
    # For each table of the policy, the keys that the stage reads.
    reads: ClassVar[Reads]
    policy: Policy

    @classmethod
    def of(cls, policy: Policy) -> Self:
        narrowed = _only(policy, set(cls.reads))
        for name, keys in cls.reads.items():
            table = getattr(policy, name)
            if keys is not WHOLE:
                many = isinstance(table, tuple)
                vars(narrowed)[name] = tuple(_only(t, keys) for t in table) if many else _only(table, keys)
        return cls(narrowed)

    @property
    def key(self) -> str:
        """All that the stage can read, as text."""
        return json.dumps(self.policy, default=lambda at: vars(at) if isinstance(at, BaseModel) else str(at))


class IngestSettings(StageSettings):
    reads: ClassVar = {
        "data": AllBut(frozenset({"source"})),
        "sensitive": WHOLE,
        "decisions": WHOLE,
        "rule": WHOLE,
        "gate": AllBut(_APPROVAL_KEYS),
        "model": {"estimator", "fitted", "high_score"},
        "mitigation": {"budget"},
    }

    @classmethod
    def of(cls, policy: Policy) -> Self:
        """Reduce the policy to what changes the reading, so that other edits read nothing again.

        That is only whether there is an estimator or a search; and, unless the test share is to be planned,
        the columns that the rules name and the kind of evidence.
        """
        model, budget = policy.model, min(policy.mitigation.budget, 1)
        reduced: dict[str, object] = {
            "model": model.model_copy(update={"estimator": model.estimator and "any"}),
            "mitigation": policy.mitigation.model_copy(update={"budget": budget}),
        }
        if policy.data.test_share != "auto":
            stratified = (rule for rule in policy.rule if rule.within or rule.given)
            reduced["rule"] = tuple(_only(rule, {"within", "given"}) for rule in stratified)
            reduced["gate"] = _only(policy.gate, {"evidence"})
        return super().of(policy.model_copy(update=reduced))


class CheckSettings(StageSettings):
    reads: ClassVar = {**_JUDGING, "data": {"better", "legitimate"}, "checks": WHOLE}


class BaselineSettings(StageSettings):
    reads: ClassVar = {
        "data": {"better"},
        "model": {"kind", "estimator", "params", "input", "seed", "monotone"},
    }


class SearchSettings(StageSettings):
    reads: ClassVar = {
        **_JUDGING,
        "data": {"better", "legitimate", "labels_missing_at_random"},
        "model": WHOLE,
        "mitigation": WHOLE,
    }


class EvaluationSettings(StageSettings):
    reads: ClassVar = {**_JUDGING, "data": {"better"}, "model": WHOLE, "decisions": WHOLE, "reasons": WHOLE}


def _only(table: Table, keys: AllBut | set[str]) -> Table:
    copy = table.model_copy()
    for key in [key for key in vars(copy) if key not in keys]:
        del vars(copy)[key]
    return copy
