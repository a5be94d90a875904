"""Turns result documents into pages, Markdown and terminal summaries. It reads and writes no file."""
