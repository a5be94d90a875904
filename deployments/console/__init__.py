"""The reviewers' site. It shows the ledger, and decides only through `jobs.review`."""
