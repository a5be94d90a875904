"""A frozen path of candidates, from the baseline through a method's model and perhaps beyond it."""

import hashlib
import json
from dataclasses import dataclass, replace

import numpy as np

from fairness_lib.arrays import Array
from fairness_lib.models.decider import Cutoffs, Decider
from fairness_lib.models.scorer import Blend, logit
from fairness_lib.records.output import Files
from fairness_lib.records.search import PathRecord


@dataclass(frozen=True)
class CandidatePath:
    """Candidate k has the baseline's margins and cut-offs, moved by `corrections[k]` toward `far`'s."""

    record: PathRecord
    baseline: Decider
    far: Decider
    digest: str

    @classmethod
    def load(cls, record: PathRecord, baseline: Files, far: Files) -> "CandidatePath":
        models = [{name: hashlib.sha256(each[name]).hexdigest() for name in each} for each in (baseline, far)]
        digest = hashlib.sha256(json.dumps([record, models], sort_keys=True).encode()).hexdigest()
        return cls(record, Decider.load(baseline), Decider.load(far), digest)

    def __len__(self) -> int:
        return len(self.record["corrections"])

    def margins(self, step: int, baseline: Array, far: Array) -> Array:
        """Return a candidate's margins, given those of the two models."""
        return baseline + self.record["corrections"][step] * (far - baseline)

    def model(self, step: int) -> Decider:
        if not (distance := self.record["corrections"][step]):
            return self.baseline
        scorer = self.far.scorer
        if (share := self.record["blend"]) is not None:
            assert isinstance(scorer, Blend)
            scorer = Blend(scorer.parts, [max(1 - distance * share, 0), distance * share])
        elif self.record["rescores"] and distance != 1:
            scorer = Blend([self.baseline.scorer, scorer], [1 - distance, distance])
        return replace(self.far, scorer=scorer, cutoffs=self.cutoffs(step))

    def cutoffs(self, step: int) -> Cutoffs | None:
        if not self.far.cutoffs or not self.baseline.cutoffs:
            return None
        if self.record["corrections"][step] == 1:
            return self.far.cutoffs
        start, offset = logit(np.array(self.baseline.cutoffs.common)), self.record["offsets"][step]
        best = self.far.cutoffs.mapped(lambda edges: self.margins(step, start, edges) + offset)
        return best.with_lower(self.record["drops"][step]) if "drops" in self.record else best
