"""A trial of a policy, which no ledger holds."""

from typing import Literal

from fairness_lib.records.audit import Verdict
from fairness_lib.records.run import RunDraft


class TrialRecord(RunDraft):
    """What the stages found, and what the gate would say of it. It has no id, status or version."""

    trial: Literal[True]
    verdict: Verdict | None
    refused: bool
