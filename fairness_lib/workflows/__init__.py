"""Whole tasks, such as training or reviewing, that every front end calls."""
