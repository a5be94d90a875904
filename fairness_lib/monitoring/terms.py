"""The policy by which a published model is judged: the one that it was approved under."""

from collections.abc import Sequence

from fairness_lib.data.columns import id_columns
from fairness_lib.models.serving.published_model import PublishedModel
from fairness_lib.policy.inputs import FileFormat
from fairness_lib.policy.schema import Policy
from fairness_lib.policy.training import Standard
from fairness_lib.text import match_key

_READ_BY_AN_AUDIT = ("label", "favourable", "better", "exclude", "missing", "id", "cluster", "weight")
# The keys of a policy that can change a window's verdict. A table stands for all of its keys.
_JUDGING = (
    "rule",
    "sensitive",
    *(f"data.{key}" for key in _READ_BY_AN_AUDIT),
    *(f"gate.{key}" for key in Standard.model_fields),
)


def bears_on_a_window(key: str) -> bool:
    return any(key == known or key.startswith(f"{known}.") for known in _JUDGING)


def approved_terms(model: PublishedModel, present: Policy, label_values: Sequence[str]) -> Policy:
    """Return the model's own policy, with the present one's spelling of files and its [monitor] table.

    A new word for a missing value is spelling too, unless it meant something when the model was approved.
    """
    approved = Policy.model_validate(model.policy)
    then, now = approved.data, present.data
    meaningful = _meaningful(model, approved, label_values)
    added = [value for value in now.missing if value not in then.missing]
    spelling = {key: getattr(now, key) for key in FileFormat.model_fields} | {
        "missing": (*then.missing, *(value for value in added if match_key(value) not in meaningful)),
        # It only matches labels to rows, and may be named once the labels come.
        "row_id": then.row_id or (None if now.row_id in id_columns(then) else now.row_id),
    }
    return approved.model_copy(update={"data": then.model_copy(update=spelling), "monitor": present.monitor})


def _meaningful(model: PublishedModel, approved: Policy, label_values: Sequence[str]) -> set[str]:
    lists = [
        label_values,
        approved.data.favourable,
        *approved.data.exclude.values(),
        *(members for attribute in approved.sensitive.values() for members in attribute.groups.values()),
        *(entry["group"] for entry in model.audit["groups"]),
        *(feature.categories for feature in model.decider.schema.features),
    ]
    return {match_key(value) for values in lists for value in values}
