"""Reads and writes tables, whatever their format and spelling."""
