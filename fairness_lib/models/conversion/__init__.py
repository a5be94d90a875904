"""Converts a fitted estimator of the user's to a portable form, where one gives the same scores."""
