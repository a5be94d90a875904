"""Mirrors the live model into MLflow's registry. The ledger stays in charge, so a failure only warns."""

import json
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from fairness_lib.errors import NotAllowed, lacking
from fairness_lib.governance.identity import ANYONE
from fairness_lib.governance.lifecycle import ModelHistory, Run
from fairness_lib.governance.state import model_of, models
from fairness_lib.policy.operations import MLflow
from fairness_lib.records.audit import AuditRecord
from fairness_lib.records.ledger import MLflowRecord
from fairness_lib.storage.store import Store, read_bundle
from fairness_lib.text import without_secrets

EXPERIMENT = "fairgate"
_TRACKING, _REGISTRY = "MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"
_RUN_TAG, _MODEL_TAG = "fairgate.run", "fairgate.model"


@dataclass
class Mirrored:
    """What was moved in MLflow, and what could not be."""

    moved: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def lines(self) -> list[str]:
        return [*self.moved, *(f"Warning: {each}" for each in self.warnings)]


def mirror_of(settings: MLflow | None) -> MLflowRecord | None:
    """Return what the ledger keeps of [mlflow], which is no password."""
    if settings is None:
        return None
    return {
        "tracking_uri": settings.tracking_uri and _without_password(settings.tracking_uri),
        "model": settings.model,
        "alias": settings.alias,
        "alias_named": "alias" in settings.model_fields_set,
        "environment": {
            key: _without_password(os.environ[key]) for key in (_TRACKING, _REGISTRY) if key in os.environ
        },
    }


def sync(store: Store, name: str, settings: MLflow | None = None) -> Mirrored:
    """Register the live version once, and point the alias at it; or, while suspended, withdraw every alias.

    Without `settings`, it uses those of the policy that made the newest version.
    """
    model, done = model_of(store, name), Mirrored()
    runs = list(model.versions.values())[0 if model.suspension else -1 :]
    mirrors = {_place(name, run.mlflow): run.mlflow for run in runs if run.mlflow}
    if runs and settings and (own := mirror_of(settings)):
        mirrors = {_place(name, own): own | {"tracking_uri": settings.tracking_uri}}
    for mirror in mirrors.values():
        from fairness_lib.models.formats.source import prepare_environment  # Loads pandas.

        prepare_environment()
        try:
            if not model.suspension:
                _require_no_other_owner(store, model)
            done.moved += _mirror(store, name, mirror)
        # MLflow passes on the errors of whichever database, client or storage it was pointed at.
        except Exception as error:
            cause = f"it {lacking(error.name)}" if isinstance(error, ModuleNotFoundError) else str(error)
            said = (
                f"MLflow was not updated, so its alias may not serve what is live of {name!r}: {cause:.300}"
            )
            done.warnings.append(without_secrets(said))
    return done


def _without_password(uri: str) -> str:
    if "://" not in uri:
        return uri
    return uri.partition("?")[0].replace(netloc := urlsplit(uri).netloc, netloc.rpartition("@")[2], 1)


def _place(name: str, mirror: MLflowRecord) -> tuple[str | None, str, str]:
    return mirror["tracking_uri"], mirror["model"] or name, mirror["alias"]


def _require_no_other_owner(store: Store, model: ModelHistory) -> None:
    """Refuse an alias to which an older model mirrors, unless this one may take its place.

    That needs a person's approval under this name, and no keys or quorum that guard the other.
    """

    def place(each: ModelHistory) -> object:
        return each.newest_run and each.newest_run.mlflow and _place(each.name, each.newest_run.mlflow)

    for other in models(store).values() if place(model) else ():
        guarded = other.keys or other.quorum != ANYONE or not model.approved_runs
        older = other.versions and other.versions[1].entry.time < model.versions[1].entry.time
        if guarded and older and place(other) == place(model):
            raise NotAllowed(
                f"it serves the model {other.name!r}, whose approvals {model.name!r} would bypass. "
                "Give it another model or alias under [mlflow]."
            )


def _mirror(store: Store, name: str, mirror: MLflowRecord) -> Iterator[str]:
    """Bring one alias in line with the ledger, and yield each move."""
    from mlflow import MlflowClient

    addresses = mirror.get("environment", {}) | dict(os.environ)
    client = MlflowClient(mirror["tracking_uri"] or addresses.get(_TRACKING), addresses.get(_REGISTRY))
    (_, registered, alias), mirrored = _place(name, mirror), None
    _once(partial(client.create_registered_model, tags={_MODEL_TAG: name}), registered)
    # A rollback or a suspension may land while this one works, and its own sync may finish first.
    while (model := model_of(store, name)).entries[-1] != mirrored:
        run, mirrored, entry = model.current_run, model.entries[-1], client.get_registered_model(registered)
        versions = client.search_model_versions(f"name = '{registered}'")
        runs = {str(each.version): each.tags.get(_RUN_TAG) for each in versions}
        before = str(entry.aliases.get(alias, ""))
        where = f"the alias {alias!r} of {registered!r}"
        if run is None or model.suspension:
            if runs.get(before) in model.runs:
                client.delete_registered_model_alias(registered, alias)
                yield f"MLflow: withdrew {where} from its version {before}."
            continue
        if not (mirror["model"] or _MODEL_TAG in entry.tags or (runs and all(runs.values()))):
            raise NotAllowed(f"fairgate did not make {registered!r}. Name it or another as mlflow.model.")
        if before and not runs.get(before) and not mirror.get("alias_named"):
            raise NotAllowed(f"fairgate did not set {where}. Name it or another as mlflow.alias.")
        after = next((number for number, own in runs.items() if own == run.id), None)
        if (after := after or str(_register(client, registered, store, run).version)) != before:
            client.set_registered_model_alias(registered, alias, after)
            yield f"MLflow: moved {where} {before and f'from its version {before} '}to its version {after}."


def _once(create: Any, name: str) -> None:
    from mlflow import MlflowException

    try:
        create(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise


def _register(client: Any, registered: str, store: Store, run: Run) -> Any:
    from fairness_lib.registry.mlflow_loader import save_pyfunc

    files = read_bundle(store, run.bundle)
    audit = json.loads(files["audit.json"])
    facts = {"run": run.id, "version": str(run.version), "bundle": run.bundle, "verdict": audit["verdict"]}
    tags = {f"fairgate.{key}": value for key, value in facts.items()}
    _once(client.create_experiment, EXPERIMENT)
    experiment = client.get_experiment_by_name(EXPERIMENT).experiment_id
    logged = client.create_run(experiment, tags=tags, run_name=f"{run.name} {run.version}").info
    with tempfile.TemporaryDirectory() as scratch:
        saved = save_pyfunc(Path(scratch), files, run.name, run.version or 0, run.bundle)
        client.log_artifacts(logged.run_id, str(saved), "model")
    client.log_dict(logged.run_id, audit, "audit.json")
    client.log_text(logged.run_id, store.get(run.artifacts["report"]).decode(), "report.html")
    for key, value in _figures(audit).items():
        client.log_metric(logged.run_id, key, value)
    client.set_terminated(logged.run_id)
    return client.create_model_version(registered, f"{logged.artifact_uri}/model", logged.run_id, tags)


def _figures(audit: AuditRecord) -> dict[str, float]:
    overall = ("rows", "accuracy", "selection_rate", "r2", "rmse")
    figures = {key: audit.get(key) for key in overall}
    for number, rule in enumerate(audit["rules"], 1):
        figures |= {
            f"rule_{number}.{rule['metric']}.{key}": rule.get(key) for key in ("observed", "low", "high")
        }
    return {key: value for key, value in figures.items() if isinstance(value, int | float)}
