"""Who decided and how they were known, and who still must, in words."""

from urllib.parse import urlsplit

from fairness_lib.policy.training import IDENTITY_NEEDED
from fairness_lib.records.ledger import Event, SignIn
from fairness_lib.records.run import RunRecord
from fairness_lib.report.formatting import some


def happening(event: Event) -> str:
    if event.get("lapsed"):
        return "An approval that lapsed when its key was unpinned"
    return {
        "run": "Run recorded",
        "approve": "Approved, with a waiver" if event["waived"] else "Approved",
        "reject": "Rejected",
        "publish": f"Version {event['version']} published",
        "rollback": f"Rolled back to version {event['version']}",
        "suspend": f"Version {event['version']} suspended",
        "resume": f"Resuming version {event['version']} approved",
        "acknowledge": "Alarms acknowledged",
        "recover": "Lost entries recovered",
        "erase": "People's rows erased",
        "approvers": "Approvers' keys set",
    }.get(event["kind"], event["kind"].capitalize())


def how_known(event: Event) -> str:
    """Say how an event's person was identified, with all that an auditor could follow up."""
    identity, sign_in = event["identity"] or "", event.get("sign_in")
    if sign_in is None:
        return identity
    if sign_in["method"] == "invited":
        how = f"invited by {sign_in['invited_by']}"
    else:
        how = f"oidc: {sign_in['subject']} at {sign_in['issuer']}"
    return f"signed; {how}" if identity == "signed" else how


def sign_in_in_words(sign_in: SignIn) -> str:
    if sign_in["method"] == "invited":
        return f"an invitation from {sign_in['invited_by']}"
    return f"a company account at {urlsplit(sign_in['issuer']).hostname}"


def how_known_in_words(event: Event) -> str:
    """Say how an event's person was identified, for a reviewer."""
    signed_in = f"in with {sign_in_in_words(event['sign_in'])}" if "sign_in" in event else ""
    if event["identity"] == "signed":
        return f"Signed with a pinned key{signed_in and f', and signed {signed_in}'}"
    if signed_in:
        return f"Signed {signed_in}"
    return "Name as typed, not checked" if event["identity"] == "self-declared" else ""


def quorum_in_words(run: RunRecord) -> list[str]:
    """Say who must approve a waiting run, where one person's word is not enough."""
    if (quorum := run.get("quorum")) is None:
        return []
    said = []
    if quorum["approvers"] > 1:
        so_far = some(run.get("approved_by", []), 10)
        said.append(
            f"It takes {quorum['approvers']} approvals" + (f", and has that of {so_far}." if so_far else ".")
        )
    if quorum["identity"] != "self-declared":
        said.append(f"A decision counts only from {IDENTITY_NEEDED[quorum['identity']]}.")
    return said


def needs_the_console(run: RunRecord) -> bool:
    """Return whether no command or form can decide on a run, since they sign nobody in."""
    return not run["signers"] and "quorum" in run and run["quorum"]["identity"] != "self-declared"
