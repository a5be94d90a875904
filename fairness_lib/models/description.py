"""What a stored model is made of: its parts, their settings and weights, and the features that each reads."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np

from fairness_lib.models.decider import Decider
from fairness_lib.models.formats.native import Answer
from fairness_lib.models.portable import Dense, Trees
from fairness_lib.models.scorer import ByGroup, Scorer
from fairness_lib.models.serialization import stored_kind
from fairness_lib.records.model import PartRecord
from fairness_lib.statements import statement


def parts_of(model: Decider) -> list[PartRecord]:
    """Return each part before those that it is made of. Part 1 scores, and any others infer the group."""
    roots = [model.scorer, *(model.cutoffs.guessers if model.cutoffs else [])]
    return [part for at, root in enumerate(roots, 1) for part in _described(model, root, str(at), set())]


def _described(model: Decider, part: Scorer, number: str, hidden: set[int]) -> Iterator[PartRecord]:
    """Yield a part, whose facts are its numeric fields and the numbers of its own parts, and then those."""
    inner: dict[str, Scorer] = {}
    places = count(1)

    def fact(value: Any) -> Any:
        if isinstance(value, list):
            return None if None in (items := list(map(fact, value))) else items
        if isinstance(value, Scorer):
            inner[own := f"{number}.{next(places)}"] = value
            return own
        return value if isinstance(value, int | float | np.number) else None

    facts = {name: own for name, value in part.contents().items() if (own := fact(value)) is not None}
    settings, read = _measured(model, part)
    hidden = hidden | part.ignored
    features = [] if inner else [model.schema.names[at] for at in sorted(read - hidden)]
    summary = statement(f"part_{stored_kind(part)}", **facts | settings)
    yield {"number": number, "summary": summary, "features": features}
    for own, each in inner.items():
        yield from _described(model, each, own, hidden)


def _measured(model: Decider, part: Scorer) -> tuple[dict[str, Any], set[int]]:
    """Return the settings that no field of a part states, and the positions of the features that it takes."""
    encodings = [each.source for each in part.contents().values() if hasattr(each, "source")]
    read = set(encodings[0].tolist() if encodings else range(len(model.schema.names)))
    match part:
        case Trees():
            import onnx

            (ensemble,) = onnx.ModelProto.FromString(part.graph).graph.node
            nodes = {each.name: each for each in ensemble.attribute}
            pairs = zip(nodes["nodes_featureids"].ints, nodes["nodes_modes"].strings, strict=True)
            leaves = np.bincount(nodes["target_treeids"].ints)
            split_on = {at for at, mode in pairs if mode != b"LEAF"}
            return {"trees": len(leaves), "leaves": leaves.max()}, split_on
        case Dense():
            return {"layers": list(map(len, part.biases[:-1]))}, read
        case ByGroup():
            return {"groups": [model.grouping.names[code] for code in part.codes]}, read
        case Answer():
            return {}, set(range(len(model.schema.given.names)))
    return {}, read
