"""Loads a published version of a model from a store."""

from pathlib import Path

from fairness_lib.registry.approvals import published
from fairness_lib.serving.published_model import PublishedModel
from fairness_lib.storage.bundle import read_bundle
from fairness_lib.storage.store import Store


def load_model(
    name: str, store: str | Path = ".fairgate", *, version: int | None = None, ledger: str | None = None
) -> PublishedModel:
    """Load a published model. Every file is checked against its hash before it is read.

    Parameters
    ----------
    name : str
        The `name` in the model's policy.
    store : str or Path
        The store's folder or fsspec URL.
    version : int, optional
        A published version. By default, the live one.
    ledger : str, optional
        The address of a shared ledger, where it needs a password that the store does not keep.

    Returns
    -------
    PublishedModel
        It has `name`, `version` and `predict(frame)`.

    Raises
    ------
    InputError
        If there is no such store, model or version.
    Refusal
        If the ledger or the bundle has changed.

    Examples
    --------
    >>> from fairness_lib import load_model
    >>> decisions = load_model("loans").predict(applicants)  # doctest: +SKIP
    """
    return open_model(Store.open(store, ledger), name, version)


def open_model(store: Store, name: str, version: int | None = None) -> PublishedModel:
    version, run = published(store, name, version)
    return PublishedModel(read_bundle(store, run.bundle), name, version)
