"""Which run's evidence may still be extended. The ledger asks this of every later look's entry."""

from datetime import datetime

from fairness_lib.errors import NotAllowed
from fairness_lib.governance.lifecycle import Model, Run


def why_not_extendable(model: Model, run: Run, at: datetime | None = None) -> str | None:
    """Return why a run can have no further look, if that is so."""
    look, runs = run.facts.get("look"), list(model.runs)
    if run.extended_by:
        return f"It has been extended, and its evidence now stands in run {model.last_look(run).id}."
    if run.decision or run.superseded_by or run.verdict is None:
        return model.explain(run, at)
    if run.facts["failed_guards"] or run.facts["failed_checks"]:
        return run.obstacle
    if run.verdict != "inconclusive":
        return f"Its verdict is {run.verdict}, and only an inconclusive one is open to more rows."
    if look is None:
        return "Its policy allowed one look. Set gate.max_looks, and run the policy again."
    if look["number"] >= look["of"]:
        return f"It has had all {look['of']} of its looks. Run the policy again, on all of the data."
    if model.candidate and runs.index(model.candidate.id) > runs.index(run.id):
        return f"The newer run {model.candidate.id} superseded it."
    return None


def require_extendable(model: Model, run: Run, at: datetime | None = None) -> None:
    if why := why_not_extendable(model, run, at):
        raise NotAllowed(f"run {run.id} cannot be extended. {why}")
