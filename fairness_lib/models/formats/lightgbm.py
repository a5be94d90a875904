"""LightGBM's text format."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from fairness_lib.arrays import Array
from fairness_lib.data.features import ModelInput, Schema
from fairness_lib.errors import InputError, listing
from fairness_lib.models.encodings import recoding
from fairness_lib.models.formats.native import (
    FEW_ROWS,
    Booster,
    LinkFunction,
    ModelReader,
    are_names,
    as_codes,
    category,
    library,
    positions_in,
    several_scores,
)
from fairness_lib.text import match_key

_LOGISTIC = ("binary", "cross_entropy", "multiclass")
_BENT = {"poisson", "gamma", "tweedie", "cross_entropy_lambda", "sqrt"}
# For each list of categories, the position of its feature.
Placing = tuple[int, ...]


class LightGBM(Booster):
    """`scale` turns the sum of the trees into the margin. It is None for trees with linear leaves."""

    suffix = "txt"
    scale: float | None

    @cached_property
    def _model(self) -> Any:
        return library("lightgbm").Booster(model_str=_safe_text(self.content))

    def _predict(self, values: Array, **options: object) -> Array:
        return self._model.predict(values, num_threads=int(len(values) < FEW_ROWS), verbose=-1, **options)

    def _shapley_values(self, values: Array) -> Array | None:
        return None if self.scale is None else self.scale * self._predict(values, pred_contrib=True)


class LightGBMFile(ModelReader):
    """The file lists the categories of a frame's columns in order, but does not say whose each list is.

    That is worked out from the codes that each feature took in training, and failing that from the data.
    """

    def __init__(self, content: bytes) -> None:
        text = _safe_text(content)
        if "\nend of trees" not in text or ("\nparameters:" in text and "\nend of parameters" not in text):
            raise InputError("the file is cut short. Copy or save it again.")
        head = re.split(r"\nTree=|\nend of trees", text, maxsplit=1)[0]
        self._header = {key: value for key, _, value in (line.partition("=") for line in head.split("\n"))}
        softmax = self._header.get("objective", "").startswith("multiclass ")
        if (scores := int(self._header["num_class"])) > (2 if softmax else 1):
            raise several_scores(scores)
        self.scoring = 'getattr(model, "booster_", model).predict(X)' + ("[:, 1]" if softmax else "")
        booster = library("lightgbm").Booster(model_str=text)
        self._content, self._trees, self._linear = content, booster.num_trees(), "\nis_linear=1" in text
        self._names: list[str] = booster.feature_name()
        self._infos = self._header["feature_infos"].split(" ")
        self._lists = [list(map(str, each)) for each in booster.pandas_categorical or ()]
        declared = re.search(r"\n\[categorical_feature: ([\d,]+)\]", text)
        self._categorical = {int(each) for each in declared[1].split(",")} if declared else set()
        self._categorical |= {at for at, info in enumerate(self._infos) if re.match(r"-?\d", info)}
        self._placings = self._best_placings(lambda position, values: True)
        if len(self._placings) == 1:
            self.levels = dict(zip(self._placings[0], booster.pandas_categorical or (), strict=True))
        self.named = are_names(self._names, "Column_")
        self.inputs = [self._input(position) for position in range(len(self._names))]

    def _input(self, position: int) -> ModelInput:
        name = self._names[position]
        if len(self._placings) != 1 and any(self._fit(position, values) for values in self._lists):
            return ModelInput(name)
        if len(self._placings) == 1 and position in self._placings[0]:
            return category(name, self._lists[self._placings[0].index(position)])
        if position in self._categorical:
            return category(name, sorted(int(code) for code in self._codes(position) if code >= 0))
        return ModelInput(name, "number")

    def _codes(self, position: int) -> list[float]:
        """Return the codes that a categorical feature took in training, or any other's least and greatest."""
        info = self._infos[position]
        return [] if info == "none" else [float(each) for each in info.strip("[]").split(":")]

    def _fit(self, position: int, values: Sequence[str]) -> int:
        """Return how well a list of categories suits a feature, from 0, where it cannot be its own, to 3."""
        codes = self._codes(position)
        if any(code >= len(values) or code % 1 for code in codes):
            return 0
        if position in self._categorical:
            return 3
        # An ordered category is trained on as a number.
        return 0 if min(codes, default=0) < 0 else 1 + (codes == [0, len(values) - 1])

    def _best_placings(self, allowed: Callable[[int, Sequence[str]], bool]) -> list[Placing]:
        """Return the best way to give the lists to features in order, or two ways if there is a tie."""
        # By the number of lists that have been placed: the best total fit, and the ways that reach it.
        best: dict[int, tuple[int, list[Placing]]] = {0: (0, [()])}
        for position in range(len(self._names)):
            for placed in sorted(best.keys() - {len(self._lists)}, reverse=True):
                values = self._lists[placed]
                if (fit := self._fit(position, values)) and allowed(position, values):
                    total, ways = best[placed][0] + fit, [(*way, position) for way in best[placed][1]]
                    rival, others = best.get(placed + 1, (0, []))
                    if total >= rival:
                        best[placed + 1] = total, (ways + others)[:2] if total == rival else ways
        return best.get(len(self._lists), (0, []))[1]

    def native(self, schema: Schema) -> LightGBM:
        def in_data(position: int, values: Sequence[str]) -> bool:
            return set(map(match_key, values)) <= set(map(match_key, schema.features[position].categories))

        placings = self._placings if len(self._placings) == 1 else self._best_placings(in_data)
        if len(placings) != 1:
            raise InputError(
                "LightGBM does not record which columns have the categories "
                f"{'; '.join(listing(values, 4) for values in self._lists[:4])}, and the data does not "
                "show it. List those columns under categorical, or fit it with every category unordered.",
                keys=("categorical",),
            )
        lists = dict(zip(placings[0], self._lists, strict=True))
        tables: list[list[float] | None] = [None] * len(schema.features)
        for at, feature in enumerate(schema.features):
            if feature.kind == "category":
                tables[at] = positions_in(lists[at], feature) if at in lists else as_codes(feature)
        objective = self._header.get("objective", "custom").split(" ")
        link: LinkFunction = "logistic" if objective[0] in _LOGISTIC else "identity"
        link = "other" if _BENT & set(objective) else link
        scale = next((float(each.partition(":")[2]) for each in objective if each.startswith("sigmoid:")), 1)
        scale /= self._trees if "average_output" in self._header else 1
        return LightGBM(self._content, recoding(tables), link, None if self._linear else scale)


def _safe_text(content: bytes) -> str:
    """Return a LightGBM file as its library can safely read it.

    The library finds trees by their sizes in bytes, and ends the process if other line ends have moved them.
    """
    return re.sub(r"(?m)^tree_sizes=.*\n", "", content.decode("utf-8-sig").replace("\r\n", "\n"), count=1)
