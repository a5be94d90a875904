"""The stages that open the test rows. The model is chosen by then."""

import io

import pandas as pd

from fairgate.tasks.live import Live
from fairgate.tasks.stage import Job, Result, stage
from fairness_lib.records.output import Output
from fairness_lib.storage.bundle import read_bundle


@stage("re-audit")
def reaudit(job: Job, data: Result, audit: Result, choice: Result, pooled: Result | None) -> Result:
    policy, store = job.policy, job.store

    def compute() -> Output:
        from fairness_lib.evaluation import comparison, final_audit

        dataset, chosen = job.dataset(data), store.load(choice.ref, ()).files
        if pooled:
            evidence = final_audit.audit_pooled(
                dataset, policy, chosen, store.load(pooled.ref).tables["pooled"]
            )
        else:
            evidence = final_audit.audit_on_test_rows(
                dataset, policy, chosen, store.load(audit.ref, ()).files
            )
        incumbent = comparison.against_incumbent(dataset, policy, final_audit.decisions_of(evidence))
        return Output(evidence.record | {"incumbent": incumbent}, evidence.tables)

    models = [store.parts(result.ref)["files"] for result in (audit, choice)]
    return job.cached("re-audit", [_judging_inputs(job, data), models, pooled and pooled.ref], compute)


@stage("compare with the live model")
def compare_with_live(job: Job, data: Result, evidence: Result, live: Live) -> Result:
    store = job.store

    def compute() -> Output:
        from fairness_lib.evaluation import comparison, final_audit

        if live.exposure is None:
            return Output({"version": live.version, **comparison.not_compared(live.damage or "")})
        candidate, bundle = (
            final_audit.decisions_of(store.load(evidence.ref)),
            read_bundle(store, live.bundle),
        )
        exposure = pd.read_parquet(io.BytesIO(store.get(live.exposure)))
        found = comparison.against_live(job.dataset(data), job.policy, candidate, bundle, exposure)
        return Output({"version": live.version, **found})

    inputs = [_judging_inputs(job, data), job.document(data)["keyed_by"], evidence.ref, vars(live)]
    return job.cached("compare with live", inputs, compute)


def _judging_inputs(job: Job, data: Result) -> list[object]:
    gate = {"confidence", "min_group_share", "max_unknown_share", "max_objective_loss", "evidence"}
    read = {"gate": gate, "data": {"better"}} | dict.fromkeys(
        ("rule", "sensitive", "model", "decisions"), True
    )
    return [job.content(data), job.policy.model_dump(mode="json", include=read)]
