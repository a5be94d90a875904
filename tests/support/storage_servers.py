"""Real PostgreSQL and S3 servers on loopback, started once for the tests that ask for them."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from uuid import uuid4

import pytest

POSTGRES_PASSWORD = "pg-secret-4f1c9a"
S3_KEY, S3_SECRET = "fairgate-tests", "s3-secret-7b2e5d"


def _free_ports(number):
    with contextlib.ExitStack() as held:
        listeners = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(number)]
        return [listener.getsockname()[1] for listener in listeners]


@contextlib.contextmanager
def _running(command, folder, ready, stop, **options):
    log = folder / "server.log"
    with log.open("wb") as stream:
        server = subprocess.Popen(
            list(map(str, command)), stdout=stream, stderr=stream, cwd=folder, **options
        )
    try:
        deadline = time.monotonic() + 300
        while True:
            try:
                ready()
                break
            except Exception as error:
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()[-3000:]}") from error
                time.sleep(0.3)
        yield
    finally:
        stop(server)
        server.wait()


@pytest.fixture(scope="session")
def postgres_server():
    """The address of a server that wants a password, without a database's name."""
    psycopg = pytest.importorskip("psycopg", reason="install fairgate[postgres]")
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if initdb is None:
        pytest.skip("PostgreSQL is not installed")
    # PostgreSQL refuses to run as root, and another user cannot enter pytest's folders.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as scratch:
        folder, (port,) = Path(scratch), _free_ports(1)
        (folder / "password").write_text(POSTGRES_PASSWORD)
        if user:
            for path in (folder, folder / "password"):
                shutil.chown(path, user)
        setup = [
            "-D",
            "data",
            "-U",
            "fairgate",
            "-A",
            "scram-sha-256",
            "--pwfile=password",
            "-E",
            "UTF8",
            "-N",
        ]
        subprocess.run([initdb, *setup], cwd=folder, user=user, check=True, capture_output=True)
        address = f"postgresql://fairgate:{POSTGRES_PASSWORD}@127.0.0.1:{port}"
        command = [Path(initdb).with_name("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", ""]
        with _running(
            command,
            folder,
            ready=lambda: psycopg.connect(f"{address}/postgres").close(),
            stop=lambda server: server.send_signal(2),
            user=user,
        ):
            yield address


@pytest.fixture
def postgres_url(postgres_server):
    """An empty database of this test's own. The URL holds the password."""
    import psycopg

    name = f"ledger_{uuid4().hex}"
    with psycopg.connect(f"{postgres_server}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{postgres_server}/{name}"


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """SeaweedFS with one bucket. This process and its later children reach no other S3."""
    s3fs = pytest.importorskip("s3fs", reason="install fairgate[s3]")
    if (weed := shutil.which("weed")) is None:
        pytest.skip("SeaweedFS (weed) is not on PATH")
    folder = tmp_path_factory.mktemp("seaweedfs")
    credentials = [{"accessKey": S3_KEY, "secretKey": S3_SECRET}]
    identity = {"name": "tests", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, _free_ports(len(names)), strict=True))
    command = [weed, "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += ["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-s3.iam=false"]
    command += ["-master.volumeSizeLimitMB=256", "-volume.max=100", "-volume.minFreeSpace=0"]
    command += ["-master.peers=none", *(f"-{name}={port}" for name, port in ports.items())]
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_ACCESS_KEY_ID": S3_KEY,
        "AWS_SECRET_ACCESS_KEY": S3_SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }

    def ready():
        socket.create_connection(("127.0.0.1", ports["s3.port"])).close()
        system = s3fs.S3FileSystem(skip_instance_cache=True)
        system.makedirs("tests", exist_ok=True)
        system.pipe_file("tests/ready", b"ready")

    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name, value)
        with _running(command, folder, ready, stop=lambda server: server.kill()):
            yield "s3://tests"


@pytest.fixture
def s3_url(s3_server):
    """An empty prefix of this test's own. The address and the keys are in the environment."""
    return f"{s3_server}/{uuid4().hex}"
