"""Commands that start the reviewers' site, and say who may enter it."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fairgate.deployments.cli.common import (
    DEFAULT_STORE,
    JsonOption,
    LedgerOption,
    StoreOption,
    close_flow_runs,
    open_store,
    show_result,
    store_option,
    tell,
)
from fairness_lib.errors import InputError, suggestion
from fairness_lib.limits import DEFAULT_CONSOLE_PORT
from fairness_lib.text import count

if TYPE_CHECKING:
    from fairgate.deployments.console.access import Admission, Invitation

INVITATION_LASTS = "1 hour"
UrlOption = Annotated[
    str | None,
    typer.Option(
        "--url", envvar="FAIRGATE_CONSOLE_URL", metavar="BASE", help="The console's public address."
    ),
]
ConfigOption = Annotated[
    Path | None,
    typer.Option(
        "--console-config",
        envvar="FAIRGATE_CONSOLE_CONFIG",
        metavar="FILE",
        help="The console's settings: its address, sessions and OpenID Connect.",
    ),
]


def console(
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="0 takes any free port.")
    ] = DEFAULT_CONSOLE_PORT,
    host: Annotated[str, typer.Option(help="The interface to listen on.")] = "127.0.0.1",
    url: UrlOption = None,
    config: ConfigOption = None,
    guest: Annotated[
        str | None, typer.Option("--invite", metavar="NAME", help="Also print a link that signs NAME in.")
    ] = None,
    store: StoreOption = DEFAULT_STORE,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Serve the site on which reviewers read the evidence, approve, reject and roll back."""
    from fairgate.deployments.console import access
    from fairgate.deployments.console.server import Console, listen
    from fairgate.deployments.console.settings import load_settings
    from fairness_lib.governance.approvals import author_or_user
    from fairness_lib.storage.store import Store

    settings = load_settings(config, url)
    if guest is not None and not settings.invites:
        raise InputError(f"{config}: these settings allow no invitations.")
    with listen(host, port, settings) as listener:
        if not open_store(store, ledger).exists:
            tell(f"There was no store at {store}, so the console starts with an empty one.")
        opened = Store.open(store, ledger, create=True)
        site = Console(opened, settings, listener, tell, partial(close_flow_runs, opened))
        link, lines = None, [f"The console is at {site.url}"]
        if guest is not None:
            link = access.invite(opened, guest, "reviewer", author_or_user(None), site.url, INVITATION_LASTS)
            lines.append(_link_in_words(link))
        elif settings.invites:
            lines.append(f"To let someone in: fairgate invite NAME{store_option(store)}")
        document = {"url": site.url, "store": opened.location, "invitation": link}
        show_result(document, "\n".join([*lines, "Ctrl-C stops it."]), as_json)
        site.run()


def invite(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The person, as the ledger will name them.")],
    url: UrlOption = None,
    viewer: Annotated[bool, typer.Option("--viewer", help="They may read, and not decide.")] = False,
    expires: Annotated[str, typer.Option(help="How long the link works, up to 7 days.")] = INVITATION_LASTS,
    by: Annotated[str | None, typer.Option(help="Who invites. By default, the system user.")] = None,
    store: StoreOption = DEFAULT_STORE,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print a link that signs one person in to the console, once."""
    from fairgate.deployments.console import access
    from fairgate.deployments.console.settings import checked_url
    from fairness_lib.governance.approvals import author_or_user
    from fairness_lib.jobs.links import console_url, takes_no_invitations

    opened = open_store(store, ledger)
    base = checked_url(url or console_url(opened.folder))
    if takes_no_invitations(opened.folder, base):
        raise InputError(
            f"the console at {base} takes no invitations. Set invitations = true in its settings."
        )
    link = access.invite(opened, name, "viewer" if viewer else "reviewer", author_or_user(by), base, expires)
    show_result(link, _link_in_words(link), as_json)


def sessions(
    store: StoreOption = DEFAULT_STORE, ledger: LedgerOption = None, as_json: JsonOption = False
) -> None:
    """List who is signed in to the console, and the invitations that are not yet used."""
    from fairgate.deployments.console import access

    found = access.admitted(open_store(store, ledger))
    text = "\n".join(map(_admission_line, found)) or "Nobody is signed in or invited."
    show_result({"sessions": found}, text, as_json)


def revoke(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="The person to sign out.")] = None,
    everyone: Annotated[bool, typer.Option("--all", help="Sign everyone out.")] = False,
    store: StoreOption = DEFAULT_STORE,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """End a person's sessions in the console at once, and withdraw their invitations."""
    from fairgate.deployments.console import access

    if everyone == (name is not None):
        raise InputError("give either a name or --all.")
    ended = access.revoke(opened := open_store(store, ledger), name)
    if name is not None and not ended:
        known = dict.fromkeys(each["name"] for each in access.admitted(opened))
        tell(f"{name} is neither signed in nor invited. {suggestion(name, known)}")
    kinds = [each["kind"] for each in ended]
    counts = " and ".join(count(kinds.count(kind), kind) for kind in ("session", "invitation"))
    show_result({"revoked": ended}, f"Ended {counts}.", as_json)


def _until(expires: str) -> str:
    return f"until {datetime.fromisoformat(expires):%Y-%m-%d %H:%M} UTC"


def _link_in_words(link: "Invitation") -> str:
    who = f"{link['name']} in as a {link['role']}"
    return f"This link signs {who}, once, {_until(link['expires'])}:\n{link['url']}"


def _admission_line(each: "Admission") -> str:
    from fairness_lib.report.sections.deciders import sign_in_in_words

    state = "signed in with" if each["kind"] == "session" else "has not used"
    how = sign_in_in_words(each["sign_in"])
    return f"{each['name']} ({each['role']}) {state} {how}, {_until(each['expires'])}"


COMMANDS: list[Callable[..., None]] = [console, invite, sessions, revoke]
