"""A run's Great Expectations suite: validating it, keeping it with its result, and taking in the team's own.

What is kept holds names of columns, our own limits and counts, and no value of the data.
"""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import pandas as pd

from fairness_lib.data.tables.sources import Snapshot
from fairness_lib.errors import InputError
from fairness_lib.policy.schema import Policy
from fairness_lib.records.output import Files
from fairness_lib.storage.entries import sha256

Document = dict[str, Any]
Readings = Iterator[tuple[Sequence[int], pd.DataFrame]]
_COLUMNS = ("column", "column_A", "column_B", "column_list")
_COUNTS = ("element_count", "missing_count", "unexpected_count")


def expect(what: str, **kwargs: object) -> Document:
    return {"type": f"expect_{what}", "kwargs": kwargs}


@dataclass
class Suite:
    """The results of the expectations that have been validated, as they are kept."""

    results: list[Document] = field(default_factory=list)

    @cached_property
    def _batches(self) -> Any:
        os.environ["GX_ANALYTICS_ENABLED"] = "false"
        import great_expectations as gx
        from great_expectations.data_context.types.base import ProgressBarsConfig

        context = gx.get_context(mode="ephemeral")
        context.variables.progress_bars = ProgressBarsConfig(globally=False)
        asset = context.data_sources.add_pandas("fairgate").add_dataframe_asset("table")
        return asset.add_batch_definition_whole_dataframe("all")

    def unmet(
        self, check: str, table: pd.DataFrame, numbered: dict[int, Document], *, listing: bool = False
    ) -> list[Document]:
        """Validate a check's expectations, and return the results of those that were not met.

        With `listing`, a result has the index of each row at fault.
        """
        batch, theirs = self._batches.get_batch({"dataframe": table}), check == "suite"
        from great_expectations import ExpectationSuite

        built = [_built(each, {"check": check, "number": n}) for n, each in numbered.items()]
        found = batch.validate(
            ExpectationSuite(check, built), result_format="COMPLETE" if listing else "BASIC"
        )
        results = {each.expectation_config.meta["number"]: each.to_json_dict() for each in found.results}
        for number, given in numbered.items():
            result = results[number]
            result["raised"] = result["exception_info"].get("raised_exception", True)
            if result["raised"] and not theirs:
                raise RuntimeError(f"Great Expectations could not validate: {result['exception_info']}")
            self.results.append(_kept(result, given["kwargs"], theirs))
        return [results[number] | {"number": number} for number in numbered if not results[number]["success"]]

    def to_files(self) -> Files:
        """Return one file with our suite and all results, each as Great Expectations writes it."""
        configs = (each["expectation_config"] for each in self.results)
        suite = {"name": "fairgate", "expectations": [c for c in configs if c["meta"]["check"] != "suite"]}
        result = {"success": all(each["success"] for each in self.results), "results": self.results}
        document = {"suite": suite, "result": {"suite_name": "fairgate", **result}}
        return {"expectations": json.dumps(document, indent=1).encode()} if self.results else {}


def _built(given: Document, meta: Document) -> Any:
    """Return one expectation. Given a faulty one to build, a suite would leave it out and pass."""
    from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

    try:
        kwargs = {
            key: own for key, own in given["kwargs"].items() if key not in ("batch_id", "result_format")
        }
        severity = given.get("severity", "critical")
        return ExpectationConfiguration(given["type"], kwargs, meta, severity=severity).to_domain_obj()
    except Exception as error:  # Each expectation validates its own arguments.
        raise InputError(f"checks.suite: expectation {meta['number']} is not valid: {error!r:.300}") from None


def _kept(result: Document, kwargs: Document, theirs: bool) -> Document:
    """The team's arguments may be somebody's values, and a condition may pick out a few people to count."""
    counted = () if kwargs.get("row_condition") else _COUNTS
    kwargs = {key: own for key, own in kwargs.items() if not theirs or key in (*_COLUMNS, "mostly")}
    config = {key: result["expectation_config"][key] for key in ("type", "meta", "severity")}
    return {
        "success": bool(result["success"]),
        "expectation_config": {**config, "kwargs": kwargs},
        "result": {key: own for key, own in result["result"].items() if key in counted},
    }


def _cells_named(given: object) -> str:
    """Return JSON that names each column whose cells an expectation reads. One on the table needs few."""
    match given:
        case {"type": str(kind), "kwargs": dict(kwargs)} if kind.startswith("expect_table_"):
            return json.dumps(kwargs.get("row_condition"))
    return json.dumps(given)


def columns_of(result: Document) -> list[str]:
    """Return the columns that a result's expectation names."""
    named = (result["expectation_config"]["kwargs"].get(key, []) for key in _COLUMNS)
    return [name for each in named for name in ([each] if isinstance(each, str) else each)]


@dataclass(frozen=True)
class TeamSuite:
    """The file that `checks.suite` names, read once. `read` gives the rows that it is for."""

    expectations: list[Document]
    sha256: str
    read: Callable[[list[str]], Readings]
    # What those rows depend on. They include columns and rows that the data set leaves out.
    rows_key: object

    @classmethod
    def take(cls, policy: Policy, snapshot: Snapshot, read: Callable[[list[str]], Readings]) -> Self | None:
        if (name := policy.checks.suite) is None:
            return None
        try:
            document = json.loads(content := (policy.folder / name).read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise InputError(f"checks.suite: {name} cannot be read as JSON: {error}") from None
        expectations = document.get("expectations") if isinstance(document, dict) else None
        if not expectations or not isinstance(expectations, list):
            raise InputError(
                f"checks.suite: {name} lists no expectations. Save `suite.to_json_dict()` in it."
            )
        return cls(expectations, sha256(content), read, [snapshot.digest, policy.data])

    def unmet(self, suite: Suite) -> Iterator[Document]:
        """Yield each result that is not met, with the columns that it names and the rows lack."""
        for places, rows in self.read(list(map(_cells_named, self.expectations))):
            for each in suite.unmet("suite", rows, {n + 1: self.expectations[n] for n in places}):
                yield each | {"absent": [name for name in columns_of(each) if name not in rows]}
