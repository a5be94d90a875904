"""Loads a published version of a model from a store."""

from pathlib import Path

from fairness_lib.registry.approvals import published
from fairness_lib.serving.published_model import PublishedModel
from fairness_lib.storage.bundle import read_bundle
from fairness_lib.storage.store import Store


def load_model(
    name: str, store: str | Path = ".fairgate", *, version: int | None = None, ledger: str | None = None
) -> PublishedModel:
    """The live model, or an earlier version. Every file is checked against its hash before it is read."""
    return open_model(Store.open(store, ledger), name, version)


def open_model(store: Store, name: str, version: int | None = None) -> PublishedModel:
    version, run = published(store, name, version)
    return PublishedModel(read_bundle(store, run.bundle), name, version)
