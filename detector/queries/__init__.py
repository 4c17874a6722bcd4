"""Questions to the ledger: `history` and `can`."""
