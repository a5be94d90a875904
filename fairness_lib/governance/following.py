"""A model that follows publications and rollbacks."""

import threading
import time
import warnings
from collections.abc import Mapping
from typing import Any

import pandas as pd

from fairness_lib.errors import InputError
from fairness_lib.governance.publication import publication
from fairness_lib.models.serving.published_model import PublishedModel
from fairness_lib.storage.bundle import read_bundle
from fairness_lib.storage.store import Store


class FollowingModel:
    """Decides with whichever version is live, and looks at the ledger at most once in `seconds`.

    It is safe across threads. Each call is answered by one version, which the answer names.
    """

    def __init__(self, store: Store, name: str, seconds: float) -> None:
        self.name, self._store, self._seconds = name, store, seconds
        self._lock, self._looked = threading.Lock(), time.monotonic()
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
        """Other threads wait for a look that is due, so none decides with a version that was rolled back."""
        asked = time.monotonic()
        if asked - self._looked >= self._seconds:
            with self._lock:
                if asked - self._looked >= self._seconds:
                    self._look()
        return self._model

    def _look(self) -> None:
        started = time.monotonic()
        try:
            self._model = self._live(self._model)
        except InputError as error:
            # Counted from now, so that the threads that waited do not each try in turn.
            started = time.monotonic()
            message = f"Version {self._model.version} of {self.name!r} may no longer be live: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        self._looked = started

    def _live(self, loaded: PublishedModel | None) -> PublishedModel:
        version, run = publication(self._store, self.name)
        if loaded and (loaded.version, self._bundle) == (version, run.bundle):
            return loaded
        model = PublishedModel(read_bundle(self._store, run.bundle), self.name, version)
        self._bundle: str = run.bundle
        return model
