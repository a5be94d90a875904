"""Bytes that can be verified: artifacts, bundles and the ledger's chain of entries."""
