"""Finds the features of a model fitted elsewhere among the data's columns, and types them as it needs."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from fairness_lib.data.features import Feature, ModelInput, Schema, to_categories
from fairness_lib.data.tables.dates import looks_like_dates
from fairness_lib.data.tables.reading import Table
from fairness_lib.data.tables.values import is_numeric, looks_numeric, to_numbers
from fairness_lib.errors import InputError, listing, suggestion
from fairness_lib.policy.schema import Policy
from fairness_lib.text import count, match_key


def as_in_the_data(inputs: Sequence[ModelInput], header: Iterable[str]) -> list[ModelInput]:
    """Return the inputs under the names of their columns. LightGBM has put underscores for any spaces."""
    names = [" ".join(name.split()) for name in header]
    known = {match_key(name).replace(" ", "_"): name for name in names} | {match_key(n): n for n in names}
    if absent := [each.name for each in inputs if match_key(each.name) not in known]:
        raise InputError(
            f"the fitted model reads {listing(absent)}, which the data lacks. {suggestion(absent[0], names)} "
            "The data must hold the model's features as it is given them, derived ones included."
        )
    found = [replace(each, name=known[match_key(each.name)]) for each in inputs]
    if len({each.name for each in found}) < len(found):
        raise InputError("two of the fitted model's features differ only in letter case or spacing.")
    return found


def reading_these(policy: Policy, inputs: Sequence[ModelInput]) -> Policy:
    """Return the policy with the model's inputs as its features. Raise if it bars any of them."""
    data, read = policy.data, {match_key(each.name): each.name for each in inputs}
    barred = dict.fromkeys(data.drop, "data.drop leaves it out. A fitted model cannot do without it")
    barred[data.label or ""] = "it is the label"
    for name, attribute in policy.sensitive.items():
        remedy = f'set sensitive.{name}.feature = true and mitigation.attribute_use = "decision"'
        if attribute.measured and not attribute.feature:
            barred[policy.column_of(name)] = f"it is sensitive. If that is allowed, {remedy}"
        elif attribute.feature and match_key(policy.column_of(name)) not in read:
            raise InputError(f"sensitive.{name}.feature is set, and the fitted model does not read it.")
        barred |= dict.fromkeys(attribute.probabilities.values(), f"it estimates the sensitive {name!r}")
        barred |= dict.fromkeys(filter(None, [attribute.random_sample]), f"it holds the sensitive {name!r}")
    for name, why in barred.items():
        if match_key(name) in read:
            raise InputError(f"the fitted model reads {read[match_key(name)]!r}, and {why}.")
    listed = {match_key(name): name for name in data.features or ()}
    allowed = {match_key(policy.column_of(name)) for name, each in policy.sensitive.items() if each.feature}
    if listed and (odd := [(listed | read)[key] for key in sorted((listed.keys() ^ read.keys()) - allowed)]):
        raise InputError(
            f"data.features and the fitted model disagree on {listing(odd)}. The model names its own "
            "features, so remove that list."
        )
    codes = (*data.categorical, *(each.name for each in inputs if each.kind == "category"))
    own = {"features": tuple(read.values()), "categorical": codes}
    return policy.model_copy(update={"data": data.model_copy(update=own)})


def type_inputs(table: Table, inputs: Sequence[ModelInput], categorical: Sequence[str]) -> pd.DataFrame:
    """Return the inputs' columns in the model's order, as 64-bit numbers or as categories."""
    codes, columns = set(map(match_key, categorical)), {}
    for each in inputs:
        column = table[each.name]
        coded = each.kind == "category" or (each.kind is None and match_key(each.name) in codes)
        if not coded and not is_numeric(column) and looks_like_dates(column):
            raise InputError(f"column {each.name!r} holds dates. Give it as the number that the model reads.")
        if not coded and (each.kind == "number" or looks_numeric(column)):
            remedy = ". The fitted model reads a number there, so give any codes that it was trained on"
            columns[each.name] = to_numbers(column, remedy, widen=False).astype(np.float64)
        else:
            columns[each.name] = to_categories(column, table.notes)
    return pd.DataFrame(columns, index=pd.RangeIndex(len(table)), copy=False)


def fitted_schema(
    learnt: Schema, inputs: Sequence[ModelInput], features: pd.DataFrame, notes: list[str]
) -> Schema:
    """Return the schema with exact numbers, and with every category that the model may know.

    Those are the ones that its file lists, or else all in the data, however rare.
    """

    def own(feature: Feature, listed: tuple[str, ...]) -> Feature:
        if feature.kind != "category":
            return replace(feature, exact=True)
        column = features[feature.name]
        feature = replace(feature, categories=listed or tuple(column.cat.categories))
        codes = feature.encode(column)
        if (strange := codes == len(feature.categories)).any():
            if not (codes < len(feature.categories)).any():
                raise InputError(
                    f"column {feature.name!r} holds {listing(column.cat.categories)}, and the fitted model "
                    f"knows only {listing(feature.categories)}. Code it as the model was trained."
                )
            notes.append(
                f"In {feature.name!r}, {count(int(strange.sum()), 'row')} of {len(column):,} hold a value "
                f"that the fitted model does not list. It lists {listing(feature.categories)}."
            )
        return feature

    return Schema(tuple(map(own, learnt.features, (each.categories for each in inputs))))
