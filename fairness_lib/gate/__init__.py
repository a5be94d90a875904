"""Decides whether a run is published, waits for a person or is refused."""
