"""What the ledger means: runs, approvals, versions and history."""
