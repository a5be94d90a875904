import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from unittest.mock import patch

import httpx
import pandas as pd
import pytest
from packaging.requirements import Requirement
from sklearn.ensemble import AdaBoostClassifier, HistGradientBoostingClassifier

from fairness_lib import load_model
from fairness_lib.data.simulation import loans
from fairness_lib.governance.mlflow_sync import sync
from fairness_lib.models.training.custom_estimator import Own
from fairness_lib.policy.operations import MLflow
from support.commands import fairgate
from support.prefect_server import free_port
from support.published import publish
from support.serving import eventually


@pytest.fixture(autouse=True)
def _own_folder_and_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with patch.dict(os.environ, DO_NOT_TRACK="true"):
        yield


def test_mlflows_loader_decides_as_predict_does_through_publishing_and_rollback(tmp_path):
    mlflow = pytest.importorskip("mlflow")
    uri = f"sqlite:///{tmp_path}/mlflow.db"
    os.environ["MLFLOW_TRACKING_URI"] = uri
    more, cutoffs = f'[mlflow]\ntracking_uri = "{uri}"\nmodel = "loan model"', {"female": 0.4, "male": 0.6}
    loans(rows=2000, seed=7).to_csv("new.csv", index=False)

    def assert_mirrored(version):
        assert fairgate("predict", "loans", "new.csv", "-o", "out.parquet", *live.options).status == 0
        theirs = mlflow.pyfunc.load_model("models:/loan model@champion").predict(pd.read_csv("new.csv"))
        pd.testing.assert_frame_equal(theirs, pd.read_parquet("out.parquet"), check_exact=True)
        assert set(theirs["version"]) == {version}

    for version in (1, 2):
        live = publish(tmp_path, loans(rows=1500, seed=version), more=more, cutoffs=cutoffs)
        assert [len(sync(live.store, "loans").lines) for _ in range(2)] == [1, 0]
        assert_mirrored(version)
    assert (
        fairgate("rollback", "loans", "--by", "reviewer", "--reason", "Going back.", *live.options).status
        == 0
    )
    assert_mirrored(1)

    client = mlflow.MlflowClient(uri)
    versions = {each.tags["fairgate.version"]: each for each in client.search_model_versions()}
    assert (sorted(versions), len(client.search_model_versions())) == (["1", "2"], 2)
    logged = Path(client.download_artifacts(versions["2"].run_id, ""))
    assert json.loads((logged / "audit.json").read_text()) == live.audit
    assert client.get_run(versions["2"].run_id).data.metrics["accuracy"] == live.audit["accuracy"]
    assert not [
        path
        for path in logged.rglob("*")
        if path.is_file() and path.read_bytes()[:1] == b"\x80" and path.suffix != ".safetensors"
    ]


def test_only_what_the_policy_names_is_taken_from_the_team(tmp_path):
    client = pytest.importorskip("mlflow").MlflowClient(uri := f"sqlite:///{tmp_path}/mlflow.db")
    client.create_registered_model("loans")
    client.set_registered_model_alias(
        "loans", "champion", client.create_model_version("loans", "theirs").version
    )
    live = publish(tmp_path, loans(rows=600), more=f'[mlflow]\ntracking_uri = "{uri}"')
    act = ("loans", "--by", "officer", "--reason", "Looked into.", *live.options)

    def state():
        aliases = client.get_registered_model("loans").aliases
        return {name: int(version) for name, version in aliases.items()}, len(client.search_model_versions())

    for keys, wanted in (({}, "mlflow.model"), ({"model": "loans"}, "mlflow.alias")):
        assert wanted in sync(live.store, "loans", MLflow(tracking_uri=uri, **keys)).warnings[0]
    assert [fairgate(command, *act).status for command in ("suspend", "resume")] == [0, 0]
    assert state() == ({"champion": 1}, 1)
    (moved,) = sync(live.store, "loans", MLflow(tracking_uri=uri, model="loans", alias="champion")).lines
    assert ("from its version 1 to its version 2" in moved, state()) == (True, ({"champion": 2}, 2))


def test_a_suspension_reaches_the_runs_own_registry_from_a_shell_that_lacks_its_address(tmp_path):
    mlflow = pytest.importorskip("mlflow")
    tracking, registry = (f"sqlite:///{tmp_path}/{name}.db" for name in ("tracking", "registry"))
    with patch.dict(os.environ, MLFLOW_TRACKING_URI=tracking, MLFLOW_REGISTRY_URI=registry):
        live = publish(tmp_path, loans(rows=600), more="[mlflow]")
        sync(live.store, "loans")
    client = mlflow.MlflowClient(tracking, registry)
    assert mlflow.MlflowClient(tracking, tracking).search_registered_models() == []
    for command, said, aliases in (("suspend", "withdrew", []), ("resume", "moved", ["champion"])):
        done = fairgate(command, "loans", "--by", "officer", "--reason", "Looked into.", *live.options)
        assert (said in done.err, list(client.get_registered_model("loans").aliases)) == (True, aliases)


