"""Lays out the path that the test rows walk along, and finishes the candidate at which they stop."""
