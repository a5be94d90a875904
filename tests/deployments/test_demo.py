"""`fairgate demo`, installed outside the checkout, in a folder whose own files could shadow ours."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from support.commands import fairgate_process
from support.lending import Project, computed, loans
from support.prefect_server import free_port, without_prefect_settings

pytestmark = pytest.mark.server
ROOT = Path(__file__).parents[2]
SHADOW = "raise SystemExit('the user`s own file was imported')\n"


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source")
    for name in ("deployments", "fairness_lib", "flows", "tasks"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("newcomer")
    (folder / "flows").mkdir()
    for name in ("tasks.py", "flows/__init__.py", "flows/retraining.py"):
        (folder / name).write_text(SHADOW)
    return folder


def install(requirement, place):
    """The new environment borrows our dependencies. A path file does not bring the editable install along."""
    venv.create(place, symlinks=True)
    python = place / "bin" / "python"
    packages = Path(call(python, "-c", "import site; print(site.getsitepackages()[0])").stdout.strip())
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    call(python, "-m", "pip", "install", *options, requirement, cwd=place)
    found = call(
        python,
        "-c",
        "import fairgate.flows as f, fairness_lib as l; print(f.__file__, l.__file__)",
        cwd=place,
    )
    assert all(Path(name).is_relative_to(packages) for name in found.stdout.split())
    return place / "bin" / "fairgate"


def test_from_a_wheel_on_a_temporary_server_and_again_from_a_git_url(source, folder, tmp_path, proxy):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Everything"]):
        call(*git, *arguments)
    call(
        sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source, cwd=tmp_path
    )
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    alone = without_prefect_settings() | {"PREFECT_HOME": str(tmp_path / "prefect"), "TMPDIR": str(scratch)}
    alone |= proxy.environment

    command = install(next(tmp_path.glob("*.whl")), tmp_path / "from-wheel")
    done = call(command, "demo", "--json", cwd=folder, env=alone)
    first = json.loads(done.stdout)
    assert (first["status"], first["version"], first["baseline"]["verdict"]) == ("published", 1, "fail")
    assert "<html" in Path(first["report"]).read_text()
    assert not [word for word in ("Traceback", "Warning", "prefect") if word in done.stderr]
    assert not list(scratch.glob("fairgate-prefect-*"))
    call(command, "predict", "demo", "fairgate-demo/loans.csv", "--output", "out.csv", cwd=folder, env=alone)

    command = install(f"git+{source.as_uri()}", tmp_path / "from-git")
    second = json.loads(call(command, "demo", "--json", cwd=folder, env=alone).stdout)
    assert (second["run"], second["version"], computed(second)) == (first["run"], 1, [])
    assert proxy.received == []


def test_a_configured_server_that_is_down_is_named(tmp_path):
    project, address = Project(tmp_path), f"http://127.0.0.1:{free_port()}/api"
    policy = project.write(loans(500))
    done = fairgate_process(
        "run", policy, "--store", project.store, env=os.environ | {"PREFECT_API_URL": address}
    )
    assert done.status == 2
    assert address in done.err
    assert "Traceback" not in done.err
    assert not project.store.exists()
