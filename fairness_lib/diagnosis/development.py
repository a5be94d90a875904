"""Diagnoses the development rows of an ingested data set. Test rows stay sealed."""

from collections.abc import Callable, Iterable

import pandas as pd

from fairness_lib.arrays import Array
from fairness_lib.data.dataset import Dataset
from fairness_lib.diagnosis.from_arrays import diagnose
from fairness_lib.diagnosis.remedies import choose_remedies
from fairness_lib.policy.allowed_methods import obstacle
from fairness_lib.policy.methods import METHODS
from fairness_lib.policy.schema import Policy
from fairness_lib.records.diagnosis import Diagnosis
from fairness_lib.text import match_key


def diagnose_development(
    dataset: Dataset,
    policy: Policy,
    *,
    score: Callable[[pd.DataFrame], Array] | None = None,
    decisions: Array | None = None,
) -> Diagnosis:
    """Diagnose the development rows, with the policy's attributes, legitimate features and seed.

    It also chooses each finding's remedy, and advises no method that the policy bars.
    `score` and `decisions` are as for `diagnose`. `decisions` has one entry for each development row.
    """
    known = dataset.labelled[dataset.studied]
    rows, features = dataset.studied[known], list(dataset.features)
    present = [name for name, attribute in policy.sensitive.items() if not attribute.related]
    shares = {
        name: dict(
            zip(_as_spelled(wanted, dataset.groups[name].cat.categories), wanted.values(), strict=True)
        )
        for name in present
        if (wanted := policy.sensitive[name].population)
    }
    diagnosis = diagnose(
        dataset.features.iloc[rows],
        dataset.targets["label"].to_numpy()[rows],
        dataset.groups[present].iloc[rows],
        regression=policy.kind.regression,
        legitimate=_as_spelled(policy.data.legitimate, features),
        related={n: _as_spelled(a.related, features) for n, a in policy.sensitive.items() if a.related},
        reference_shares=shares,
        score=score,
        decisions=None if decisions is None else decisions[known],
        seed=policy.model.seed,
    )
    diagnosis["caveats"] += [
        f"Groups of {name} were drawn from their probabilities, so its figures are estimates."
        for name, attribute in policy.sensitive.items()
        if attribute.probabilities
    ]
    diagnosis["remedies"] = choose_remedies(diagnosis["findings"], policy)
    chosen = [name for remedy in diagnosis["remedies"] for name in remedy["methods"]]
    # A remedy with no rank is advised only as a remedy.
    general = [
        name for name in diagnosis["methods"] if METHODS[name].advice_rank and not obstacle(name, policy)
    ]
    diagnosis["methods"] = list(dict.fromkeys([*chosen, *general]))
    return diagnosis


def _as_spelled(wanted: Iterable[str], known: Iterable[str]) -> list[str]:
    """Return a policy's names as the data spells them, since the two are matched loosely."""
    spellings = {match_key(name): name for name in known}
    return [spellings.get(match_key(name), name) for name in wanted]
