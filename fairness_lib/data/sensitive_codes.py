"""Finds the codes for "unknown" that a policy leaves unexplained, and keeps them out of its bands."""

from collections.abc import Mapping

import pandas as pd

from fairness_lib.audit.safeguards import Codes
from fairness_lib.data.tables.grouping import Census, census_of, unknown_codes
from fairness_lib.data.tables.reading import Table
from fairness_lib.policy.schema import Policy
from fairness_lib.text import match_key


def take_census(table: Table, policy: Policy) -> dict[str, Census]:
    """Return a census of each attribute that may hide a code. One with `groups` names all its values."""
    return {
        name: census_of(table[policy.column_of(name)])
        for name, attribute in policy.sensitive.items()
        if attribute.measured and not attribute.groups
    }


def unexplained_codes(censuses: Mapping[str, Census], policy: Policy) -> dict[str, list[str]]:
    """Return each attribute's likely codes that its entry in the policy does not mention."""
    codes = {}
    for name, census in censuses.items():
        attribute = policy.sensitive[name]
        explained = set(map(match_key, (*attribute.missing, *attribute.real, *attribute.population)))
        found = unknown_codes(policy.column_of(name), census)
        if left := [value for value in found if match_key(value) not in explained]:
            codes[name] = left
    return codes


def outside_bands(policy: Policy, codes: Codes) -> Policy:
    """Return the policy with numeric codes read as missing wherever it cuts bands; itself if there are none.

    A code that is a group of its own is in plain view. Inside "62 and over", it could hide that band's gap.
    """
    changed = {}
    for name, values in codes.items():
        attribute = policy.sensitive[name]
        numbers = [value for value in values if pd.notna(pd.to_numeric(value, errors="coerce"))]
        if attribute.cut_at and numbers:
            changed[name] = attribute.model_copy(update={"missing": (*attribute.missing, *numbers)})
    return policy.model_copy(update={"sensitive": policy.sensitive | changed}) if changed else policy
