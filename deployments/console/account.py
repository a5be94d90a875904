"""A person's own page: how they are signed in, and making a passkey."""

import json
from urllib.parse import urlsplit

from fastapi import APIRouter, Response

from fairgate.deployments.console.deciding import passkey_of
from fairgate.deployments.console.pages import Notice
from fairgate.deployments.console.visits import SignedIn, Visit
from fairness_lib.policy.keys import PublicPasskey, webauthn_errors
from fairness_lib.report.sections.policy_change import key_in_words

routes = APIRouter(prefix="/account")


@routes.get("")
def account(visit: SignedIn) -> Response:
    return _page(visit)


@routes.post("")
def make_passkey(visit: SignedIn) -> Response:
    """Turn a new passkey into a line for a policy. It counts for nothing until that line is pinned."""
    from webauthn import verify_registration_response

    try:
        made = verify_registration_response(
            credential=visit.form.get("credential", ""),
            expected_challenge=visit.token.encode(),
            expected_rp_id=_host(visit),
            expected_origin=visit.site.origin(visit.request),
            require_user_verification=True,
        )
    except webauthn_errors():
        why = "The device's answer could not be checked. It must ask for a PIN, a fingerprint or a face."
        return _page(visit, 422, Notice("bad", "No passkey was made", why))
    line = PublicPasskey(_host(visit), made.credential_id, made.credential_public_key).line
    notice = Notice("good", "Your passkey is made", f"Policies will show it as the {key_in_words(line)}.")
    return _page(visit, 200, notice, f'{json.dumps(visit.person.name, ensure_ascii=False)} = "{line}"')


def _host(visit: Visit) -> str:
    return urlsplit(visit.site.origin(visit.request)).hostname or ""


def _page(visit: Visit, status: int = 200, notice: Notice | None = None, line: str = "") -> Response:
    from webauthn import generate_registration_options, options_to_json
    from webauthn.helpers.structs import AuthenticatorSelectionCriteria, UserVerificationRequirement

    # The user's id is random each time. With a fixed one, a device would overwrite a passkey that is pinned.
    options = generate_registration_options(
        rp_id=_host(visit),
        rp_name="fairgate",
        user_name=visit.person.name,
        challenge=visit.token.encode(),
        authenticator_selection=AuthenticatorSelectionCriteria(
            user_verification=UserVerificationRequirement.REQUIRED
        ),
    )
    models = visit.standing.models.values()
    pinned = [(model, key_in_words(own)) for model in models if (own := passkey_of(visit, model.keys))]
    return visit.page(
        "account.html",
        status,
        tab="account",
        notice=notice,
        options=options_to_json(options),
        line=line,
        pinned=pinned,
    )
