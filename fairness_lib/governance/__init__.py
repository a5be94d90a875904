"""What may be published and by whom: the gate, the ledger's rules, identity and history."""
