"""What a pass rests on that no data can show. Whoever signs it accepts these."""

from collections.abc import Iterator

import numpy as np

from fairness_lib.audit.drift import QUARTER, newest
from fairness_lib.audit.evidence import Evidence
from fairness_lib.statements import Statement, statement
from fairness_lib.text import UNKNOWN


def assumptions(evidence: Evidence) -> Iterator[Statement]:
    """Yield the assumptions of a pass on this evidence, and none that its rules can do without."""
    rows, rules = evidence.rows, evidence.rules
    yield statement("assumes_everyone")
    if evidence.excluded_by:
        yield statement("assumes_rightly_excluded", columns=evidence.excluded_by)
    yield statement("assumes_independent_rows" if rows.clusters is None else "assumes_independent_units")
    if rows.labels is not None and any(rule.info.needs_labels for rule in rules):
        yield statement("assumes_fair_labels")
        if np.isnan(rows.labels).any():
            yield statement("assumes_labels_at_random")
    ruled = [name for name in rows.groups if any(name in rule.by for rule in rules)]
    if blank := [name for name in ruled if (rows.groups[name] == UNKNOWN).any()]:
        yield statement("assumes_unknown_alike", attributes=blank)
    if estimated := [name for name in rows.memberships if any(name in rule.by for rule in rules)]:
        yield statement("assumes_random_sample", attributes=estimated)
    if factors := list(dict.fromkeys(name for rule in rules for name in (*rule.given, *rule.within))):
        yield statement("assumes_legitimate", columns=factors)
    if evidence.fitted:
        yield statement("assumes_unseen")
    days = evidence.timeline.rows.days if evidence.timeline else None
    if days is not None and newest(days, QUARTER).any() and not all(r.info.needs_features for r in rules):
        yield statement("assumes_newest_quarter")
    # Only a model has a population behind its audited rows, and people still to decide on.
    if evidence.population:
        yield statement("assumes_no_change")
