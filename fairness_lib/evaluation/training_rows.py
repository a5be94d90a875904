from fairness_lib.data.identity import *  # noqa: F403  MOVED

never_trained = lambda d, rows, by, names: TrainingRows(rows, by).never_trained(d.features, names, d.targets["key"].to_numpy(), d.facts["keyed_by"])  # noqa  # fmt: skip  # MOVED
