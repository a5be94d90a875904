"""Audits the live model on each new file of rows. It may ask for retraining, and never publishes."""

from collections.abc import Iterator
from contextlib import contextmanager

from prefect import flow

from fairgate.tasks.client import tracked
from fairgate.tasks.monitor import find_windows, judge, open_store, reach_sources, sound_alarm
from fairness_lib.errors import InputError
from fairness_lib.jobs.monitor import deliver_notices
from fairness_lib.policy.loading import load_policy
from fairness_lib.records.monitoring import WindowRecord
from fairness_lib.report.wording import worded


@flow(name="monitor")
@tracked()
def monitor_model(policy: str, store: str = ".fairgate") -> list[WindowRecord]:
    """Judge each new window of rows, and return their records.

    One bad file or folder must not hide an alarm in the next, so the flow fails only at its end.
    """
    rules, opened = load_policy(policy), open_store(store)
    documents, problems = [], list[str]()
    try:
        with _noted(problems):
            reach_sources(rules)
        with _noted(problems):
            for window in find_windows(opened, rules):
                with _noted(problems):
                    documents.append(judge(opened, rules, window))
    finally:
        deliver_notices(opened, rules, sound_alarm)
    if problems:
        raise InputError("\n".join(dict.fromkeys(problems)))
    return worded(documents)


@contextmanager
def _noted(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        problems.append(str(error))
