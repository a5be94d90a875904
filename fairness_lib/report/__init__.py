"""Turns result records into pages, Markdown and terminal summaries. It reads and writes no file."""
