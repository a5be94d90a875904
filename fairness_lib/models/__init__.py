"""Models: how they are trained, how they score, and how they are stored without a pickle."""
