"""Candidates on a Dask scheduler with two workers, data and store on S3, and the ledger on PostgreSQL."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest

from fairness_lib import load_model
from support.commands import fairgate
from support.lending import AUTO, CUT_OFFS, Project, loans
from support.storage_servers import POSTGRES_PASSWORD

distributed = pytest.importorskip("distributed", reason="install fairgate[dask]")
pytestmark = pytest.mark.server
FRAME = loans(12_000, historical=1)
TABLES = {"mitigation": CUT_OFFS | {"methods": ["reweight", "threshold"], "budget": 6}, "gate": AUTO}


@pytest.fixture(scope="module")
def local(prefect_server, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("local"))
    return project.run(FRAME, **TABLES), load_model("loans", store=project.store).predict(FRAME)


@pytest.fixture(scope="module")
def cluster(prefect_server, s3_server, tmp_path_factory):
    """The workers start after the S3 server, whose address and keys they inherit."""
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": scheduler}
    with distributed.LocalCluster(n_workers=0, **options) as cluster, cluster.get_client() as client:
        command = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address, "--host", "127.0.0.1"]
        command += ["--nthreads", "1", "--no-nanny", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        folder = tmp_path_factory.mktemp("workers")
        workers = {name: subprocess.Popen([*command, "--name", name], cwd=folder) for name in ("a", "b")}
        try:
            client.wait_for_workers(2, timeout=300)
            yield cluster, workers
        finally:
            for worker in workers.values():
                worker.kill()
                worker.wait()


def kill_a_busy_worker(cluster, workers):
    deadline = time.monotonic() + 300
    while time.monotonic() < deadline:
        for worker in list(cluster.scheduler.workers.values()):
            if worker.processing:
                workers[worker.name].kill()
                return worker.name
        time.sleep(0.01)
    return None


@pytest.mark.parametrize("kill", [False, True])
def test_the_decisions_equal_the_local_ones(local, cluster, s3_url, postgres_url, tmp_path, kill):
    with fsspec.open(source := f"{s3_url}/loans.csv", "w") as stream:
        FRAME.to_csv(stream, index=False)
    policy, store = Project(tmp_path).write(data={"source": source}, **TABLES), f"{s3_url}/store"
    options = ["--store", store, "--ledger", postgres_url, "--dask", cluster[0].scheduler_address]
    with ThreadPoolExecutor() as beside:
        killed = beside.submit(kill_a_busy_worker, *cluster) if kill else None
        done = fairgate("run", policy, *options, "--json")
    assert done.status == 0, done.err
    assert not kill or cluster[1][killed.result()].wait() == -9
    assert "reweight, threshold on Dask" in done.err
    assert POSTGRES_PASSWORD not in done.err + done.out
    for part in ("candidates", "thresholds", "final"):
        assert done.json[part] == local[0][part]
    assert load_model("loans", store=store, ledger=postgres_url).predict(FRAME).equals(local[1])


def test_a_local_cluster_gives_the_same_decisions(local, tmp_path):
    project = Project(tmp_path)
    assert project.run(FRAME, options=["--dask", "local"], **TABLES)["candidates"] == local[0]["candidates"]
    assert load_model("loans", store=project.store).predict(FRAME).equals(local[1])
