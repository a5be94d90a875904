"""From a dropped file to a rollback, on the server that `serve` starts for itself, with a password."""

import time
from pathlib import Path

import httpx
import pandas as pd
import psutil
import pytest

from fairness_lib.jobs.review import run_record
from fairness_lib.storage.store import Store
from support.commands import fairgate, fairgate_process
from support.prefect_server import without_prefect_settings
from support.serving import Serve, applicants, write_policy
from support.webhook import SECRET, Webhook

pytestmark = pytest.mark.server
PASSWORD = "team:correct-horse"


def test_from_a_dropped_file_to_a_rollback(tmp_path, proxy):
    environment = without_prefect_settings() | {"PREFECT_HOME": str(tmp_path / "home")} | proxy.environment
    environment["PREFECT_API_AUTH_STRING"] = PASSWORD
    data, store = tmp_path / "project" / "data", ("--store", tmp_path / "store")
    more = '[trigger]\nsettle = "2 seconds"\n[notify]\nwebhook_env = "HOOK"'
    policy = write_policy(tmp_path / "project", "loans", more)
    applicants(1).to_csv(data / "before.csv", index=False)
    applicants(9, rows=300).to_csv(new := tmp_path / "new.csv", index=False)

    def predictions():
        output = tmp_path / f"{time.monotonic_ns()}.csv"
        assert fairgate("predict", "loans", new, "--output", output, *store).status == 0
        return pd.read_csv(output)

    with Webhook() as hook, Serve(tmp_path, environment | {"HOOK": hook.url}, policy, "--port", 0) as serve:
        check_that_the_server_is_closed_to_others(serve, policy)

        # A file that came while nothing ran is picked up, and its candidate is approved in the form.
        first = serve.suspended("loans")
        assert serve.answer(first, decision="approve", name="reviewer", reason="First.") == "ACCEPT"
        serve.reach("loans", "Published")
        before = predictions()
        assert set(before["version"]) == {1}

        # The server dies, and `serve` starts it again.
        server = min(psutil.Process(serve.process.pid).children(), key=psutil.Process.create_time)
        assert "fairgate.deployments.servers" in server.cmdline()
        server.kill()

        # A burst meanwhile, with a writer that stalls for longer than files take to settle, gives one run.
        slow = applicants(2, debt_weight=1).to_csv(index=False)
        with (data / "slow.csv").open("w") as stream:
            print(slow[:20_000], end="", file=stream, flush=True)
            for seed in (3, 4):
                applicants(seed, debt_weight=1).to_csv(data / f"{seed}.csv", index=False)
            serve.wait(lambda: "Starting it again" in serve.log.read_text() and serve.flow_runs("loans"))
            time.sleep(6)
            assert len(serve.flow_runs("loans")) == 1
            stream.write(slow[20_000:])
        second = serve.suspended("loans")
        request = serve.model("loans").waiting
        reviewed = run_record(Store.open(serve.store), request.id)
        assert reviewed["rows"]["read"] == 8000
        assert reviewed["champion"]["version"] == 1
        assert request.bundle in serve.artifacts(second)[0]["data"]

        serve.kill()
        serve.start()
        assert serve.suspended("loans")["id"] == second["id"]
        approval = ("approve", request.id, "--by", "reviewer", "--reason", "Second.", *store)
        assert fairgate_process(*approval, env=environment).status == 0
        assert serve.reach("loans", "Published", 2)["id"] == second["id"]

        model = serve.model("loans")
        assert (model.live, model.current_run.bundle, len(model.runs)) == (2, request.bundle, 2)
        after = predictions()
        assert set(after["version"]) == {2}
        assert not after["score"].equals(before["score"])

        assert fairgate("rollback", "loans", "--by", "reviewer", "--reason", "Back.", *store).status == 0
        pd.testing.assert_frame_equal(predictions(), before)
        assert fairgate("verify", *store).status == 0

        # The form and the command line leave the same record.
        by_form, by_command = (model.versions[version].decision for version in (1, 2))
        assert (by_form.kind, by_form.by, by_form.reason) == ("approve", "reviewer", "First.")
        assert by_form.details == by_command.details | {"hashes": model.versions[1].hashes}

        # The restart trained nothing and announced nothing again.
        assert [run["id"] for run in serve.flow_runs("loans")] == [first["id"], second["id"]]
        assert len(hook.texts()) == len(hook.texts("waits for approval")) == 2
        assert hook.texts()[1].endswith(f"/runs/flow-run/{second['id']}")

        children = psutil.Process(serve.process.pid).children(recursive=True)
        serve.process.terminate()
        assert serve.process.wait(120) == 0
        assert psutil.wait_procs(children, timeout=60)[1] == []

    assert proxy.received == []
    assert "Traceback" not in serve.log.read_text()
    kept = [serve.log, *serve.store.rglob("*"), *Path(tmp_path / "home").glob("*/*.*")]
    for path in filter(Path.is_file, kept):
        assert not any(secret.encode() in path.read_bytes() for secret in (SECRET, PASSWORD)), path


def check_that_the_server_is_closed_to_others(serve, policy):
    ui = serve.summary["ui"]
    assert ui.startswith("http://127.0.0.1:")
    assert "<html" in serve.api.get(ui, follow_redirects=True).text
    assert httpx.post(f"{serve.summary['api']}/flow_runs/filter", trust_env=False).status_code == 401
    foreign = serve.api.get("/health", headers={"Origin": "http://elsewhere.invalid"})
    assert "access-control-allow-origin" not in foreign.headers
    assert serve.api.get("/health", headers={"Host": "elsewhere.invalid"}).status_code == 400
    assert serve.api.get("/admin/settings").json()["server"]["analytics_enabled"] is False

    wrong = serve.environment | {"PREFECT_API_AUTH_STRING": "team:wrong-horse"}
    refused = fairgate_process("notify", policy, env=wrong)
    assert refused.status == 2
    assert "PREFECT_API_AUTH_STRING" in refused.err
    assert "horse" not in refused.err
