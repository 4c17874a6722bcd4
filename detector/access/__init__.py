"""The ledger of grants: who held what when, and what a change lost."""
