"""The stages of a run, their order and their cache."""
