"""The wording of a model's parts. A code is "part_" and the kind under which the part is stored."""

from fairness_lib.report.formatting import group_name, some
from fairness_lib.report.wording.words import Wording


def _blend(parts: list[str], shares: list[float]) -> str:
    terms = [f"{share:z.3g} × part {part}" for part, share in zip(parts, shares, strict=True)]
    return f"A weighted sum: {' + '.join(terms) or 0}."


def _external(model: str, slope: float, intercept: float) -> str:
    turned = ", turned round so that a high score is favourable" if slope < 0 else ""
    scaled = "" if (abs(slope), intercept) == (1, 0) else f", times {abs(slope):.4g}, plus {intercept:z.4g}"
    return f"The fitted model: part {model}{turned}{scaled}."


def _dense(layers: list[int]) -> str:
    units = some(list(map(str, layers)))
    return f"A neural network, with hidden layers of {units} units." if layers else "A linear model."


def _by_group(*, groups: list[list[str]], models: list[str], pooled: str, share: float, **_: object) -> str:
    own = some([f"part {part} for {group_name(g)}" for g, part in zip(groups, models, strict=True)], 40)
    return f"Part {pooled}, moved {share:.0%} of the way toward the model of the person's group: {own}."


WORDING: Wording = {
    "part_blend": _blend,
    "part_banded": "Part {blend} decides. The score is that of part {blend}.1, moved just across a cut-off "
    "where the decision is on the other side.",
    "part_masked": "Part {inner}, from which some features are hidden.",
    "part_by_group": _by_group,
    "part_recalibrated": "Part {inner}, recalibrated by a rising curve, which keeps people's order.",
    "part_residualised": "Part {inner}, given all features after they are adjusted for the person's group.",
    "part_transported": "Part {inner}, whose score is then adjusted for the person's group.",
    "part_external": _external,
    "part_dense": _dense,
    "part_trees": "Gradient boosting: {trees:#tree}, each with at most {leaves} leaves.",
    "part_portable": "The policy's estimator, trained here and stored as ONNX.",
    "part_skops": "The policy's estimator, trained here and stored with skops.",
    "part_lightgbm": "A LightGBM model.",
    "part_xgboost": "An XGBoost model.",
    "part_catboost": "A CatBoost model.",
    "part_graph": "An ONNX model.",
    "part_estimator": "A scikit-learn estimator.",
    "part_scorecard": "A scorecard, with {base:g} base points.",
    "part_answer": "The team's own function.",
}
