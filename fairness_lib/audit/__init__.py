"""Counts decisions by group, and judges them against rules."""
