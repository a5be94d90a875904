"""The ticks of a real scheduler, for retraining and for monitoring."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from prefect.client.orchestration import get_client
from prefect.states import Scheduled

from fairgate.tasks.waiting import request_of
from support.commands import fairgate
from support.published import publish
from support.serving import Serve, applicants, write_policy
from support.webhook import Webhook

pytestmark = pytest.mark.server


@pytest.fixture(scope="module")
def hook():
    with Webhook() as webhook:
        yield webhook


@pytest.fixture(scope="module")
def serve(tmp_path_factory, prefect_server, hook):
    folder = tmp_path_factory.mktemp("schedules")
    # Half a day away, so that only the ticks which are brought forward fire.
    hour = (datetime.now(ZoneInfo("Asia/Kathmandu")).hour + 12) % 24
    daily = f'cron = "0 {hour} * * *"\ntimezone = "Asia/Kathmandu"\n'
    nightly = write_policy(
        folder / "nightly", "nightly", f'[schedule]\n{daily}[gate]\nexpires_after = "20 seconds"'
    )
    applicants(1).to_csv(folder / "nightly" / "data" / "1.csv", index=False)

    more = f'[monitor]\nsource = "new.csv"\nretrain = true\n{daily}[notify]\nwebhook = "{hook.url}"'
    data = 'label = "repaid"\nfavourable = [1]\nrow_id = "applicant"\n'
    watched = publish(folder, applicants(1, rows=4000), data=data, max_gap=0.2, more=more)
    shifted = applicants(2)
    shifted["income"] -= 1.5 * (shifted["sex"] == "F")
    shifted.drop(columns="repaid").to_csv(folder / "new.csv", index=False)

    with Serve(folder, prefect_server.environment, nightly, watched.path) as running:
        for model in running.summary["models"]:
            bring_forward(running, model)
        yield running
    # Their schedules would keep the shared server busy.
    with get_client(sync_client=True) as client:
        for deployment in client.read_deployments():
            if deployment.name in ("nightly", "loans"):
                client.delete_deployment(deployment.id)


def bring_forward(serve, model):
    """Make a model's next tick due now, having seen that it was set for the time that `serve` printed."""
    (printed, *_) = model["next"]["schedule"] or model["next"]["monitor"]
    assert printed.endswith(":00:00+05:45")
    (tick, *_) = serve.wait(lambda: serve.flow_runs(model["name"], "Scheduled"))
    assert datetime.fromisoformat(tick["expected_start_time"]) == datetime.fromisoformat(printed)
    with get_client(sync_client=True) as client:
        client.set_flow_run_state(tick["id"], Scheduled())


def test_a_tick_starts_a_run_whose_request_expires(serve):
    flow_run = serve.reach("nightly", "Expired")
    assert flow_run["auto_scheduled"]
    serve.require_outcome(flow_run, "Expired", "No version is live. The request expired")
    request = request_of([serve.model("nightly")], flow_run["id"])
    late = fairgate("approve", request.id, "--by", "reviewer", "--reason", "Late.", "--store", serve.store)
    assert (late.status, "expired" in late.err) == (3, True)
    assert serve.model("nightly").live is None


def test_a_monitoring_alarm_is_announced_and_starts_retraining_but_publishes_nothing(serve, hook):
    def retrained():
        runs = serve.flow_runs("loans", "Completed", "Suspended", "Failed", "Crashed")
        return [run for run in runs if run["created_by"]["type"] == "AUTOMATION"]

    flow_run = serve.wait(retrained)[0]
    assert flow_run["state_name"] == "Completed", flow_run["state"]["message"]
    (alarm,) = serve.wait(lambda: hook.texts("alarm on loans, version 1"))
    assert "Retraining was requested" in alarm
    assert list(serve.model("loans").versions) == [1]
