"""A starter policy, and its text: the keys, the reasons for them, and what a person must still confirm."""

from dataclasses import dataclass, field

from fairness_lib.errors import listing
from fairness_lib.policy.inputs import Attribute, FileFormat
from fairness_lib.policy.presets import Preset
from fairness_lib.policy.writing import comment, setting

CONFIRM = "Before you rely on this policy, confirm:"
_IMPACT_RATIO = (
    "Examiners also ask for the adverse impact ratio: each group's approval rate over a reference group's. "
    "To require four-fifths, check each reference, and uncomment these rules."
)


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
    doubts: list[str] = field(default_factory=list)
    too_small: bool = False

    def drop_notes(self) -> list[str]:
        return [why for why in dict.fromkeys(self.dropped.values()) if why]

    def to_confirm(self) -> list[str]:
        """Return what the table cannot settle, and a person must."""
        helps = f"{self.better} is better" if self.better else f"{listing(self.favourable)} deserves the help"
        items = [f"In {self.label!r}, {helps}, and the rules and their limits suit your use.", *self.doubts]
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
        items += [f"{self.id!r} is taken to be a person's id."] if self.id else []
        items += [f"{self.time!r} is taken to be when each row was decided on."] if self.time else []
        if self.too_small:
            items.append("The test rows are too few to prove every rule. `fairgate check` says how many do.")
        return items

    def text(self) -> str:
        lines = [comment(CONFIRM), *(comment(item, bullet=True) for item in self.to_confirm()), ""]
        lines += [setting("name", self.name), "\n[data]", *self._data(), "\n[sensitive]  # never features"]
        lines += [setting(name, _keys(attribute)) for name, attribute in self.sensitive.items()]
        lines += [f"# {setting(name, _keys(attribute))}" for name, attribute in self.also_sensitive.items()]
        for place, name in enumerate(self.sensitive):
            lines += ["", *([] if place else [comment(self.preset.why)]), "[[rule]]"]
            lines += [setting("metric", self.preset.metric), setting("by", [name])]
            lines.append(setting(*self.preset.limit))
            if name in self.must_judge:
                lines.append(setting("must_judge", self.must_judge[name], "too small to be judged otherwise"))
        for place, name in enumerate(self.references):
            lines += ["", *([] if place else [comment(_IMPACT_RATIO)]), *self._impact_ratio(name)]
        if self.too_small:
            lines += ["\n[gate]", f"# {setting('evidence', 'cross_fit', 'audits every row, for small data')}"]
        return "\n".join(lines) + "\n"

    def _impact_ratio(self, name: str) -> list[str]:
        lines = ["[[rule]]", setting("metric", "demographic_parity"), setting("by", [name])]
        lines.append(setting("reference", self.references[name]))
        lines += [
            setting("one_sided", True, "only doing worse than the reference counts"),
            setting("min_ratio", 0.8),
        ]
        if name in self.must_judge:
            lines.append(setting("must_judge", self.must_judge[name]))
        return [f"# {line}" for line in lines]

    def _data(self) -> list[str]:
        lines = [setting("source", self.sources, "relative to this file")]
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
        lines += map(comment, self.drop_notes())
        return [*lines, setting("drop", list(self.dropped), "every other column is a feature")]


def _keys(attribute: Attribute) -> dict[str, object]:
    keys = attribute.model_dump(exclude_defaults=True)
    whole = [int(edge) if edge.is_integer() and abs(edge) < 1e15 else edge for edge in attribute.cut_at]
    return keys | {"cut_at": whole} if whole else keys
