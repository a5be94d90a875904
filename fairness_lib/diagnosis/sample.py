from fairness_lib.diagnosis.study import Study  # MOVED


def draw_sample(f, t, g, *, decisions, kind, seed): return Study(f, t, g, kind, seed)  # type: ignore  # fmt: skip  # MOVED
