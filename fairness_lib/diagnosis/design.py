def build_design(features): return None  # type: ignore  # fmt: skip  # MOVED
