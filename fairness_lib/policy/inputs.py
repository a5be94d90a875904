"""The tables of a policy that describe the data: [data], [sensitive] and [decisions]."""

import codecs
from collections.abc import Callable
from datetime import date
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from fairness_lib.errors import listing
from fairness_lib.policy.metrics import DecisionKind
from fairness_lib.policy.section import Duration, Number, PolicyTable, Several, Share, Value, later_key
from fairness_lib.policy.steps import Levels, Stages, Step, steps_of
from fairness_lib.text import match_key

USUAL_TEST_SHARE = 0.2


def _rising(edges: tuple[float, ...]) -> tuple[float, ...]:
    if list(edges) != sorted(set(edges)):
        raise ValueError("the edges of bands must rise")
    return edges


Edges = Annotated[Several[Number], AfterValidator(_rising)]


class FileFormat(PolicyTable):
    """How files are spelled. Most keys are needed only where a file is ambiguous."""

    columns: Several[str] = ()
    missing: Several[Value] = ()
    separator: Annotated[str, Field(pattern=r"^[\t -!#-~]$")] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    skip_rows: Annotated[int, Field(ge=0, le=1000)] = 0
    comment: Annotated[str, Field(min_length=1)] | None = None
    date_format: str | None = None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str) -> str:
        try:
            "text".encode(encoding)
        except (LookupError, ValueError):
            raise ValueError(f"{encoding!r} is not a text encoding; try 'cp1252' or 'utf-16'") from None
        return codecs.lookup(encoding).name


class Data(FileFormat):
    """[data]: where the rows are, which column has which job, and how test rows are chosen."""

    source: Annotated[Several[str], Field(min_length=1)]
    query: str | None = later_key(None)
    label: str | None = None
    favourable: Several[Value] = ()
    better: Literal["higher", "lower"] | None = None
    drop: Several[str] = ()
    features: Several[str] | None = None
    categorical: Several[str] = ()
    bands: dict[str, Edges] = later_key({})
    legitimate: Several[str] = ()
    exclude: dict[str, Several[Value]] = Field(default_factory=dict)
    known_later: Several[str] = later_key(())
    # False says that each row is a different person.
    id: str | Literal[False] | None = None
    row_id: str | None = None
    cluster: str | None = later_key(None)
    pair: str | None = later_key(None)
    weight: str | None = None
    count: str | None = later_key(None)
    time: str | None = None
    window: Duration | None = None
    max_rows: Annotated[int, Field(ge=1000)] | None = later_key(None)
    split: str | None = None
    test: Literal["hash", "latest"] = "hash"
    test_share: Annotated[Number, Field(gt=0, lt=1)] | Literal["auto"] = USUAL_TEST_SHARE
    test_from: date | None = later_key(None)
    labels_missing_at_random: bool = later_key(False)
    keep_for: Duration | None = later_key(None)

    @field_validator("test_share", mode="wrap")
    @classmethod
    def _a_share_or_auto(cls, given: object, validate: Callable[[object], object]) -> object:
        try:
            return validate(given)
        except ValueError:
            raise ValueError('give a share between 0 and 1, such as 0.3, or "auto"') from None

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.favourable and self.better:
            raise ValueError("set favourable for a yes-or-no label or better for a numeric one, not both")
        if self.label is not None and not (self.favourable or self.better):
            raise ValueError("list in favourable the label values that help a person, or set better")
        if self.favourable and self.label is None:
            raise ValueError("favourable lists values of the label, so set label")
        if self.labels_missing_at_random and not self.favourable:
            raise ValueError("labels_missing_at_random is for a yes-or-no label: set label and favourable")
        if not set(map(match_key, self.known_later)) <= set(map(match_key, self.exclude)):
            raise ValueError("known_later names columns of exclude that are not known when deciding")
        if any(not edges or name in self.categorical for name, edges in self.bands.items()):
            raise ValueError("a column of bands needs edges, such as [600, 700], and is not categorical")
        if self.count and (self.id or self.row_id or self.pair):
            raise ValueError("under count a row stands for several people, so it has no id, row_id or pair")
        if self.features is not None and self.drop:
            raise ValueError("set features or drop, not both")
        if self.time is None and (self.window or self.test == "latest"):
            raise ValueError('window and test = "latest" need a time column')
        if self.test_from and self.test != "latest":
            raise ValueError('test_from is the first day of a test on the newest rows: set test = "latest"')
        if self.split and self.test == "latest":
            raise ValueError('set split or test = "latest", not both')
        return self

    @property
    def kind(self) -> DecisionKind:
        return DecisionKind.of(regression=self.better is not None)

    @property
    def links(self) -> dict[str, str]:
        """The columns that link different people's rows, by their key."""
        return {key: name for key, name in (("cluster", self.cluster), ("pair", self.pair)) if name}


