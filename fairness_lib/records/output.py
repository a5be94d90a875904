"""What a stage of the pipeline makes, in forms that any store can hold."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Generic, TypeVar

if TYPE_CHECKING:
    import pandas as pd

Files = dict[str, bytes]
Record = TypeVar("Record", bound=Mapping[str, object], covariant=True)


@dataclass(frozen=True)
class Output(Generic[Record]):
    """A record for JSON, tables for Parquet, and the files of any model. None of it is pickled."""

    record: Record
    tables: dict[str, "pd.DataFrame"] = field(default_factory=dict)
    files: Files = field(default_factory=dict)
