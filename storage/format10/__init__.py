"""What ledger format 0010 adds to the hash of a step: the waiting orders, and what became of them.

Users keep these hashes. So, as in `format8`, the results must never change, and read no current definition.
"""
