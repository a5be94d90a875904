"""What is wrong is said before a server is started or a store is made."""

import socket

import pytest

from support.commands import fairgate, fairgate_process
from support.prefect_server import without_prefect_settings
from support.serving import write_policy


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ('[schedule]\ncron = "every night"', "schedule.cron"),
        ('[monitor]\nsource = "new"\ncron = "61 * * * *"', "monitor.cron"),
        ('[schedule]\ncron = "0 2 * * *"\ntimezone = "Europe/Londn"', "Europe/London"),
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


def test_a_port_in_use_and_a_server_that_is_not_there(tmp_path):
    policy, store = write_policy(tmp_path, "loans"), tmp_path / "store"
    environment = without_prefect_settings() | {"PREFECT_HOME": str(tmp_path / "home")}
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        busy = fairgate_process("serve", policy, "--store", store, "--port", port, env=environment)
    assert (busy.status, "--port" in busy.err, store.exists()) == (2, True, False)
    alone = fairgate_process("notify", policy, env=environment)
    assert (alone.status, "fairgate serve" in alone.err) == (2, True)
