"""The written fairness policy: its schema, and how it is read."""
