"""Reads users' files, and turns them into checked, split data sets."""
