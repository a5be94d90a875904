"""How a run's evidence departs from that of the versions before it, in ways that its verdict cannot show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fairness_lib.audit.shortfall import falls_short
from fairness_lib.records.audit import FinalAudit
from fairness_lib.records.data import CheckResult, names_with
from fairness_lib.records.run import RunDraft
from fairness_lib.report.formatting import named, some
from fairness_lib.text import UNKNOWN, match_key

# Checks whose warning leaves the decision to a person, unless a precedent had it about the same thing.
_DOUBTS = {
    "label_leak": "A check warns of a feature that gives the label away",
    "attribute_leak": "A check warns of a feature that gives a group away",
    "excluded_unlabelled": "A check warns that rows with no label, who may be the refused, are left out by",
}
# A group has dropped out where under this part of it is left.
GROUP_KEPT = 1 / 2


@dataclass(frozen=True)
class Precedent:
    """What a published version was judged on."""

    version: int
    checks: list[CheckResult]
    final: FinalAudit
    run: RunDraft


def departures(run: RunDraft, precedents: Sequence[Precedent]) -> Iterator[str]:
    """Yield each departure that a person must decide on. `precedents` start with the live version."""
    for name, doubt in _DOUBTS.items():
        known = {match_key(each) for earlier in precedents for each in _warned_of(earlier.checks, name)}
        if new := [each for each in _warned_of(run["checks"], name) if match_key(each) not in known]:
            yield f"{doubt}: {some(new)}."
    if precedents and "fitted" in run:
        yield from _of_a_new_file(run, precedents[0])
    if final := run["final"]:
        for compare in (_lost_groups, _lost_unlabelled):
            yield from [loss for earlier in precedents if (loss := compare(final, earlier))][:1]


def _of_a_new_file(run: RunDraft, live: Precedent) -> Iterator[str]:
    """Yield what a new fitted model changes that, in the policy, would need a second person."""
    if "schema" in names_with("warn", run["checks"]):
        yield f"The fitted model reads other features than version {live.version} does."
    tables = (run["policy"]["decisions"], live.run["policy"]["decisions"])
    until, before = (each["trained_until"] if each else None for each in tables)
    if until and until == before and run["hashes"].get("fitted") != live.run["hashes"].get("fitted"):
        yield (
            f"The fitted model is not that of version {live.version}, but the policy still says that its "
            f"training ended on {until}. If it did not, these rows flatter it."
        )


def _warned_of(checks: list[CheckResult], name: str) -> list[str]:
    return [each for check in checks if check["name"] == name for each in check.get("about", ())]


def _lost_groups(final: FinalAudit, earlier: Precedent) -> str | None:
    """Name the groups that were judged, and are now gone or nearly so. A pass says nothing of them."""

    def key(by: list[str], group: list[str]) -> frozenset[tuple[str, str]]:
        return frozenset(zip(by, map(match_key, group), strict=True))

    sizes = {key(each["by"], each["group"]): each["rows"] for each in final["groups"]}
    lost = [
        named(each["by"], each["group"])
        for each in earlier.final["groups"]
        if each["judged"] and UNKNOWN not in each["group"] and _is_ruled(each["by"], final)
        if (found := sizes.get(key(each["by"], each["group"]), 0)) == 0 < each["rows"]
        or falls_short(found, final["rows"], each["rows"] / earlier.final["rows"], GROUP_KEPT)
    ]
    if not lost:
        return None
    return f"Version {earlier.version} was judged on {some(lost)}, whose share has since collapsed."


def _is_ruled(by: list[str], audit: FinalAudit) -> bool:
    return any(by == rule["by"] or (len(by) == 1 and by[0] in rule["by"]) for rule in audit["rules"])


def _lost_unlabelled(final: FinalAudit, earlier: Precedent) -> str | None:
    then, now = earlier.final.get("unlabelled"), final.get("unlabelled")
    if not then or not then["one_sided"] or not then["of"]:
        return None
    found, rows = (now["rows"], now["of"]) if now else (0, final["rows"])
    if not falls_short(found, rows, share := then["rows"] / then["of"]):
        return None
    return (
        f"Rows with no label were {share:.0%} of the audit of version {earlier.version}, and are "
        f"{found / rows:.0%} of this one, so the data may have lost the people who were refused."
    )
