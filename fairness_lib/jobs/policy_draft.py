"""A starter policy: the rule that each use starts from, the policy's text, and what a person must confirm."""

from dataclasses import dataclass, field

from fairness_lib.errors import InputError, listing, suggestion
from fairness_lib.policy.inputs import Attribute, FileFormat
from fairness_lib.policy.writing import comment, setting

CONFIRM = "Before you rely on this policy, confirm:"
_IMPACT_RATIO = (
    "Examiners also ask for the adverse impact ratio: each group's approval rate over a reference group's. "
    "To require four-fifths, check each reference, and uncomment these rules."
)
_FOUR_FIFTHS = (
    setting("one_sided", True, "only doing worse than the reference counts"),
    setting("min_ratio", 0.8),
)


@dataclass(frozen=True)
class Preset:
    """A starting rule for one use, with the question that `fairgate init` asks.

    The limit is a value judgement, so each says `why`.
    """

    metric: str
    limit: tuple[str, float]
    why: str
    question: str = "Which values of {label} should get the decision that helps a person"
    age_bands: tuple[int, ...] = (25, 62)
    # What to ask of a file in which every row has an outcome, where only the accepted can have one.
    refused: str = ""
    # Whether to offer the adverse impact ratio beside the rule.
    offers_impact_ratio: bool = False


_PLAIN = Preset(
    "demographic_parity",
    ("max_gap", 0.1),
    "Groups should get the helpful decision about equally often: at most 10 points apart.",
)
_NUMERIC = Preset(
    "mean_prediction",
    ("max_gap", 0.2),
    "Groups' mean predictions should be at most a fifth of a standard deviation apart.",
)
_PRESETS = {
    "lending": Preset(
        "equal_opportunity",
        ("max_gap", 0.1),
        "Lending: people who would repay should be approved about equally often in every group: "
        "at most 10 points apart.",
        refused="Are the declined applicants there? If not, add them to source, with no label: "
        "a verdict on borrowers says little about applicants.",
        offers_impact_ratio=True,
    ),
    "hiring": Preset(
        "demographic_parity",
        ("min_ratio", 0.8),
        "Hiring: each group's selection rate should be at least four-fifths of the highest, "
        "the usual first screen for adverse impact.",
        age_bands=(40,),
        refused="Are the rejected candidates there? If not, add them to source, with no label: "
        "a verdict on staff says little about candidates.",
    ),
    "health": Preset(
        "equalized_odds",
        ("max_gap", 0.1),
        "Health: missed patients and needless treatment both do harm, so each error rate should be "
        "at most 10 points apart across groups.",
        question="Which outcome in {label} should get the help (for extra care, often the worse outcome)",
        age_bands=(40, 65),
    ),
}


def preset_for(use: str | None, *, numeric: bool) -> Preset:
    """Return the starting rule for a use such as "lending", or the general one for this kind of label."""
    if use is None:
        return _NUMERIC if numeric else _PLAIN
    if use not in _PRESETS:
        raise InputError(f"unknown use {use!r}. {suggestion(use, _PRESETS)}", keys=("use",))
    if numeric:
        raise InputError(
            "a use picks a rule for a yes-or-no label. Leave it out for a numeric one.", keys=("use",)
        )
    return _PRESETS[use]


