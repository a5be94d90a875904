"""Measures a chosen model on the sealed test rows: the final audit, the guards and comparisons."""
