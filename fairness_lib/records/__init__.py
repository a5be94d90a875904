"""The types of all that is stored, hashed or printed as JSON.

They are TypedDicts because stored bytes and hashes depend on the order of keys and on absent against null,
which a validating model could change.
"""