@dataclass
class Draft:
    """A starter policy: a person's answers, and what `init_policy.complete` adds from the table."""

    name: str
    sources: list[str]
    spelling: FileFormat
    label: str
    favourable: list[str]
    better: str | None
    sensitive: dict[str, Attribute]
    preset: Preset
    id: str | None = None
    time: str | None = None
    # Each column that is no feature, and why, unless a person asked for that.
    dropped: dict[str, str] = field(default_factory=dict)
    # The protected traits that the table records and no rule is by, and the columns that one could be by.
    unprotected: list[str] = field(default_factory=list)
    also_sensitive: dict[str, Attribute] = field(default_factory=dict)
    must_judge: dict[str, list[str]] = field(default_factory=dict)
    # Each attribute's reference group, where the adverse impact ratio is offered.
    references: dict[str, str] = field(default_factory=dict)
    # What the table cannot settle, beyond what `to_confirm` reads from the fields above.
    questions: list[str] = field(default_factory=list)
    too_small: bool = False
    # For a model fitted elsewhere: the keys of [model], and the columns that it reads.
    model: dict[str, object] = field(default_factory=dict)
    features: list[str] = field(default_factory=list)
    query: str | None = None

    def drop_notes(self) -> list[str]:
        return [why for why in dict.fromkeys(self.dropped.values()) if why]

    def to_confirm(self) -> list[str]:
        """Return what the table cannot settle, and a person must."""
        helps = f"{self.better} is better" if self.better else f"{listing(self.favourable)} deserves the help"
        items = [
            f"In {self.label!r}, {helps}, and the rules and their limits suit your use.",
            *self.questions,
        ]
        if self.spelling.missing:
            items.append(f"In every column, {listing(self.spelling.missing)} is read as no value.")
        for name, attribute in self.sensitive.items():
            if attribute.missing:
                items.append(
                    f'In {name!r}, {listing(attribute.missing)} is read as "unknown". '
                    "Move any real value from missing to real."
                )
            if bands := _keys(attribute).get("cut_at") or list(attribute.groups):
                items.append(f"{name!r} is cut into groups at {bands}.")
        if self.unprotected:
            items.append(f"No rule is by {', '.join(self.unprotected)}. Add one for each that matters.")
        if self.id:
            items.append(f"{self.id!r} is taken to be a person's id.")
        if self.time:
            items.append(f"{self.time!r} is taken to be when each row was decided on.")
        if self.too_small:
            items.append("The test rows are too few to prove every rule. `fairgate check` says how many do.")
        return items

    def text(self) -> str:
        lines = [comment(CONFIRM), *(comment(item, bullet=True) for item in self.to_confirm()), ""]
        lines += [setting("name", self.name), "\n[data]", *self._data(), "\n[sensitive]  # never features"]
        lines += [setting(name, _keys(attribute)) for name, attribute in self.sensitive.items()]
        lines += [f"# {setting(name, _keys(attribute))}" for name, attribute in self.also_sensitive.items()]
        lines += ["", comment(self.preset.why)]
        for name in self.sensitive:
            lines += [*self._rule(self.preset.metric, name, setting(*self.preset.limit)), ""]
        if self.references:
            lines.append(comment(_IMPACT_RATIO))
        for name, reference in self.references.items():
            rule = self._rule("demographic_parity", name, setting("reference", reference), *_FOUR_FIFTHS)
            lines += [*(f"# {line}" for line in rule), ""]
        if self.model:
            lines += self._model()
        elif self.too_small:
            lines += ["[gate]", f"# {setting('evidence', 'cross_fit', 'audits every row, for small data')}"]
        return "\n".join(lines).rstrip() + "\n"

    def _model(self) -> list[str]:
        lines = ["[model]", *(setting(*pair) for pair in self.model.items())]
        lines.append(f"# {setting('unseen', True, 'only if none of these rows trained it')}")
        if uses := {name: "decision" for name, attribute in self.sensitive.items() if attribute.feature}:
            lines += [
                "\n[mitigation]",
                setting("attribute_use", uses),
                setting("budget", 0, "no search"),
            ]
        return lines

    def _rule(self, metric: str, name: str, *settings: str) -> list[str]:
        lines = ["[[rule]]", setting("metric", metric), setting("by", [name]), *settings]
        if name in self.must_judge:
            lines.append(setting("must_judge", self.must_judge[name], "too small to be judged otherwise"))
        return lines

    def _data(self) -> list[str]:
        lines = [setting("source", self.sources, "relative to this file")]
        lines += [setting("query", self.query)] if self.query else []
        lines += [setting(*pair) for pair in self.spelling.model_dump(exclude_defaults=True).items()]
        lines.append(setting("label", self.label))
        if self.better:
            lines.append(setting("better", self.better, "the direction that helps a person"))
        if self.favourable:
            lines.append(setting("favourable", self.favourable, "who should get the decision that helps"))
        if self.id:
            lines.append(setting("id", self.id, "rows of one id stay on one side of the split"))
        if self.time:
            lines.append(setting("time", self.time, "the newest period is also judged by itself"))
        if self.model:
            return [*lines, setting("features", self.features, "those that the model reads")]
        lines += map(comment, self.drop_notes())
        return [*lines, setting("drop", list(self.dropped), "every other column is a feature")]


def _keys(attribute: Attribute) -> dict[str, object]:
    keys = attribute.model_dump(exclude_defaults=True)
    whole = [int(edge) if edge.is_integer() and abs(edge) < 1e15 else edge for edge in attribute.cut_at]
    return keys | {"cut_at": whole} if whole else keys
