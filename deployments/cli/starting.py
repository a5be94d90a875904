"""The commands that come before a run. None of them writes to the store or needs Prefect."""

from collections.abc import Callable

from fairgate.deployments.cli.checking import check
from fairgate.deployments.cli.common import (
    DEFAULT_STORE,
    JsonOption,
    LedgerOption,
    PolicyPath,
    StoreOption,
    say,
    show_json,
    store_option,
)
from fairgate.deployments.cli.drafting import init
from fairgate.deployments.cli.simulating import simulate


def diagnose(
    policy: PolicyPath,
    store: StoreOption = DEFAULT_STORE,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Explain where a disparity comes from, on the development rows."""
    from fairness_lib.data.tables.sources import Snapshot
    from fairness_lib.pipeline.share_to_test import ingest_settings
    from fairness_lib.pipeline.stages import diagnose_alone, read_dataset
    from fairness_lib.policy.loading import load_policy
    from fairness_lib.storage.store import Store

    loaded = load_policy(policy)
    snapshot = Snapshot.take(loaded.data.source, loaded.folder)
    dataset = read_dataset(
        loaded, snapshot, ingest_settings(Store.open(store, ledger), loaded, snapshot.digest)
    )
    for note in dataset.facts["notes"]:
        say(note)
    document = diagnose_alone(dataset, loaded)
    if as_json:
        show_json(document)
    else:
        from fairness_lib.report.terminal import print_diagnosis

        print_diagnosis(document, policy=str(policy), options=store_option(store))


COMMANDS: list[Callable[..., None]] = [init, check, diagnose, simulate]
