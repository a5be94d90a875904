"""Real cron ticks, for retraining and for monitoring."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from prefect.client.orchestration import get_client

from fairgate.tasks.runs import request_of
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
    # Kathmandu is 5:45 from UTC, so these hours are the present ones only in that zone.
    hour = datetime.now(ZoneInfo("Asia/Kathmandu")).hour
    each_minute = f'cron = "* {hour},{(hour + 1) % 24} * * *"\ntimezone = "Asia/Kathmandu"\n'
    nightly = write_policy(
        folder / "nightly", "nightly", f'[schedule]\n{each_minute}[gate]\nexpires_after = "20 seconds"'
    )
    applicants(1).to_csv(folder / "nightly" / "data" / "1.csv", index=False)

    more = f'[monitor]\nsource = "new.csv"\nretrain = true\n{each_minute}[notify]\nwebhook = "{hook.url}"'
    data = 'label = "repaid"\nfavourable = [1]\nrow_id = "applicant"\n'
    watched = publish(folder, applicants(1, rows=4000), data=data, max_gap=0.2, more=more)
    shifted = applicants(2)
    shifted["income"] -= 1.5 * (shifted["sex"] == "F")
    shifted.drop(columns="repaid").to_csv(folder / "new.csv", index=False)

    with Serve(folder, prefect_server.environment, nightly, watched.path) as running:
        yield running
    # Their schedules would keep the shared server busy.
    with get_client(sync_client=True) as client:
        for deployment in client.read_deployments():
            if deployment.name in ("nightly", "loans"):
                client.delete_deployment(deployment.id)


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
