"""The failure of a check that `doctor` runs against a service."""

from typing import Any

from paperdesk.errors import InputError


def require(holds: Any, finding: str) -> None:
    """Raise an InputError with the finding unless the assumption holds."""
    if not holds:
        raise InputError(f"{finding} Report this, and use another feed meanwhile.")
