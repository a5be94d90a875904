"""Validates a column of figures with Great Expectations."""

import os

import pandas as pd


class Validator:
    """One in-memory Great Expectations context, which all the checks of a run share."""

    def __init__(self) -> None:
        os.environ["GX_ANALYTICS_ENABLED"] = "false"
        import great_expectations as gx
        from great_expectations.data_context.types.base import ProgressBarsConfig

        context = gx.get_context(mode="ephemeral")
        context.variables.progress_bars = ProgressBarsConfig(globally=False)
        asset = context.data_sources.add_pandas("fairgate").add_dataframe_asset("figures")
        self._definition = asset.add_batch_definition_whole_dataframe("all")
        self._expectations = gx.expectations

    def outside(self, values: pd.Series, low: float | None = None, high: float | None = None) -> list[int]:
        """Positions of the values beyond the limits. The expectation skips NaN, so those are added."""
        if values.empty:
            return []
        table = pd.DataFrame({"value": values.to_numpy(float)})
        expectation = self._expectations.ExpectColumnValuesToBeBetween(
            column="value", min_value=low, max_value=high
        )
        result = self._definition.get_batch({"dataframe": table}).validate(
            expectation, result_format="COMPLETE"
        )
        if "unexpected_count" not in result.result:
            raise RuntimeError(f"Great Expectations could not validate: {result.exception_info}")
        return sorted({*result.result.get("unexpected_index_list", []), *table.index[table["value"].isna()]})
