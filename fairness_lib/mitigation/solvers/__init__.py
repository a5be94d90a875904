"""Finds cut-offs and blends for given scores, with no training."""