def link_installed(requirement, folder):
    """Lay out a package and all that it requires, as pip would in a new environment."""
    package = metadata.distribution(requirement.name)
    assert package.version in requirement.specifier
    tops = {file.parts[0] for file in package.files} - {"..", "__pycache__"}
    if new := [top for top in tops if not (folder / top).exists()]:
        for top in new:
            (folder / top).symlink_to(package.locate_file(top))
        for needed in map(Requirement, package.requires or []):
            if not needed.marker or needed.marker.evaluate({"extra": ""}):
                link_installed(needed, folder)


@pytest.mark.parametrize(
    "estimator", [HistGradientBoostingClassifier(max_iter=5), AdaBoostClassifier(n_estimators=3)]
)
def test_the_model_decides_with_nothing_but_its_own_requirements(tmp_path, estimator):
    mlflow = pytest.importorskip("mlflow")
    os.environ["MLFLOW_TRACKING_URI"] = uri = f"sqlite:///{tmp_path}/mlflow.db"
    live = publish(tmp_path, loans(rows=600), learner=Own(estimator))
    assert sync(live.store, "loans", MLflow(tracking_uri=uri)).moved
    client = mlflow.MlflowClient(uri)
    model = Path(client.download_artifacts(client.search_model_versions()[0].run_id, "model"))

    pinned = {line.partition("==")[0]: line for line in (model / "requirements.txt").read_text().split()}
    assert all("==" in line for line in pinned.values())
    assert not {"fairgate", "prefect", "torch"} & set(pinned)
    assert ("scikit-learn" in pinned) == isinstance(estimator, AdaBoostClassifier)
    assert "fairgate" not in (model / "conda.yaml").read_text()
    (packages := tmp_path / "packages").mkdir()
    for line in pinned.values():
        link_installed(Requirement(line.replace("mlflow==", "mlflow-skinny==")), packages)
    loans(rows=200, seed=7).to_parquet("new.parquet")
    program = f"""
import importlib.util, mlflow, pandas
assert not importlib.util.find_spec("fairgate") and not importlib.util.find_spec("fairness_lib")
mlflow.pyfunc.load_model({str(model)!r}).predict(pandas.read_parquet("new.parquet")).to_parquet("out.parquet")
"""
    environment = os.environ | {"PYTHONPATH": str(packages)}
    subprocess.run([sys.executable, "-S", "-c", program], env=environment, check=True)
    ours = load_model("loans", live.store.location).predict(pd.read_parquet("new.parquet"))
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), ours, check_exact=True)


def test_a_server_that_is_down_only_warns_and_shows_no_password(tmp_path):
    pytest.importorskip("mlflow")
    os.environ["MLFLOW_HTTP_REQUEST_MAX_RETRIES"] = "0"
    live = publish(tmp_path, loans(rows=600))
    assert sync(live.store, "loans").lines == []
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        uri = f"http://team:sesame@127.0.0.1:{unheard.getsockname()[1]}"
        (warning,) = sync(live.store, "loans", MLflow(tracking_uri=uri)).warnings
    assert "MLflow was not updated" in warning
    assert "sesame" not in warning


@pytest.mark.server
def test_mlflows_server_gives_the_answers_of_predict(tmp_path):
    pytest.importorskip("mlflow")
    os.environ["MLFLOW_TRACKING_URI"] = uri = f"sqlite:///{tmp_path}/mlflow.db"
    live = publish(tmp_path, loans(rows=1500), cutoffs={"female": 0.4, "male": 0.6})
    assert sync(live.store, "loans", MLflow(tracking_uri=uri)).moved
    rows = loans(rows=50, seed=7)
    rows.loc[0, "income"], rows.loc[1, "sex"] = None, "other"
    rows.to_csv("new.csv", index=False)
    assert fairgate("predict", "loans", "new.csv", "-o", "out.parquet", *live.options).status == 0
    expected = pd.read_parquet("out.parquet").to_dict("records")

    port, scripts = free_port(), str(Path(sys.executable).parent)
    command = ["models", "serve", "-m", "models:/loans@champion", "--env-manager", "local", "-p", str(port)]
    environment = os.environ | {"PATH": os.pathsep.join([scripts, os.environ["PATH"]])}
    server = subprocess.Popen([f"{scripts}/mlflow", *command], env=environment, start_new_session=True)

    def answering():
        assert server.poll() is None
        with suppress(httpx.TransportError):
            return client.get("/ping").is_success

    def post(records):
        return client.post("/invocations", json={"dataframe_records": records})

    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=120) as client:
            eventually(answering)
            records = json.loads(rows.to_json(orient="records"))
            assert post(records).json()["predictions"] == expected
            assert post(records[:1]).json()["predictions"] == expected[:1]
            as_csv = {"content": Path("new.csv").read_bytes(), "headers": {"Content-Type": "text/csv"}}
            assert client.post("/invocations", **as_csv).json()["predictions"] == expected
            refused = post([records[2] | {"income": "60.000"}])
            assert (refused.status_code, "could be 60 or 60000" in refused.text) == (400, True)
            del records[0]["income"]
            assert "missing inputs ['income']" in post(records[:1]).text
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()
