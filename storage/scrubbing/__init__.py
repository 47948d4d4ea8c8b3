"""Removing the secrets that formats 0001 to 0005 stored, which is the first part of the migration to 0006.

A desk is scrubbed in its own format, so an older release can still restore its backups. Every part can be repeated,
and the format changes only afterwards, so a kill leaves the rest to the next command.
"""
