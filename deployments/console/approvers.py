"""Changing a model's pinned keys to those of its approved policy. A passkey has no other way to do it."""

from functools import partial

from fastapi import APIRouter, Response

from fairgate.deployments.console.deciding import Decision, decide, why_not_decide
from fairgate.deployments.console.pages import Notice
from fairgate.deployments.console.visits import SignedIn, Visit
from fairness_lib.governance.approvals import MAX_REASON, fingerprint
from fairness_lib.governance.passkeys import Passkey
from fairness_lib.jobs import review
from fairness_lib.jobs.links import model_path
from fairness_lib.report.sections.policy_change import key_in_words

routes = APIRouter(prefix="/models/{name}/approvers")


@routes.get("")
def approvers_page(name: str, visit: SignedIn) -> Response:
    return _form(name, visit, 200, None)


@routes.post("")
def change_approvers(name: str, visit: SignedIn) -> Response:
    model, who, seen = visit.model(name), visit.person, visit.form.get("seen", "")

    def act(key: Passkey | None) -> review.ReviewOutcome:
        return review.pin_approved_keys(
            visit.site.store, name, who.name, visit.typed, key=key, sign_in=who.sign_in, seen=seen
        )

    names = ", ".join(model.keys_to_pin or ()) or "any reviewer"
    what = Decision("approvers", name, None, f"Change the approvers to {names}")
    least, again = model.quorum["identity"], partial(_form, name)
    return decide(visit, model.keys, least, act, what=what, then=model_path(name), again=again)


def _form(name: str, visit: Visit, status: int, notice: Notice | None) -> Response:
    model = visit.model(name)
    return visit.page(
        "approvers.html",
        status,
        tab="inventory",
        notice=notice,
        model=model,
        key_in_words=key_in_words,
        barred=why_not_decide(visit, model.keys, model.quorum["identity"]),
        seen=fingerprint(model),
        longest=MAX_REASON,
    )
