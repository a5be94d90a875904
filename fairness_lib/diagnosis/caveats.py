"""What a diagnosis cannot show, and what this one left out."""

from collections.abc import Collection, Sequence

from fairness_lib.diagnosis import aggregation, proxies
from fairness_lib.diagnosis.boosting import MAX_TRAINING_ROWS
from fairness_lib.diagnosis.design import Design
from fairness_lib.diagnosis.findings import in_words
from fairness_lib.diagnosis.sample import MIN_GROUP_ROWS, Attribute, Sample

_ROWS_PER_COLUMN = 20


def limits_of_data(sample: Sample, legitimate: Sequence[str], with_reference: Collection[str]) -> list[str]:
    """Return the caveats on what the data cannot show, however it is analysed."""
    caveats = [
        "Data alone cannot show whether a difference in recorded outcomes is bias or a real difference, "
        "nor whether the label measures what it is meant to.",
        "These are associations, not causes. A source that is not listed was not detected, which does not "
        "show that it is absent.",
    ]
    if legitimate:
        caveats.append(
            f"Differences explained by {in_words(legitimate)} are not counted as historical bias, because "
            "they were declared legitimate. Such factors can carry past discrimination themselves."
        )
    if unreferenced := [one.name for one in sample.attributes if one.name not in with_reference]:
        caveats.append(
            f"With no reference population for {in_words(unreferenced)}, a group is only compared with the "
            "largest one. Who is missing from the data cannot be seen."
        )
    return caveats


def limits_of_groups(attribute: Attribute) -> list[str]:
    """Return the caveats on groups and rows of an attribute that some figures leave out."""
    name, sizes = attribute.name, attribute.sizes
    if len(attribute.comparable) == 0:
        return [f"{name} does not have two known groups of {MIN_GROUP_ROWS} rows, so none were compared."]
    caveats = []
    if small := [group for group, size in zip(attribute.groups, sizes, strict=True) if size < MIN_GROUP_ROWS]:
        caveats.append(f"Groups of {name} under {MIN_GROUP_ROWS} rows were not compared: {in_words(small)}.")
    if len(attribute.comparable) > proxies.MAX_GROUPS:
        caveats.append(f"Proxy strengths for {name} cover its {proxies.MAX_GROUPS} largest groups.")
    if len(attribute.comparable) > min(aggregation.MAX_GROUPS, (sizes >= aggregation.MIN_ROWS).sum()):
        caveats.append(
            f"Aggregation bias by {name} was tested only in groups of {aggregation.MIN_ROWS} rows or more, "
            f"and in at most {aggregation.MAX_GROUPS} of them."
        )
    if attribute.unknown_share > 0:
        caveats.append(f"Rows whose {name} is unknown ({attribute.unknown_share:.1%}) were not compared.")
    return caveats


def limits_of_method(sample: Sample, design: Design, rows: int, *, own_model: bool) -> list[str]:
    """Return the caveats on sampling and fits. `own_model` says that the quick model stood in."""
    caveats = []
    if len(sample) < rows:
        caveats.append(
            f"Figures other than group sizes come from a random sample of {len(sample):,} of {rows:,} rows."
        )
    if len(sample) > 2 * MAX_TRAINING_ROWS:
        caveats.append(f"Non-linear models were each fitted to a sample of {MAX_TRAINING_ROWS:,} rows.")
    if len(sample) < _ROWS_PER_COLUMN * len(design.owners):
        caveats.append(
            f"With {len(design.owners)} columns for {len(sample):,} rows, the linear R² is optimistic."
        )
    if pooled := design.features_with_pooled_levels:
        caveats.append(f"Linear fits treat the rarest levels of {in_words(pooled)} as one.")
    if own_model:
        caveats.append(
            "Scores or decisions come from a quick stand-in model, and yours may behave differently."
        )
    return caveats
