"""What ingest and the representation checks found out about a data set."""

from typing import Literal, NotRequired, TypedDict

from fairness_lib.statements import Text

FeatureKind = Literal["number", "date", "category"]
# An attribute, one of its groups, the rows of that which were read, and those that `exclude` lists.
LeftOut = tuple[str, str, int, int]


class FileRecord(TypedDict):
    name: str
    sha256: str
    # Of a database's rows, whose hash is then the same in any order.
    query: NotRequired[str]


class RowsRead(TypedDict):
    read: int
    excluded: int


class RowCounts(RowsRead):
    development: int
    test: int
    # Of the development and test rows, those with no label. Runs of the first release left them out.
    unlabelled: NotRequired[int]


class SeenRecord(TypedDict):
    blank: float
    low: float | None
    high: float | None
    places: int


class WrittenRecord(TypedDict):
    decimal: str
    percent: bool
    pattern: str | None
    order: str | None
    last_year: int | None


class FeatureRecord(TypedDict):
    name: str
    kind: FeatureKind
    categories: list[str]
    # The first release kept neither.
    seen: NotRequired[SeenRecord]
    written: NotRequired[WrittenRecord]
    exact: NotRequired[bool]


class UnlabelledShares(TypedDict):
    read: float
    wanted: float
    # The rows that `wanted` is a share of, and the unlabelled among them that were left out all the same.
    rows: int
    left_out: int


CellKind = Literal["number", "whole", "flag", "text", "time"]


class Repeats(TypedDict):
    """Of some rows that a function was asked about again, how many got another answer."""

    rows: int
    # In the same batches, by a new process.
    again: int
    # In another order and other batches.
    regrouped: int


class FunctionPaper(TypedDict):
    """What a bundle holds of the team's function, which is none of its code."""

    folder: str
    # Of its source and its `files`, by their paths from the folder.
    hashes: dict[str, str]
    columns: dict[str, CellKind]
    # The column from which the stored model reads its answers.
    answer: str
    # Made-up rows, and its answers to them unless it does not repeat itself.
    probes: dict[str, list[object]]
    answers: list[float] | None


class FittedRecord(TypedDict):
    """A model that was fitted elsewhere, and what the policy declares of the rows that trained it."""

    source: str
    format: str
    sha256: str
    # The rows kept out of the test as declared to have trained it. Null where nothing is declared.
    trained_rows: int | None
    # The rows on which it gave the team's own scores. Absent where the policy names none.
    reproduced_rows: NotRequired[int]
    # In that case, the call by which the team gets them.
    scoring: NotRequired[str]
    # Of a function: how well it repeats itself, the hashes of its files, and one of all its answers.
    repeats: NotRequired[Repeats]
    files: NotRequired[dict[str, str]]
    answers: NotRequired[str]


class Period(TypedDict):
    """The first and the last day, as ISO dates."""

    first: str
    last: str


class TestShare(TypedDict):
    """The share of rows that is tested on, where the policy leaves it to be planned, and why it is so."""

    share: float
    reason: Text


class Guesses(TypedDict, total=False):
    """What the rows suggest, and the policy does not say."""

    # What showed that rows share a person.
    repeated_people: Text
    # Each attribute's values that seem to mean "unknown".
    unknown_codes: dict[str, list[str]]
    # Legitimate factors that were cut into fifths, though their numbers may be codes.
    codes_in_fifths: list[str]


class DataFacts(Guesses):
    rows: RowCounts
    # The number of rows left out, by reason.
    excluded: dict[str, int]
    schema: list[FeatureRecord]
    # The column that identifies rows, if any does.
    keyed_by: str | None
    notes: list[Text]
    label_values: NotRequired[list[str]]
    # Where any row has no label: their share of those old enough to have one, before and after `exclude`.
    unlabelled: NotRequired[UnlabelledShares]
    # With `exclude`: what its columns hold in the rows kept, and how it falls on each group.
    audited_values: NotRequired[dict[str, list[str]]]
    left_out: NotRequired[list[LeftOut]]
    # Whether the policy names a `time` column, even if it is blank.
    timed: NotRequired[bool]
    labels_missing_at_random: NotRequired[bool]
    # Where a share of the rows was drawn for the test.
    test_share: NotRequired[float]
    fitted: NotRequired[FittedRecord]
    # Whether a fitted model is only judged, so that no row is needed for training.
    judged_only: NotRequired[bool]
    # The rows that the policy declares to have trained it. Absent where it declares nothing.
    trained_rows: NotRequired[int]


class CheckResult(TypedDict):
    """The outcome of a data check or of a guard."""

    name: str
    status: Literal["pass", "warn", "fail"]
    detail: Text
    # The features or columns at fault, where the gate tells a new warning from a known one.
    about: NotRequired[list[str]]


class LabelSummary(TypedDict):
    rows: int
    mean: float
    variance: float
    attribute: str
    group: str
    what: str


class Distribution(TypedDict):
    """One feature in the training data, as `bin_counts` counts it by these edges or categories' codes."""

    feature: str
    edges: list[float]
    codes: list[int]
    counts: list[int]


class Profile(TypedDict):
    """What later runs compare their data with. It holds no person's row."""

    labels: list[LabelSummary]
    features: dict[str, FeatureKind]
    # Earlier releases did not keep it.
    seen: NotRequired[dict[str, SeenRecord]]
    # How a yes-or-no label was spelled.
    label_values: NotRequired[list[str]]
    # Added in the bundle, for monitoring.
    distributions: NotRequired[list[Distribution]]
    # Added in the bundle: the columns of `exclude` without which the model does not decide, and their values.
    knockouts: NotRequired[list[str]]
    audited_values: NotRequired[dict[str, list[str]]]
    # The time of the newest labelled row, in days from 1970.
    newest_day: NotRequired[float]
    # Added on reading: the `newest_day` of the last version that a person approved in spite of drift.
    drift_accepted_until: NotRequired[float]


class Checked(TypedDict):
    """The result of the checks. There is no profile where one failed."""

    checks: list[CheckResult]
    profile: Profile | None
    # The hash of the team's own suite.
    suite: NotRequired[str | None]


class FeatureSummary(TypedDict):
    name: str
    kind: FeatureKind


class GroupSize(TypedDict):
    by: list[str]
    group: list[str]
    rows: int


class RuleNeed(TypedDict):
    """Whether there are rows enough to settle a rule. `rows_needed` is null where no number is known."""

    description: str
    rows_needed: float | None
    rows_available: int
    enough: bool


class Readiness(TypedDict):
    """Whether a policy fits its data, as `fairgate check` prints it."""

    name: str
    ready: bool
    # What the policy serves. An audit splits no rows, and has no features and no checks.
    command: Literal["run", "audit"]
    rows: RowCounts | RowsRead
    features: list[FeatureSummary]
    groups: list[GroupSize]
    rules: list[RuleNeed]
    test_share: NotRequired[TestShare]
    checks: list[CheckResult]
    notes: list[Text]


def names_with(status: str, results: list[CheckResult]) -> list[str]:
    """Return the names of the checks or guards that ended with this status."""
    return [result["name"] for result in results if result["status"] == status]
