"""Mark the desk as one that stores no secrets.

`storage.scrubbing` removes them beforehand, in the old format, so that the backup which an upgrade writes has none.
"""

revision, down_revision = "0006", "0005"


def upgrade() -> None:
    pass
