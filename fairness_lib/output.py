"""What a stage of the pipeline makes, in forms that any store can hold."""

from dataclasses import dataclass, field

import pandas as pd

from fairness_lib.arrays import Document

Files = dict[str, bytes]


@dataclass(frozen=True)
class Output:
    """Strict JSON, tables for Parquet, and the files of any model. None of it is pickled."""

    document: Document = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    files: Files = field(default_factory=dict)
