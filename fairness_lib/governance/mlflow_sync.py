"""Mirrors the live model into MLflow's registry. The ledger stays in charge, so a failure only warns."""

import json
import tempfile
from pathlib import Path
from typing import Any

from fairness_lib.governance.identity import ANYONE
from fairness_lib.governance.lifecycle import ModelHistory, Run
from fairness_lib.governance.state import model_of, models
from fairness_lib.policy.operations import MLflow
from fairness_lib.records.audit import AuditRecord
from fairness_lib.storage.store import Store, read_bundle
from fairness_lib.text import without_secrets

EXPERIMENT = "fairgate"


def sync(store: Store, name: str, settings: MLflow | None = None) -> str | None:
    """Register the live version once, and point the alias at it. Return a warning if that failed.

    Without `settings`, it uses those of the policy that made the newest version.
    """
    model = model_of(store, name)
    if model.newest_run is None:
        return None
    if settings is None:
        if (recorded := model.newest_run.mlflow) is None:
            return None
        settings = MLflow(**recorded)
    if owner := _owner_of_the_alias(store, model):
        return (
            f"MLflow was not updated: its alias {settings.alias!r} serves the model {owner!r}, whose "
            f"approvals {name!r} would bypass. Give it another model or alias under [mlflow]."
        )
    from fairness_lib.models.formats.source import prepare_environment  # Loads pandas.

    prepare_environment()
    try:
        _mirror(store, name, settings)
    # MLflow passes on the errors of whichever database, client or storage it was pointed at.
    except Exception as error:
        absent = isinstance(error, ModuleNotFoundError) and error.name == "mlflow"
        cause = "install the extra: pip install 'fairgate[mlflow]'" if absent else str(error)[:300]
        return without_secrets(
            f"MLflow was not updated, so its alias may not point at the live version of {name!r}: {cause}"
        )
    return None


def _owner_of_the_alias(store: Store, model: ModelHistory) -> str | None:
    """Return an older model that mirrors to the same alias, unless this one may take its place.

    That needs a person's approval under this name, and no keys or quorum that guard the other.
    """
    if (alias := _alias_of(model)) is None:
        return None
    for other in models(store).values():
        guarded = other.keys or other.quorum != ANYONE or not model.approved_runs
        older = other.versions and other.versions[1].entry.time < model.versions[1].entry.time
        if guarded and older and _alias_of(other) == alias:
            return other.name
    return None


def _alias_of(model: ModelHistory) -> tuple[str | None, str, str] | None:
    mirror = model.newest_run.mlflow if model.newest_run else None
    return (mirror["tracking_uri"], mirror["model"] or model.name, mirror["alias"]) if mirror else None


def _mirror(store: Store, name: str, settings: MLflow) -> None:
    from mlflow import MlflowClient

    client = MlflowClient(settings.tracking_uri, registry_uri=settings.tracking_uri)
    registered, mirrored = settings.model or name, "nothing yet"
    _once(client.create_registered_model, registered)
    # A rollback or a suspension may land while this one works, and its own sync may finish first.
    while (model := model_of(store, name)).entries[-1].previous != mirrored:
        run, mirrored = model.current_run, model.entries[-1].previous
        if run is None or model.suspension:
            client.delete_registered_model_alias(registered, settings.alias)
            continue
        known = client.search_model_versions(f"name = '{registered}' and tags.`fairgate.run` = '{run.id}'")
        entry = known[0] if known else _register(client, registered, store, run)
        client.set_registered_model_alias(registered, settings.alias, entry.version)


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
