"""Loads a published version of a model from a store, or one that follows publications and rollbacks."""

import threading
import time
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, overload

import pandas as pd

from fairness_lib.errors import Damaged, InputError, Refusal, Unsupported
from fairness_lib.governance.state import publication
from fairness_lib.models.serving.published_model import PublishedModel
from fairness_lib.storage.store import Store, read_bundle

FOLLOW_SECONDS = 5.0


class FollowingModel:
    """Decides with whichever version is live, and reads the ledger at most once in `seconds`.

    It is safe across threads. Each call is answered by one version, which the answer names.
    """

    def __init__(self, store: Store, name: str, seconds: float) -> None:
        self.name, self._store, self._seconds = name, store, seconds
        self._lock, self._refreshed = threading.Lock(), time.monotonic()
        self._head: tuple[int, str | None] = 0, None
        self._refusal: Refusal | None = None
        self._model = self._live(None)

    def __repr__(self) -> str:
        return f"FollowingModel({self.name!r}, version={self._model.version})"

    def __reduce__(self) -> tuple[Any, ...]:
        return FollowingModel, (self._store, self.name, self._seconds)

    @property
    def version(self) -> int:
        return self._current().version

    def predict(self, frame: Any, *, reasons: bool = False) -> pd.DataFrame:
        """Decide on new rows, as `PublishedModel.predict` does."""
        return self._current().predict(frame, reasons=reasons)

    def decide(self, person: Mapping[str, Any], *, reasons: bool = False) -> dict[str, Any]:
        """Decide on one person, as `PublishedModel.decide` does."""
        return self._current().decide(person, reasons=reasons)

    def _current(self) -> PublishedModel:
        """Other threads wait for a refresh that is due, so none uses a version that was rolled back."""
        asked = time.monotonic()
        if asked - self._refreshed >= self._seconds:
            with self._lock:
                if asked - self._refreshed >= self._seconds:
                    self._refresh()
        if refusal := self._refusal:
            raise type(refusal)(*refusal.args)
        return self._model

    def _refresh(self) -> None:
        started = time.monotonic()
        try:
            self._model, self._refusal = self._live(self._model), None
        except Refusal as refusal:
            # It stands until the ledger is read again, even if the store is out of reach by then.
            self._refusal = refusal
        except InputError as error:
            # Counted from now, so that the threads that waited do not each try in turn.
            started = time.monotonic()
            message = f"Version {self._model.version} of {self.name!r} may no longer be live: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        self._refreshed = started

    def _live(self, loaded: PublishedModel | None) -> PublishedModel:
        with self._store.ledger.searching(self.name) as search:
            if search.hash_at(self._head[0]) != self._head[1]:
                raise Damaged(
                    f"the ledger has gone back in time: it has lost entry {self._head[0]}. "
                    "Restore a newer one; or, if this one is to stand, load the model again."
                )
            self._head = search.length, search.hash_at(search.length)
        version, run = publication(self._store, self.name)
        if loaded and loaded.version == version:
            return loaded
        try:
            files = read_bundle(self._store, run.bundle)
            return PublishedModel(files, self.name, version, self._store.location)
        except InputError as error:
            if not loaded:
                raise
            # The version in hand may have been suspended or rolled back since the last look.
            raise Unsupported(f"version {version} is live, and cannot be loaded here: {error}") from None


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
        Take up publications, rollbacks and suspensions, looking every 5 seconds, or every so many.

    Returns
    -------
    PublishedModel
        It has `name`, `version`, `predict(frame)` and `decide(person)`.

    Raises
    ------
    InputError
        If there is no such store, model or version.
    Refusal
        If the model is suspended, or the ledger or the bundle has changed.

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


def open_model(
    store: Store, name: str, version: int | None = None, *, serving: bool = True
) -> PublishedModel:
    """Return a published model. One that is suspended opens only to be monitored, and not for `serving`."""
    version, run = publication(store, name, version, serving=serving)
    return PublishedModel(read_bundle(store, run.bundle), name, version, store.location)
