"""A policy's keys in plain words, for a reviewer who has never seen the policy file."""

import re

from fairness_lib.text import REASON_GIVEN

PLAIN = {
    "rule": "the rule",
    "rule.max_gap": "widest gap allowed",
    "rule.min_ratio": "lowest ratio allowed",
    "rule.min_rate": "lowest rate allowed",
    "rule.must_judge": "groups judged however small",
    "rule.within": "judged separately for each",
    "rule.given": "differences excused by",
    "rule.reference": "group that others are compared with",
    "rule.one_sided": "only doing worse than the reference counts",
    "data.label": "outcome that is predicted",
    "data.favourable": "outcomes that count as favourable",
    "data.better": "direction that helps a person",
    "data.missing": "values read as missing",
    "data.exclude": "rows left out",
    "data.drop": "columns kept from the model",
    "data.features": "columns that the model may use",
    "data.legitimate": "columns that may explain a difference",
    "data.weight": "column that weights the rows",
    "data.id": "column that names the person",
    "data.row_id": "column that names the row",
    "data.cluster": "column that joins related rows",
    "data.split": "column that marks the test rows",
    "data.window": "how far back the rows go",
    "data.test": "how the test rows are chosen",
    "data.time": "date of decision",
    "data.test_share": "share of rows kept for the test",
    "data.test_from": "first day of the test",
    "data.source": "files that are read",
    "data.categorical": "columns read as categories",
    "data.columns": "names given to the columns",
    "data.separator": "sign between the values in a file",
    "data.decimal": "decimal mark",
    "data.encoding": "encoding of the files",
    "data.sheet": "sheet that is read",
    "data.skip_rows": "lines skipped at the top of a file",
    "data.comment": "sign that starts a comment in a file",
    "data.date_format": "way that dates are written",
    "model.kind": "kind of model",
    "model.estimator": "team's own kind of model",
    "model.params": "settings of the team's own model",
    "model.input": "form in which the team's own model gets its rows",
    "model.selection_rate": "share of people to select",
    "model.cutoff": "cut-off for a favourable decision",
    "model.seed": "random seed",
    "mitigation.methods": "ways of adjusting that are tried",
    "mitigation.options": "settings for a way of adjusting",
    "mitigation.budget": "number of adjusted models that are tried",
    "rule.metric": "what is compared",
    "rule.by": "groups that are compared",
    "model.objective": "what the model is measured by",
    "model.costs": "costs of mistakes",
    "model.fitted": "model fitted elsewhere",
    "model.high_score": "meaning of a high score from the fitted model",
    "model.monotone": "direction in which a feature may move the score",
    "model.keep": "features that no method may drop",
    "sensitive": "groups",
    "decisions": "decisions made elsewhere",
    "decisions.trained_until": "last day of that model's training data",
    "mitigation.attribute_use": "use allowed of a person's group",
    "checks": "data check",
    "gate.approval": "approval of a pass",
    "gate.approvers": "who may sign",
    "gate.waive": "verdicts that a reviewer may waive",
    "gate.confidence": "confidence required",
    "gate.evidence": "kind of evidence",
    "gate.expires_after": "time allowed for an answer",
    "gate.min_group_share": "smallest group that is judged",
    "gate.max_unknown_share": "largest share of unknown group",
    "gate.max_objective_loss": "largest loss allowed for fairness",
    "data.labels_missing_at_random": "outcomes are declared missing at random",
    "gate.walk": "easing of the correction on the test rows",
    "gate.max_looks": "looks allowed at growing evidence",
    "gate.max_auc_loss": "largest loss of AUC allowed",
    "gate.min_approvers": "number of people who must approve",
    "gate.min_identity": "weakest proof of identity accepted",
    "reasons": "reasons for a refusal",
    "reasons.count": "number of reasons for a refusal",
    "reasons.reference": "people whom a refused person is compared with",
    "reasons.codes": "code and text of a reason",
}
# A key shows in a sentence by its table, or else by an underscore.
_MENTIONS = {key: plain for key, plain in PLAIN.items() if "." in key}
_MENTIONS |= {
    key.partition(".")[2]: plain
    for key, plain in _MENTIONS.items()
    if "_" in key and key != "model.selection_rate"
}
_MENTION = re.compile(rf"(?<![\w.'\"“])({'|'.join(map(re.escape, _MENTIONS))})(?![\w'\"”])")
_ASSIGNMENT = re.compile(r"\b([a-z_]+) = (\"[^\"]*\"|true|false)")
_INSTRUCTION = re.compile(r"(^|[,;:] )(set|raise|lower|list|add|name|consider)\b", re.IGNORECASE)


def plain_name(key: str) -> str:
    """Name a setting, as in "groups: sex, cut at" for "sensitive.sex.cut_at"."""
    parts = key.split(".")
    for known in (2, 1):
        if plain := PLAIN.get(".".join(parts[:known])):
            return f"{plain}: {', '.join(parts[known:]).replace('_', ' ')}" if parts[known:] else plain
    return key


def _in_words(key: re.Match[str]) -> str:
    has_article = key.string.endswith(("'s ", "the ", "The "), 0, key.start())
    return _MENTIONS[key[1]] if has_article else f"the {_MENTIONS[key[1]]}"


def apart_from_a_reason(text: str) -> tuple[str, str]:
    """Return our own words, and any person's reason that ends them. That must never be reworded."""
    found = re.search(rf"({REASON_GIVEN}|\bRejected by .+?): ", text)
    return (text[: found.start()], text[found.start() :]) if found else (text, "")


def for_a_reviewer(text: str) -> str:
    """Return text with keys in plain words, and without its closing instructions for editing the policy."""
    text, reason = apart_from_a_reason(text)
    first, *rest = re.split(r"(?<=\.) (?=[A-Z])", text)
    kept = [
        each
        for each in rest
        if not (_INSTRUCTION.search(each) and (_MENTION.search(each) or _ASSIGNMENT.search(each)))
    ]
    text = _MENTION.sub(_in_words, " ".join([first, *kept]))
    return _ASSIGNMENT.sub(lambda found: f"{found[1].replace('_', ' ')} set to {found[2]}", text) + reason
