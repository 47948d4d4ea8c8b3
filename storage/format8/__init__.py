"""How ledger format 0008 stores an account's bars and hashes its steps.

Migration 0008 writes with these modules, and users keep the hashes that they compute. So their results must never
change, and they read none of the project's current definitions. A later format gets modules of its own.
"""
