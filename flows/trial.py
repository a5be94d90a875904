"""All of a run, against the live model, with no Prefect and no entry in the ledger."""

from dataclasses import replace

from fairgate.tasks.runner import CachedRunner
from fairness_lib.governance.approvals import author_or_user
from fairness_lib.governance.recording import propose
from fairness_lib.governance.trials import note_trial
from fairness_lib.jobs.run import Origin, assemble_run
from fairness_lib.mitigation.planning import check_trainable
from fairness_lib.pipeline.cache import Cache
from fairness_lib.pipeline.order import run_stages
from fairness_lib.pipeline.stages import Sources
from fairness_lib.policy.schema import Policy
from fairness_lib.records.run import RunRecord


def run_trial(policy: Policy, by: str | None, cache: Cache) -> RunRecord:
    """Return the run as the gate would record it. Its stages stay in the cache, for the real run."""
    check_trainable(policy)
    runner, sources = CachedRunner(cache), Sources.take(policy, cache.store)
    origin = replace(Origin.now(author_or_user(by), sources.snapshot), stages=runner.stages)
    found = run_stages(runner, cache.store, policy, sources)
    run = propose(
        cache.store, replace(assemble_run(cache.store, policy, origin, found), draw=lambda _: "")
    ).run
    note_trial(cache.store, run)
    return run
