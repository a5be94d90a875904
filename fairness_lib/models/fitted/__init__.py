"""Reads a model that was fitted elsewhere, from its library's own format."""
