"""The remedy for each source of bias that was found, as far as the policy allows one."""

from typing import cast

from fairness_lib.diagnosis.findings import in_words
from fairness_lib.policy.allowed_methods import obstacle
from fairness_lib.policy.methods import remedies_for
from fairness_lib.policy.schema import Policy
from fairness_lib.records.diagnosis import BiasFinding, MeasurementEvidence, Remedy
from fairness_lib.text import match_key


def choose_remedies(findings: list[BiasFinding], policy: Policy) -> list[Remedy]:
    """Return, for each finding, the methods that answer it, or why the policy lets none run."""
    remedies: list[Remedy] = []
    for finding in findings:
        reasons = {name: _why_not(name, finding, policy) for name in remedies_for(finding["source"])}
        methods = [name for name, reason in reasons.items() if reason is None]
        barred = None if methods else next(iter(reasons.values()))
        remedies.append(
            {
                "source": finding["source"],
                "attribute": finding["attribute"],
                "methods": methods,
                "barred": barred,
            }
        )
    return remedies


def _why_not(method: str, finding: BiasFinding, policy: Policy) -> str | None:
    if not any(finding["attribute"] in rule.by for rule in policy.rule):
        return f"no rule is by {finding['attribute']}."
    if problem := obstacle(method, policy):
        return problem
    if finding["source"] == "measurement":
        features = cast(MeasurementEvidence, finding["evidence"])["features"]
        kept = set(map(match_key, (*policy.data.legitimate, *policy.model.keep)))
        if not features:
            return "no one feature was found to be recorded differently."
        if kept.issuperset(map(match_key, features)):
            return f"the policy keeps {in_words(features)}, under model.keep or data.legitimate."
    listed = policy.mitigation.methods
    if listed is not None and method not in listed:
        return f"{method} is not in the policy's own list of methods."
    return None
