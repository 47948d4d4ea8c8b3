"""Questions about a desk, answered from its ledger as plain data. The commands print these answers."""
