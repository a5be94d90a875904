"""The notice that the monitor gets no new rows, with a real store and webhook and a clock that is moved."""

from datetime import timedelta

import pytest

from fairgate.deployments import watcher
from fairness_lib.governance.approvals import record_window
from fairness_lib.policy.loading import load_policy
from fairness_lib.storage.entries import now
from fairness_lib.storage.store import Store
from support.recorded import policy_with, record
from support.serving import write_policy
from support.webhook import Webhook


@pytest.mark.parametrize(
    ("monitor", "days"),
    [
        ({"cron": "0 6 * * *"}, [8]),
        ({"cron": "0 6 1 * *"}, range(59, 63)),
        ({"cron": "0 6 1 * *", "max_silence": "2 days"}, [2]),
    ],
)
def test_the_silence_allowed_by_default_follows_the_schedule(monitor, days):
    assert watcher.allowed_silence(policy_with(tables={"monitor": {"source": "new"} | monitor})).days in days


def test_each_silence_and_each_loss_of_the_folder_is_told_once(tmp_path, monkeypatch):
    store, said = Store.open(tmp_path / "store", create=True), []
    monkeypatch.setattr(watcher, "tell", said.append)

    def after(days):
        monkeypatch.setattr(watcher, "now", lambda: now() + timedelta(days=days))
        alarm.step()
        alarm.step()
        assert len(said) == len(hook.texts())
        return len(hook.texts("no new window"))

    def judge(data):
        summary = {"rows": 9, "labelled": 0, "alarm": False, "verdict": "pass", "findings": "", "alarms": []}
        record_window(store, "loans", 1, summary | {"data": data, "observed": {}}, {})

    with Webhook() as hook:
        more = f'[monitor]\nsource = "data"\ncron = "0 6 * * *"\n[notify]\nwebhook = "{hook.url}"'
        alarm = watcher.SilenceAlarm(load_policy(write_policy(tmp_path, "loans", more)), store)
        assert after(100) == 0  # Nothing is live, so nothing is expected.
        record(store, policy=policy_with(approval="auto"))
        assert (after(7), after(9)) == (0, 1)
        judge("first")
        assert (after(7), after(9)) == (1, 2)
        judge("first")  # Its labels came.
        assert after(9) == 2

        (tmp_path / "data").rmdir()
        after(0)
        (lost,) = hook.texts("cannot read its files")
    assert "monitor.source" in lost
