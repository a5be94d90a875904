"""Runs every part of the diagnosis, and gathers the results in one record."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from fairness_lib.arrays import Array
from fairness_lib.data.tables.arguments import in_pandas
from fairness_lib.diagnosis.advice import order_methods
from fairness_lib.diagnosis.aggregation import find_aggregation
from fairness_lib.diagnosis.attribution import attribute_gap
from fairness_lib.diagnosis.boosting import Scorer, fit_quick_model
from fairness_lib.diagnosis.caveats import limits_of_data, limits_of_groups, limits_of_method
from fairness_lib.diagnosis.decomposition import LinearFit, r2_of, without_group_means
from fairness_lib.diagnosis.design import Design, build_design
from fairness_lib.diagnosis.historical import find_historical
from fairness_lib.diagnosis.measurement import find_measurement
from fairness_lib.diagnosis.proxies import main_proxies, proxy_strengths
from fairness_lib.diagnosis.representation import find_representation
from fairness_lib.diagnosis.sample import Attribute, Sample, draw_sample
from fairness_lib.diagnosis.separation import separation
from fairness_lib.diagnosis.subgroups import worst_subgroup
from fairness_lib.errors import InputError, suggestion
from fairness_lib.policy.decision_kind import DecisionKind
from fairness_lib.records.diagnosis import AttributeFigures, BiasFinding, Diagnosis


def diagnose(
    features: pd.DataFrame,
    target: Array,
    groups: pd.DataFrame,
    *,
    regression: bool = False,
    legitimate: Sequence[str] = (),
    related: Mapping[str, Sequence[str]] | None = None,
    reference_shares: Mapping[str, Mapping[str, float]] | None = None,
    score: Callable[[pd.DataFrame], Array] | None = None,
    decisions: Array | None = None,
    seed: int = 0,
) -> Diagnosis:
    """Explain where a disparity between groups comes from.

    It finds the features that reveal each attribute and those that carry the gap in scores, the subgroup
    that is served worst, and which of four sources of bias the data shows. It gives no verdict.

    Parameters
    ----------
    features : table of pandas, Arrow or Polars
        Numbers and categoricals, with NaN for missing. Rows match the other arguments by position.
    target : array-like
        0 or 1, where 1 is favourable; any number if `regression`.
    groups : table of pandas, Arrow or Polars
        One column for each sensitive attribute. "(unknown)" and NaN are left out of comparisons.
    regression : bool, default False
        Whether the target is a number rather than a yes or no.
    legitimate : sequence of str, optional
        Features whose effect on the target is accepted.
    related : mapping of str to sequence of str, optional
        For an attribute that the data lacks, the features that stand in for it.
    reference_shares : mapping of str to mapping of str to float, optional
        For an attribute, each group's share of the population that the model will serve.
    score : callable, optional
        A model's scoring function, from a frame like `features` to one finite number a row.
        By default a quick boosted model stands in.
    decisions : array-like, optional
        That model's out-of-fold decisions, or its predictions if `regression`.
        By default the quick model's stand in.
    seed : int, default 0
        Decides how rows are sampled and split.

    Returns
    -------
    Diagnosis
        A dict that JSON can hold, with the figures of each of the `attributes`, the `findings`, the
        worst-served `subgroup`, `caveats`, and the mitigation `methods` in the order to try them.
        docs/diagnosis.md describes every key.

    Raises
    ------
    InputError
        If an argument has the wrong shape or values, or names an unknown feature or attribute.

    Examples
    --------
    >>> from fairness_lib import diagnose
    >>> from fairness_lib.data.simulation import loans
    >>> data = loans(rows=2_000, seed=0, historical=1)
    >>> features = data.drop(columns=["applicant", "sex", "repaid"])
    >>> result = diagnose(features, data["repaid"] == "yes", data[["sex"]])
    >>> [finding["source"] for finding in result["findings"]]
    ['historical']
    >>> result["attributes"][0]["proxies"][0]["feature"]
    'occupation'
    """
    related, reference_shares = related or {}, reference_shares or {}
    kind = DecisionKind.of(regression=regression)
    features, groups = in_pandas(features), in_pandas(groups)
    sample = draw_sample(features, target, groups, decisions=decisions, kind=kind, seed=seed)
    _check_names(sample, legitimate, related, reference_shares)
    # On so few rows, threads wait for each other longer than they work, and far longer on a busy machine.
    with threadpool_limits(1):
        return _of_sample(sample, len(features), legitimate, related, reference_shares, score, seed)


def _of_sample(
    sample: Sample,
    rows: int,
    legitimate: Sequence[str],
    related: Mapping[str, Sequence[str]],
    reference_shares: Mapping[str, Mapping[str, float]],
    score: Callable[[pd.DataFrame], Array] | None,
    seed: int,
) -> Diagnosis:
    kind, design = sample.kind, build_design(sample.features)
    model = fit_quick_model(sample)
    predictions = model.out_of_fold
    scorer = model.score if score is None else _on_matrix(score, sample)
    scores = scorer(sample.matrix)

    entries: dict[str, AttributeFigures] = {}
    findings: list[BiasFinding] = []
    caveats = limits_of_data(sample, legitimate, reference_shares)
    for attribute in sample.attributes:
        if len(attribute.comparable):
            entry = _group_figures(sample, design, attribute, predictions, legitimate)
            entry["attribution"] = attribute_gap(sample, attribute, scorer, scores, seed)
        else:
            entry = _figures_without_groups(attribute.name, sample, design, predictions, ())
        entries[attribute.name] = entry
        reference = reference_shares.get(attribute.name)
        findings += _findings(sample, design, attribute, predictions, legitimate, reference)
        caveats += limits_of_groups(attribute)
    for name, stand_ins in related.items():
        if name not in entries or entries[name]["attribution"] is None:
            entries[name] = _figures_without_groups(name, sample, design, predictions, stand_ins)
            caveats.append(f"Figures for {name} describe its related features, and measure no group.")
    caveats += limits_of_method(sample, design, rows, own_model=score is None or sample.decisions is None)

    own_decisions = kind.pick(yes_or_no=(predictions >= 0.5).astype(float), numeric=predictions)
    return {
        "format": 1,
        "rows": rows,
        "sampled_rows": len(sample) if len(sample) < rows else None,
        "attributes": list(entries.values()),
        "subgroup": worst_subgroup(sample, own_decisions if sample.decisions is None else sample.decisions),
        "findings": findings,
        "caveats": caveats,
        "methods": order_methods(findings, list(entries.values()), regression=kind.regression),
    }


def _blank(name: str) -> AttributeFigures:
    """Return an attribute's record with no figures. Its keys are in the order that is stored."""
    return {
        "attribute": name,
        "r2": None,
        "r2_adjusted": None,
        "r2_given_legitimate": None,
        "r2_nonlinear": None,
        "r2_nonlinear_adjusted": None,
        "proxy_auc": None,
        "variance_split": None,
        "closest_groups": None,
        "mahalanobis": None,
        "bayes_accuracy": None,
        "measured_accuracy": None,
        "largest_share": None,
        "overall_bayes_accuracy": None,
        "overall_measured_accuracy": None,
        "attribution": None,
        "related": None,
        "proxies": [],
    }


