"""What is wrong is said before a server is started or a store is made."""

import socket
from datetime import UTC, datetime

import pytest

from fairgate.deployments.schedules import upcoming
from support.commands import fairgate, fairgate_process
from support.prefect_server import without_prefect_settings
from support.recorded import policy_with
from support.serving import write_policy


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ('[schedule]\ncron = "every night"', "schedule.cron"),
        ('[monitor]\nsource = "new"\ncron = "61 * * * *"', "monitor.cron"),
        ('[schedule]\ncron = "0 2 * * *"\ntimezone = "Europe/Londn"', "Europe/London"),
        ('[schedule]\ncron = "0 0 2 * * *"', "has 6 fields"),
        ('[monitor]\nsource = "data"\ncron = "0 2 30 2 *"', "never fires"),
        ('[monitor]\nsource = "decided"\ncron = "0 6 * * *"', "monitor.source"),
        ('[monitor]\nsource = "decided/*.csv"', "monitor.source"),
        ('[monitor]\nsource = "data"\nlabels = "outcomes"', "monitor.labels"),
        ('[notify]\nwebhook_env = "NO_SUCH_WEBHOOK"', "NO_SUCH_WEBHOOK"),
        ("", "its own name"),
    ],
)
def test_a_bad_policy_is_refused(tmp_path, more, cause):
    paths = [write_policy(tmp_path / folder, "loans", more) for folder in "ab"]
    result = fairgate("serve", *paths, "--store", tmp_path / "store", "--port", 0)
    assert result.status == 2
    assert cause in result.err
    assert "policy.toml" in result.err
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize(
    "cron", ["0 0 2 * * *", "0 2 * * * * 2031", "0 2 30 2 *", "0 2 31 4,6 *", "", "@reboot"]
)
def test_check_refuses_the_schedules_that_serve_does(tmp_path, cron):
    result = fairgate("check", write_policy(tmp_path, "loans", f'[schedule]\ncron = "{cron}"'))
    assert (result.status, "schedule.cron" in result.err) == (2, True)


def test_the_next_three_times_are_in_the_schedules_own_zone():
    schedule = {"cron": "30 2 29 2 *", "timezone": "Asia/Kathmandu"}
    times = upcoming(policy_with(tables={"schedule": schedule, "monitor": {"source": "x", "cron": "@daily"}}))
    days = [f"{year}-02-29T02:30:00+05:45" for year in range(2024, 2100, 4)]
    assert times["schedule"] == [day for day in days if datetime.fromisoformat(day) > datetime.now(UTC)][:3]
    assert [time[10:] for time in times["monitor"]] == ["T00:00:00+00:00"] * 3


def test_a_port_in_use_and_a_server_that_is_not_there(tmp_path):
    policy, store = write_policy(tmp_path, "loans"), tmp_path / "store"
    environment = without_prefect_settings() | {"PREFECT_HOME": str(tmp_path / "home")}
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        busy = fairgate_process("serve", policy, "--store", store, "--port", port, env=environment)
    assert (busy.status, "--port" in busy.err, store.exists()) == (2, True, False)
    alone = fairgate_process("notify", policy, env=environment)
    assert (alone.status, "fairgate serve" in alone.err) == (2, True)
