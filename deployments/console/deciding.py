"""Takes a reviewer's decision to the review workflow, by way of their passkey where keys are pinned."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from fastapi import Response
from fastapi.responses import RedirectResponse
from starlette.background import BackgroundTask

from fairgate.deployments.console.pages import Notice
from fairgate.deployments.console.visits import Visit
from fairness_lib.errors import InputError, NotAllowed, Stale
from fairness_lib.governance.entry_rules import (
    require_identity,
    require_new_approver,
    require_right_to_replace,
)
from fairness_lib.governance.identity import Person, person
from fairness_lib.governance.lifecycle import Model, Run
from fairness_lib.governance.passkeys import TIME_TO_SIGN, Assertion, Passkey, SignatureNeeded, challenge_of
from fairness_lib.jobs.review import ReviewOutcome
from fairness_lib.policy.keys import PublicPasskey, is_passkey
from fairness_lib.policy.training import Strength
from fairness_lib.records.ledger import EntryKind
from fairness_lib.storage.entries import Entry

NOT_RECORDED = "Nothing was recorded"
MLFLOW_BEHIND = "MLflow was not updated, so it may still serve another version. Tell the model's owner."
_SIGNING_FIELDS = ("credential", "at", "previous")


def passkey_of(visit: Visit, keys: dict[str, str]) -> str | None:
    """Return the line of the passkey that is pinned under this person's name, for this site."""
    if not keys:
        return None
    host, name = urlsplit(visit.site.origin(visit.request)).hostname, person(visit.person.name)
    own = (line for owner, line in keys.items() if person(owner) == name and is_passkey(line))
    return next((line for line in own if PublicPasskey.from_line(line).site == host), None)


def why_not_decide(visit: Visit, keys: dict[str, str], least: Strength) -> str | None:
    """Return why this person can decide nothing under these terms, in the ledger's own rule."""
    if visit.role != "reviewer":
        return "You are signed in as a viewer, who can read everything and decide nothing."
    try:
        require_identity(keys, least, visit.person, passkey_of(visit, keys))
    except NotAllowed as refusal:
        if "key" not in refusal.keys:
            return visit.wording.sentence(refusal)
        return (
            f"A decision on this model must be signed with the pinned key of {' or '.join(keys)}. "
            "No passkey for this site is pinned under your name. You can make one on your account's page."
        )
    return None


def why_not_approve(visit: Visit, model: Model, run: Run) -> str | None:
    """Return why this person is not the next approver, though they might reject."""
    if any(Person.of(each) == visit.person for each in model.approvals_of(run)):
        return "You have approved it, so someone else must be next."
    try:
        require_new_approver(model, run, visit.person, passkey_of(visit, model.keys_for(run)))
        require_right_to_replace(model, run, visit.person)
    except NotAllowed as refusal:
        return visit.wording.text(str(refusal).replace(f"run {run.id}", "this run"))
    return None


@dataclass(frozen=True)
class Decision:
    """What a form asks for, as its ledger entry will have it, and in words for the page that signs it."""

    kind: EntryKind
    name: str
    run: str | None
    words: str

    def is_just_recorded(self, visit: Visit) -> bool:
        """Return whether this very answer is the model's latest, as after a double click."""
        last = own_last_act(visit, visit.model(self.name))
        asked = (self.kind, self.run, visit.typed.strip())
        return last is not None and (last.kind, last.run, last.reason) == asked


def own_last_act(visit: Visit, model: Model) -> Entry | None:
    """Return the last thing that anyone did to a model, if this person did it."""
    acts = (each for each in reversed(model.entries) if each.kind not in ("publish", "wait", "monitor"))
    last = next(acts, None)
    return last if last and Person.of(last) == visit.person else None


def decide(
    visit: Visit,
    keys: dict[str, str],
    least: Strength,
    act: Callable[[Passkey | None], ReviewOutcome],
    *,
    what: Decision,
    then: str,
    again: Callable[[Visit, int, Notice], Response],
) -> Response:
    """Make a decision, and go on to the page `then`. If it is refused, `again` redraws its form."""
    if "unsigned" in visit.form:
        return again(visit, 200, Notice("doubt", NOT_RECORDED, "You chose not to sign."))
    if barred := why_not_decide(visit, keys, least):
        return again(visit, 403, Notice("bad", NOT_RECORDED, barred))
    line = passkey_of(visit, keys)
    answer = Assertion(*(visit.form.get(name, "") for name in _SIGNING_FIELDS))
    try:
        outcome = act(Passkey(line, answer if answer.credential else None) if line else None)
    except SignatureNeeded as needed:
        return _ask_for_signature(visit, needed.draft, what.words, retry=bool(answer.credential))
    except (NotAllowed, InputError) as refusal:
        if {"store", "ledger"} & set(refusal.keys):
            raise
        # The page must show the ledger as the refusal saw it.
        fresh = replace(visit)
        if what.is_just_recorded(fresh):
            return RedirectResponse(f"{then}?recorded", 303)
        return again(fresh, _status(refusal), Notice("bad", NOT_RECORDED, _in_words(fresh, refusal)))
    if outcome.warning:
        visit.site.say(f"Warning: {outcome.warning}")
    after = BackgroundTask(visit.site.decided, outcome.run)
    return RedirectResponse(f"{then}?recorded{'&mlflow' * bool(outcome.warning)}", 303, background=after)


def _status(refusal: NotAllowed | InputError) -> int:
    return 409 if isinstance(refusal, Stale) else 403 if isinstance(refusal, NotAllowed) else 422


def _in_words(visit: Visit, refusal: NotAllowed | InputError) -> str:
    if "waive" in refusal.keys:
        return "This model did not pass. To approve it all the same, tick the box that waives the verdict."
    said = visit.wording.text(str(refusal))
    return said if said.startswith(visit.person.name) else visit.wording.sentence(said)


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
        what=what,
        name=draft.name,
        fields=visit.form | {"credential": "", "at": draft.at, "previous": draft.previous},
        options=options_to_json(options),
        notice=Notice("doubt", "Please sign once more", why) if retry else None,
    )
