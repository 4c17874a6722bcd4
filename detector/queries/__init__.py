"""Questions to the ledger and to usage, each with an answer in JSON of a bounded cost."""
