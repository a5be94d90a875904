from fairness_lib.diagnosis import findings  # MOVED


def recorded_differently(study, _, attribute): return findings.recorded_differently(study, attribute)  # type: ignore  # fmt: skip  # MOVED
