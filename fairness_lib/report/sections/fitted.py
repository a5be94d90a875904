"""What a report says of a model that was fitted elsewhere, and of the terms that a lender sets on a model."""

from collections.abc import Iterator

from fairness_lib.policy.section import PolicyRecord
from fairness_lib.records.data import FittedRecord
from fairness_lib.report.formatting import day, some
from fairness_lib.text import count

_REFERENCES = {"approved": "the approved", "near_cutoff": "people near the cut-off", "everyone": "everyone"}


def origin_of(fitted: FittedRecord) -> str:
    return f"fitted elsewhere ({fitted['format']}, from {fitted['source']})"


def unknown_training(fitted: FittedRecord, *, is_baseline: bool) -> str:
    """Say where the model came from, and that audited rows may have trained it."""
    subject = "The baseline, which this report calls the fitted model," if is_baseline else "The model"
    declared = (
        "and the policy declares nothing"
        if fitted["trained_rows"] is None
        else f"which keeps {count(fitted['trained_rows'], 'row')} out of the test"
    )
    return (
        f"{subject} was {origin_of(fitted)}. fairgate cannot know which rows trained it beyond what the "
        f"policy declares, {declared}. A model looks better on rows that trained it."
    )


def terms_in_words(policy: PolicyRecord) -> Iterator[str]:
    """Yield a sentence for each setting that limits the model, the test or the reasons given."""
    model = policy["model"]
    if source := model.get("fitted"):
        yield f"The fitted model is {source}, and its high scores are {model['high_score']}."
        if not policy["mitigation"]["budget"]:
            yield "Nothing is trained, and no alternative is tried."
    for direction, verb in (("increasing", "lower"), ("decreasing", "raise")):
        if names := [name for name, own in model.get("monotone", {}).items() if own == direction]:
            yield f"A higher value may never {verb} the favourable score: {some(names, 40)}."
    if kept := model.get("keep"):
        yield f"No method may drop {some(kept, 40)}."
    if (loss := policy["gate"].get("max_auc_loss")) is not None:
        yield f"AUC may fall by at most {loss:g} against the {'fitted model' if source else 'baseline'}."
    if start := policy["data"].get("test_from"):
        yield f"The test is on the rows from {day(start)} on."
    if reasons := policy.get("reasons"):
        coded = f", with the policy's code for {some(list(reasons['codes']), 40)}" if reasons["codes"] else ""
        yield (
            f"A refused person is given up to {count(reasons['count'], 'reason')}, found by comparison with "
            f"{_REFERENCES[reasons['reference']]}{coded}."
        )
