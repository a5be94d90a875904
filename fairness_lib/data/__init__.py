"""Turns a table into a data set: features, labels, groups and splits."""
