"""Prefect's settings, and a temporary server for a command that has none."""
