"""Takes a reviewer's decision to the ledger, by way of their passkey where keys are pinned."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from fastapi import Response
from fastapi.responses import RedirectResponse
from starlette.background import BackgroundTask

from fairgate.deployments.console.pages import Notice, not_recorded
from fairgate.deployments.console.visits import Visit
from fairness_lib.errors import InputError, NotAllowed, Stale
from fairness_lib.governance.approvals import MAX_REASON, Act, fingerprint
from fairness_lib.governance.entry_rules import (
    require_identity,
    require_new_approver,
    require_right_to_replace,
)
from fairness_lib.governance.identity import (
    TIME_TO_SIGN,
    Assertion,
    Passkey,
    Person,
    SignatureNeeded,
    challenge_of,
    person,
)
from fairness_lib.governance.lifecycle import ModelHistory, Run
from fairness_lib.jobs.links import model_path, request_path
from fairness_lib.jobs.review import ReviewOutcome
from fairness_lib.policy.keys import PublicPasskey, is_passkey
from fairness_lib.records.ledger import EntryKind
from fairness_lib.report.formatting import capital
from fairness_lib.statements import Text, passage
from fairness_lib.storage.entries import Entry
from fairness_lib.text import without_secrets

_MLFLOW_BEHIND = "MLflow was not updated, so it may still serve another version. Tell the model's owner."
_SIGNING_FIELDS = ("credential", "at", "previous")


def passkey_of(visit: Visit, keys: dict[str, str]) -> str | None:
    """Return the line of the passkey that is pinned under this person's name, for this site."""
    name = person(visit.person.name)
    own = (line for owner, line in keys.items() if person(owner) == name and is_passkey(line))
    return next((line for line in own if PublicPasskey.from_line(line).site == visit.host), None)


def why_not_decide(visit: Visit, model: ModelHistory, run: Run | None = None) -> str | None:
    """Return why this person can decide nothing on a request, or else on the model, by the ledger's rule."""
    if visit.role != "reviewer":
        return "You are signed in as a viewer, who can read everything and decide nothing."
    keys = _keys_for(model, run)
    try:
        require_identity(keys, (run or model).quorum["identity"], visit.person, passkey_of(visit, keys))
    except NotAllowed as refusal:
        if "key" not in refusal.keys:
            return capital(str(refusal))
        return (
            f"A decision on this model must be signed with the pinned key of {' or '.join(keys)}. "
            "No passkey for this site is pinned under your name. You can make one on your account's page."
        )
    return None


def why_not_approve(visit: Visit, model: ModelHistory, run: Run) -> str | None:
    """Return why this person is not the next approver, though they might reject."""
    if any(Person.of(each) == visit.person for each in model.approvals_of(run)):
        return "You have approved it, so someone else must be next."
    try:
        require_new_approver(
            model.approvals_of(run), run, visit.person, passkey_of(visit, model.keys_for(run))
        )
        require_right_to_replace(model, run, visit.person)
    except NotAllowed as refusal:
        return str(refusal)
    return None


def form_page(
    visit: Visit,
    template: str,
    notice: Notice | None,
    model: ModelHistory,
    run: Run | None = None,
    **values: object,
) -> Response:
    """Draw a page with a form that decides on a request, or else on the model."""
    barred, seen = why_not_decide(visit, model, run), fingerprint(model, run)
    return visit.page(
        template, notice, model=model, run=run, barred=barred, seen=seen, longest=MAX_REASON, **values
    )


@dataclass(frozen=True)
class Decision:
    """What a form asks for, as its ledger entry will have it, and in words for the page that signs it."""

    kind: EntryKind
    model: ModelHistory
    run: Run | None
    words: str
    # The function of `jobs.review` that records it, which still lacks who acts, and why.
    record: Callable[[Act], ReviewOutcome]

    @property
    def request(self) -> Run | None:
        """The request that it answers. A rollback names a run, but is made on the model's terms."""
        return self.run if self.kind in ("approve", "reject") else None

    @property
    def confirmation(self) -> str:
        return f"{request_path(self.request.id) if self.request else model_path(self.model.name)}?recorded"

    def is_just_recorded(self, visit: Visit) -> bool:
        """Return whether this very answer is the model's latest, as after a double click."""
        last = own_last_act(visit, visit.model(self.model.name))
        asked = (self.kind, self.run.id if self.run else None, without_secrets(visit.typed.strip()))
        return last is not None and (last.kind, last.run, last.reason) == asked


