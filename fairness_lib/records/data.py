"""What ingest and the representation checks found out about a data set."""

from typing import Literal, TypedDict

FeatureKind = Literal["number", "date", "category"]


class FileRecord(TypedDict):
    name: str
    sha256: str


class RowCounts(TypedDict):
    read: int
    excluded: int
    development: int
    test: int


class FeatureRecord(TypedDict):
    name: str
    kind: FeatureKind
    categories: list[str]


class DataFacts(TypedDict):
    rows: RowCounts
    # The number of rows left out, by reason.
    excluded: dict[str, int]
    schema: list[FeatureRecord]
    # The column that identifies rows, if any does.
    keyed_by: str | None
    notes: list[str]


class CheckResult(TypedDict):
    """The outcome of a data check or of a guard."""

    name: str
    status: Literal["pass", "warn", "fail"]
    detail: str


class LabelSummary(TypedDict):
    rows: int
    mean: float
    variance: float
    attribute: str
    group: str
    what: str


class Profile(TypedDict):
    """What later runs compare their data with. It holds no person's row."""

    labels: list[LabelSummary]
    features: dict[str, FeatureKind]


class Checked(TypedDict):
    """The result of the checks. There is no profile where one failed."""

    checks: list[CheckResult]
    profile: Profile | None


def names_with(status: str, results: list[CheckResult]) -> list[str]:
    """Return the names of the checks or guards that ended with this status."""
    return [result["name"] for result in results if result["status"] == status]
