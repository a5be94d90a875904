"""Watches a published model on new rows. It raises alarms, and never publishes."""
