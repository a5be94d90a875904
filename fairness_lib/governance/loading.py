"""Loads a published version of a model from a store."""

from pathlib import Path
from typing import Literal, overload

from fairness_lib.errors import InputError
from fairness_lib.governance.following import FollowingModel
from fairness_lib.governance.publication import publication
from fairness_lib.models.serving.published_model import PublishedModel
from fairness_lib.storage.bundle import read_bundle
from fairness_lib.storage.store import Store

FOLLOW_SECONDS = 5.0


@overload
def load_model(
    name: str,
    store: str | Path = ...,
    *,
    version: int | None = ...,
    ledger: str | None = ...,
    follow: Literal[False] = ...,
) -> PublishedModel: ...


@overload
def load_model(
    name: str, store: str | Path = ..., *, ledger: str | None = ..., follow: float
) -> PublishedModel | FollowingModel: ...


def load_model(
    name: str,
    store: str | Path = ".fairgate",
    *,
    version: int | None = None,
    ledger: str | None = None,
    follow: bool | float = False,
) -> PublishedModel | FollowingModel:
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
    follow : bool or float, default False
        Take up publications and rollbacks, looking for them every 5 seconds, or every so many.

    Returns
    -------
    PublishedModel
        It has `name`, `version`, `predict(frame)` and `decide(person)`.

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
    if follow is False or follow is None:
        return open_model(Store.open(store, ledger), name, version)
    if version is not None or not isinstance(follow, int | float) or not follow >= 0:
        raise InputError(
            "follow is True or a number of seconds, and cannot go with a version.", keys=["follow"]
        )
    return FollowingModel(Store.open(store, ledger), name, FOLLOW_SECONDS if follow is True else follow)


def open_model(store: Store, name: str, version: int | None = None) -> PublishedModel:
    version, run = publication(store, name, version)
    return PublishedModel(read_bundle(store, run.bundle), name, version)
