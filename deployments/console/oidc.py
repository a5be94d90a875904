"""Signing in with a company's OpenID provider. Authlib speaks the protocol, and checks the tokens."""

import secrets
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.concurrency import run_in_threadpool

from fairgate.deployments.console.pages import Notice
from fairgate.deployments.console.settings import Oidc
from fairgate.deployments.console.signing_in import admit, own_page, sign_in_page
from fairgate.deployments.console.site import Site
from fairness_lib.errors import InputError
from fairness_lib.governance.approvals import MAX_NAME, checked_name
from fairness_lib.governance.identity import person
from fairness_lib.storage.tickets import Holder

_SECONDS_TO_SIGN_IN = 600


def install(app: FastAPI, site: Site, settings: Oidc) -> None:
    """Add the routes that lead to the provider and back."""
    try:
        from authlib.integrations.base_client import OAuthError
        from authlib.integrations.starlette_client import OAuth
        from httpx2 import HTTPError
        from starlette.middleware.sessions import SessionMiddleware
    except ImportError:
        raise InputError("OpenID Connect needs an extra: pip install 'fairgate[oidc]'") from None
    scope = " ".join(dict.fromkeys(["openid", *settings.scopes]))
    provider = OAuth().register(
        "provider",
        client_id=settings.client_id,
        client_secret=settings.client_secret,
        server_metadata_url=f"{settings.issuer.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={"scope": scope, "code_challenge_method": "S256", "timeout": 15},
    )
    # This cookie holds only a sign-in that is under way.
    app.add_middleware(
        SessionMiddleware,
        secret_key=secrets.token_hex(32),
        session_cookie=f"{site.cookie}-oidc",
        max_age=_SECONDS_TO_SIGN_IN,
        https_only=site.secure,
    )
    failures = (OAuthError, HTTPError, ValueError, KeyError, RuntimeError)

    def failed(request: Request, error: Exception, status: int) -> Response:
        site.say(f"Warning: console: signing in at {settings.issuer} failed: {error!r:.300}")
        why = "It was cancelled or took too long, or the company's service has a fault. Try again."
        return sign_in_page(request, status, Notice("bad", "Signing in did not work", why))

    @app.get("/oidc/start")
    async def start(request: Request) -> Response:
        request.session["next"] = own_page(request.query_params.get("next"))
        try:
            return await provider.authorize_redirect(request, f"{site.url}/oidc/callback")
        except failures as error:
            return failed(request, error, 502)

    @app.get("/oidc/callback")
    async def finish(request: Request) -> Response:
        try:
            issuer = {"iss": {"essential": True, "values": [settings.issuer]}}
            token = await provider.authorize_access_token(request, claims_options=issuer)
            # Some providers put the address and the groups in the ID token, and others only here.
            more = (
                await provider.userinfo(token=token)
                if "userinfo_endpoint" in provider.server_metadata
                else {}
            )
            holder = holder_of({**more, **token["userinfo"]}, settings)
        except failures as error:
            return failed(request, error, 401)
        if holder is None:
            why = "You signed in, but are not listed as a reviewer or a viewer. Ask whoever runs the console."
            site.say(f"console: {token['userinfo']['sub']} has no listed group or verified, listed address.")
            return sign_in_page(request, 403, Notice("bad", "Your account has no access", why))
        secret, _ = await run_in_threadpool(site.tickets.issue, "session", holder, site.session_length)
        return admit(site, secret, own_page(request.session.pop("next", None)))


def holder_of(claims: Mapping[str, Any], settings: Oidc) -> Holder | None:
    """Return who the provider says this is, or None if the settings give them no role."""
    verified = claims.get("email_verified", settings.trust_addresses) in (True, "true")
    address = str(claims["email"]) if verified and claims.get("email") else None
    given = claims.get(settings.groups_claim) or []
    groups = list(map(str, given if isinstance(given, list) else [given]))
    if (role := settings.role_of(address, groups)) is None:
        return None
    known = (address, claims.get("preferred_username"), claims.get("name"), claims.get("email"))
    names = [checked_name(str(each)[:MAX_NAME]) for each in known if each and person(str(each))]
    name, *others = dict.fromkeys(names or [checked_name(claims["sub"][:MAX_NAME])])
    return {
        "name": name,
        "role": role,
        "sign_in": {"method": "oidc", "issuer": settings.issuer, "subject": claims["sub"], "names": others},
        "address": address,
        "groups": groups,
    }
