"""Tries each way of converting an estimator, and keeps the first that scores as the estimator does."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.models.conversion.ensembles import as_numbers, ensemble_of
from fairness_lib.models.conversion.preparation import NotPortable, Preparation, probes
from fairness_lib.models.conversion.tree_graph import tree_graph
from fairness_lib.models.scorer import expit
from fairness_lib.models.scorers.dense import Design
from fairness_lib.models.scorers.onnx_graph import OPERATOR_SETS, serialized
from fairness_lib.models.scorers.portable import Answer, Columns, Portable, Required
from fairness_lib.models.scorers.skops_estimator import Stored, margins_of

CHECKED_ROWS = 5000
LONE_ROWS = 32
# Of a chance, or of the largest prediction. The runtime returns a sum of trees as float32.
TOLERANCE = 1e-6


def rows_to_check(matrix: Array) -> Array:
    """Return evenly spaced rows, and two that hold every feature's extremes."""
    extremes = [np.fmin.reduce(matrix), np.fmax.reduce(matrix)]
    return np.vstack([matrix[:: -(-len(matrix) // CHECKED_ROWS)], *extremes])


def convert(estimator: Any, shell: Stored, rows: Array) -> Portable | None:
    """Return the estimator's portable form, or None if none scores as it does. `shell` says what it reads."""
    conversion = _Conversion(estimator, shell, rows)
    with warnings.catch_warnings(action="ignore"):
        for way in conversion.ways():
            # Converters and the runtime raise errors of their own for whatever they do not support.
            with suppress(Exception):
                if conversion.agrees(portable := way()):
                    return portable
    return None


@dataclass(frozen=True)
class _Conversion:
    estimator: Any
    shell: Stored
    rows: Array

    def ways(self) -> Iterator[Callable[[], Portable]]:
        yield self._as_trees
        yield self._as_linear
        # The more steps become columns, the fewer the converter has to support.
        for start in reversed(range(len(self._steps))):
            yield partial(self._by_skl2onnx, start)

    def agrees(self, portable: Portable) -> bool:
        """Whether it scores as the estimator does, and gives a row the same score alone as in a batch."""
        chances = portable.answer in ("chance", "log-odds")
        for rows, expected in self._expected:
            found = portable.margin(rows, np.full(len(rows), -1))
            size = 1 if chances else np.maximum(np.abs(expected), np.abs(self._expected[0][1]).max())
            error = expit(found) - expit(expected) if chances else found - expected
            lone = np.linspace(0, len(rows) - 1, LONE_ROWS).astype(int)
            alone = found.copy()
            alone[lone] = [portable.margin(rows[[row]], np.full(1, -1))[0] for row in lone]
            unsteadiness = expit(alone) - expit(found) if chances else alone - found
            if not ((np.abs(error) <= TOLERANCE * size) & (np.abs(unsteadiness) <= 1e-13 * size)).all():
                return False
        return True

    def _as_trees(self) -> Portable:
        if (ensemble := ensemble_of(self._steps[-1], regression=self.shell.regression)) is None:
            raise NotPortable("it is not made of trees")
        graph, columns = tree_graph(ensemble.trees, self._preparation(len(self._steps) - 1, ensemble.reads))
        return Portable(graph, columns, self._required, ensemble.offset, ensemble.answer)

    def _as_linear(self) -> Portable:
        from onnx import TensorProto, helper, numpy_helper

        weights = np.ravel(self._steps[-1].coef_).astype(float)[:, None]
        graph = helper.make_graph(
            [helper.make_node("MatMul", ["features", "weights"], ["total"])],
            "linear",
            [helper.make_tensor_value_info("features", TensorProto.DOUBLE, [None, len(weights)])],
            [helper.make_tensor_value_info("total", TensorProto.DOUBLE, [None, 1])],
            [numpy_helper.from_array(weights, "weights")],
        )
        columns, offset = self._columns(len(self._steps) - 1), np.ravel(self._steps[-1].intercept_).item()
        answer: Answer = "log-odds" if self._gives_chances else "margin"
        return Portable(serialized(graph), columns, self._required, offset, answer)

    def _by_skl2onnx(self, start: int) -> Portable:
        """Convert the steps from `start` on, in double precision, where a batch's size changes no score."""
        from skl2onnx import convert_sklearn
        from skl2onnx.common.data_types import DoubleTensorType

        columns = self._columns(start)
        rest = self.estimator[start:] if start < len(self._steps) - 1 else self._steps[-1]
        options = {} if self.shell.regression else {id(self._steps[-1]): {"zipmap": False}}
        inputs = [("features", DoubleTensorType([None, len(columns.source)]))]
        model = convert_sklearn(rest, "estimator", inputs, target_opset=OPERATOR_SETS, options=options)
        # A classifier's first output is its label. The operator sets are put in order for a steady hash.
        del model.graph.output[:-1]
        model.opset_import.sort(key=lambda each: (each.domain, each.version))
        return Portable(
            model.SerializeToString(),
            columns,
            self._required,
            0,
            "chance" if self._gives_chances else "margin",
        )

    @cached_property
    def _steps(self) -> list[Any]:
        return [step for _, step in getattr(self.estimator, "steps", [("", self.estimator)])]

    @cached_property
    def _known(self) -> list[int | None]:
        return [None if each is None else len(each) for each in self.shell.categories]

    @property
    def _gives_chances(self) -> bool:
        return not self.shell.regression and hasattr(self.estimator, "predict_proba")

    def _columns(self, steps: int) -> Columns | Design:
        """Return what the estimator reads after this many of its steps."""
        if self.shell.design is not None and not steps:
            return self.shell.design
        return self._preparation(steps, as_numbers).columns

    def _preparation(self, steps: int, reads: Callable[[Any], Array]) -> Preparation:
        def prepared(rows: Array) -> Array:
            inputs = self.shell.inputs(rows)
            return reads(self.estimator[:steps].transform(inputs) if steps else inputs)

        return Preparation(prepared, self.rows, self._known, [each.position for each in self._required])

    def _margins(self, rows: Array) -> Array:
        return margins_of(self.estimator, self.shell.inputs(rows), regression=self.shell.regression)

    @cached_property
    def _required(self) -> list[Required]:
        """The features whose absence the estimator refuses. Its portable form must not guess instead."""

        def refused(positions: list[int]) -> bool:
            row = self.rows[:1].copy()
            row[:, positions] = np.nan
            with suppress(ValueError, TypeError):
                return not np.isfinite(self._margins(row)).all()
            return True

        everything = list(range(len(self._known)))
        suspects = everything if refused(everything) else []
        return [Required(self.shell.names[at], at, self._known[at]) for at in suspects if refused([at])]

    @cached_property
    def _expected(self) -> list[tuple[Array, Array]]:
        """Rows with the estimator's margins: real ones, and others with what training may not have met.

        Those have every category, missing values, and numbers between and far beyond the ones seen.
        """
        random, required = np.random.default_rng(0), [each.position for each in self._required]
        size = max(1000, *(2 * (known or 0) + 4 for known in self._known))
        mixed = self.rows[random.integers(len(self.rows), size=size)]
        beyond = mixed.copy()
        for position, known in enumerate(self._known):
            values = probes(self.rows[:, position], known)
            if known is None:
                far = values[[0, -1]] + np.outer([1, 100], [-1, 1]) * np.ptp(values)
                beyond[random.integers(size, size=8), position] = np.resize(far, 8)
                values = np.append(values, (values[1:] + values[:-1]) / 2)
            if position not in required:
                values = np.append(values, [np.nan, np.nan if known is None else known])
            mixed[random.permutation(size)[: size // 2], position] = np.resize(values, size // 2)
        expected = [(rows, self._margins(rows)) for rows in (self.rows, mixed)]
        # A step such as a logarithm refuses numbers outside its range, and then there is nothing to match.
        with suppress(ValueError):
            expected.append((beyond, self._margins(beyond)))
        return expected
