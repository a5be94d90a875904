"""Fitted models: how they score and decide, and how they are stored without a pickle."""
