"""The store, its ledger, and the gate that decides what is published."""