def own_last_act(visit: Visit, model: ModelHistory) -> Entry | None:
    """Return the last thing that anyone did to a model, if this person did it."""
    acts = (each for each in reversed(model.entries) if each.kind not in ("publish", "wait", "monitor"))
    last = next(acts, None)
    return last if last and Person.of(last) == visit.person else None


def decide(visit: Visit, decision: Decision, again: Callable[[Visit, Notice], Response]) -> Response:
    """Make a decision, and go on to the page that confirms it. If it is refused, `again` redraws its form."""
    form, who, seen = visit.form, visit.person, visit.form.get("seen", "")
    if "unsigned" in form:
        return again(visit, replace(not_recorded("You chose not to sign.", 200), tone="doubt"))
    if barred := why_not_decide(visit, decision.model, decision.request):
        return again(visit, not_recorded(barred, 403))
    line = passkey_of(visit, _keys_for(decision.model, decision.request))
    answer = Assertion(*(form.get(name, "") for name in _SIGNING_FIELDS))
    key = Passkey(line, answer if answer.credential else None) if line else None
    try:
        outcome = decision.record(Act(who.name, visit.typed, key=key, sign_in=who.sign_in, seen=seen))
    except SignatureNeeded as needed:
        return _ask_for_signature(visit, needed.draft, decision.words, retry=bool(answer.credential))
    except (NotAllowed, InputError) as refusal:
        if {"store", "ledger"} & set(refusal.keys):
            raise
        # The page must show the ledger as the refusal saw it.
        fresh = replace(visit)
        if decision.is_just_recorded(fresh):
            return RedirectResponse(decision.confirmation, 303)
        return again(fresh, _refused(fresh, decision, refusal))
    for line in outcome.mirrored.lines:
        visit.site.say(line)
    after = BackgroundTask(visit.site.decided, outcome.run)
    return RedirectResponse(
        decision.confirmation + ("&mlflow" if outcome.mirrored.warnings else ""), 303, background=after
    )


def confirmed(visit: Visit, what: str, text: Text) -> Notice:
    """Confirm a decision that the ledger has, with a warning if MLflow did not follow it."""
    title = f"Your {what} is recorded"
    if "mlflow" in visit.request.query_params:
        return Notice("doubt", title, passage([text, _MLFLOW_BEHIND]))
    return Notice("good", title, text)


def _keys_for(model: ModelHistory, run: Run | None) -> dict[str, str]:
    return model.keys_for(run) if run else model.keys


def _refused(visit: Visit, decision: Decision, refusal: NotAllowed | InputError) -> Notice:
    if isinstance(refusal, InputError):
        return not_recorded(capital(str(refusal)), 422)
    if "waive" in refusal.keys:
        why = "This model did not pass. To approve it all the same, tick the box that waives the verdict."
        return not_recorded(why, 403)
    if decision.request:
        model, run = visit.run(decision.request.id)
        if run.state() != "waiting":
            return not_recorded(
                passage(["This request no longer waits for a decision.", model.explain(run)]), 409
            )
    return not_recorded(f"It was refused: {refusal}", 409 if isinstance(refusal, Stale) else 403)


def _ask_for_signature(visit: Visit, draft: Entry, what: str, *, retry: bool) -> Response:
    from webauthn import generate_authentication_options, options_to_json
    from webauthn.helpers.structs import PublicKeyCredentialDescriptor, UserVerificationRequirement

    passkey = PublicPasskey.from_line(draft.key or "")
    options = generate_authentication_options(
        rp_id=passkey.site,
        challenge=challenge_of(draft),
        timeout=int(TIME_TO_SIGN.total_seconds() * 1000),
        allow_credentials=[PublicKeyCredentialDescriptor(id=passkey.credential)],
        user_verification=UserVerificationRequirement.REQUIRED,
    )
    why = "Something else was recorded meanwhile, or it took too long. The evidence is unchanged."
    return visit.page(
        "sign.html",
        Notice("doubt", "Please sign once more", why) if retry else None,
        what=what,
        name=draft.name,
        fields=visit.form | {"credential": "", "at": draft.at, "previous": draft.previous},
        options=options_to_json(options),
    )
