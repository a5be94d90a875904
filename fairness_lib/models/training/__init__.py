"""Learners, and the unmitigated baseline."""