def _group_figures(
    sample: Sample, design: Design, attribute: Attribute, predictions: Array, legitimate: Sequence[str]
) -> AttributeFigures:
    fit = LinearFit(design, sample.target, attribute.codes)
    strengths = proxy_strengths(sample, design, attribute)
    known = attribute.codes >= 0
    predictions, target = predictions[known], sample.target[known]
    return {
        **_blank(attribute.name),
        "r2": fit.r2(),
        "r2_adjusted": fit.r2_adjusted(),
        "r2_given_legitimate": fit.r2_adjusted(legitimate) if legitimate else None,
        "r2_nonlinear": r2_of(predictions, target),
        "r2_nonlinear_adjusted": r2_of(without_group_means(predictions, attribute.codes[known]), target),
        "variance_split": fit.variance_split(main_proxies(strengths["proxies"])),
        **strengths,
        **separation(design, attribute),
    }


def _figures_without_groups(
    name: str, sample: Sample, design: Design, predictions: Array, stand_ins: Sequence[str]
) -> AttributeFigures:
    fit = LinearFit(design, sample.target, np.zeros(len(sample), dtype=int))
    figures = _blank(name) | {"r2": fit.r2(), "r2_nonlinear": r2_of(predictions, sample.target)}
    if stand_ins:
        figures["related"] = {"features": list(stand_ins), "r2_without": fit.r2(without=stand_ins)}
        figures["variance_split"] = fit.variance_split(stand_ins)
    return figures


def _findings(
    sample: Sample,
    design: Design,
    attribute: Attribute,
    predictions: Array,
    legitimate: Sequence[str],
    reference: Mapping[str, float] | None,
) -> list[BiasFinding]:
    aggregation = find_aggregation(sample, design, attribute, predictions)
    results = (
        find_historical(sample, design, attribute, legitimate),
        find_representation(attribute, reference),
        find_measurement(sample, design, attribute, predictions, slopes_differ=aggregation is not None),
        aggregation,
    )
    return [result for result in results if result]


def _on_matrix(score: Callable[[pd.DataFrame], Array], sample: Sample) -> Scorer:
    def scorer(matrix: Array) -> Array:
        scores = np.asarray(score(sample.frame(matrix)), dtype=float)
        if scores.shape != (len(matrix),) or not np.isfinite(scores).all():
            raise InputError("score must give one finite number for each row.")
        return scores

    return scorer


def _check_names(
    sample: Sample,
    legitimate: Sequence[str],
    related: Mapping[str, Sequence[str]],
    reference_shares: Mapping[str, Mapping[str, float]],
) -> None:
    features = [feature.name for feature in sample.features]
    for name in (*legitimate, *(name for names in related.values() for name in names)):
        if name not in features:
            hint = suggestion(name, map(str, features))
            raise InputError(f"{name!r} is named as legitimate or related, but is not a feature. {hint}")
    attributes = [attribute.name for attribute in sample.attributes]
    for name, shares in reference_shares.items():
        if name not in attributes and name not in related:
            hint = suggestion(name, map(str, attributes))
            raise InputError(f"reference_shares names {name!r}, which is not an attribute. {hint}")
        if not all(0 <= share <= 1 for share in shares.values()):
            raise InputError(
                f"The reference shares of {name!r} must each be from 0 to 1, not {dict(shares)}."
            )
