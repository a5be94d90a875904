"""Audits the live model on each new file of rows. It may ask for retraining, and never publishes."""

from prefect import flow

from fairgate.tasks.monitor import find_windows, judge, sound_alarm
from fairness_lib.errors import InputError
from fairness_lib.policy.loading import load_policy
from fairness_lib.records.monitoring import WindowRecord
from fairness_lib.storage.store import Store


@flow(name="monitor")
def monitor_model(policy: str, store: str = ".fairgate") -> list[WindowRecord]:
    """Judge each new window of rows, and return their records."""
    rules, opened = load_policy(policy), Store.open(store)
    documents, unreadable = [], []
    for window in find_windows(opened, rules):
        try:
            documents.append(document := judge(opened, rules, window))
        # One bad file must not hide an alarm in the next.
        except InputError as error:
            unreadable.append(str(error))
            continue
        if document["new_alarm"]:
            sound_alarm(opened, rules, document)
    if unreadable:
        raise InputError("\n".join(unreadable))
    return documents
