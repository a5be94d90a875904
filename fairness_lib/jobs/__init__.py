"""Whole jobs that every front end calls, such as auditing a file or monitoring a model."""
