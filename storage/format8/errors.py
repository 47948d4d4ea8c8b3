"""The error for recorded inputs that cannot be decoded."""

import struct
import zlib
from typing import Self

from paperdesk.errors import InputError

DECODING_ERRORS = zlib.error, struct.error, ValueError, TypeError, LookupError


class DamagedInputs(InputError):
    """Raised when recorded bars or field values are missing or cannot be decoded."""

    @classmethod
    def because_of(cls, cause: object) -> Self:
        return cls(f"The ledger's recorded bars are damaged ({cause}). Restore it from a backup.")
