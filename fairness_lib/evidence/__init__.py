"""What is known about a chosen model: its final audit, its guards, and who may approve it."""