class Attribute(PolicyTable):
    """One entry of [sensitive]: how each row's group is read, or estimated."""

    column: str | None = None
    cut_at: Edges = ()
    groups: dict[str, Several[Value]] = Field(default_factory=dict)
    probabilities: dict[str, str] = Field(default_factory=dict)
    related: Several[str] = ()
    feature: bool = False
    population: dict[str, Share] = Field(default_factory=dict)
    missing: Several[Value] = later_key(())
    real: Several[Value] = later_key(())
    random_sample: str | None = later_key(None)

    @model_validator(mode="after")
    def _one_way_to_group(self) -> Self:
        if sum(map(bool, (self.cut_at, self.groups, self.probabilities, self.related))) > 1:
            raise ValueError("set only one of cut_at, groups, probabilities and related")
        values = [key for members in self.groups.values() for key in set(map(match_key, members))]
        if twice := sorted({value for value in values if values.count(value) > 1}):
            raise ValueError(f"{listing(twice)} is in more than one group")
        if both := sorted({*values, *map(match_key, self.real)} & set(map(match_key, self.missing))):
            raise ValueError(f"{listing(both)} cannot be missing, and also real or in a group")
        if self.random_sample and not self.probabilities:
            raise ValueError(
                "random_sample corrects probabilities, so set those too. With none, name the column in column"
            )
        columns = set(map(match_key, self.probabilities.values()))
        if self.random_sample and match_key(self.random_sample) in columns:
            raise ValueError("random_sample is a column of true groups, and cannot also hold probabilities")
        if (self.missing or self.real) and not (self.measured or self.random_sample):
            raise ValueError("missing and real list values of a column, and this attribute has none")
        if len(self.probabilities) == 1:
            raise ValueError("probabilities needs a column for each of two groups or more")
        if self.feature and not self.measured:
            raise ValueError("an attribute that the data lacks cannot be a feature")
        return self

    @property
    def measured(self) -> bool:
        """Whether the data records each row's group, rather than only hinting at it."""
        return not (self.probabilities or self.related)


class Decisions(PolicyTable):
    """[decisions]: a column of decisions or scores made elsewhere, and which are favourable.

    A model made elsewhere needs no column for `trained_until`, nor a function for `pool` and `top`.
    """

    column: str = ""
    favourable: Several[Value] = ()
    favourable_below: Number | None = None
    favourable_from: Number | Literal["median"] | None = None
    score: str | None = None
    trained_until: date | None = None
    levels: Levels = later_key(())
    stages: Stages = later_key(())
    pool: str | None = later_key(None)
    top: Annotated[Number, Field(gt=0)] | None = later_key(None)

    @model_validator(mode="after")
    def _one_reading(self) -> Self:
        if self.readings > 1:
            raise ValueError("set only one of favourable, favourable_below, favourable_from, levels and top")
        if self.top and (not self.pool or self.stages or (self.top > 1 and self.top % 1)):
            raise ValueError("top needs pool and column, and is a whole number of people or a share under 1")
        if self.stages and (self.column or self.levels or self.favourable_from == "median"):
            raise ValueError("stages stands in place of column, and takes neither levels nor a median")
        if not self.columns and (self.readings > bool(self.top) or self.score):
            raise ValueError("column is required")
        return self

    @property
    def readings(self) -> int:
        """How many of the ways to say what is favourable are set."""
        cuts = (self.favourable_below, self.favourable_from, self.top)
        return bool(self.favourable) + bool(self.levels) + sum(cut is not None for cut in cuts)

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,) if self.column else self.stages

    @property
    def is_numeric(self) -> bool:
        """Whether its columns are read as numbers, and not by listed values."""
        return not (self.favourable or self.levels)

    @property
    def steps(self) -> tuple[Step, ...]:
        return steps_of(self.levels, self.stages)
