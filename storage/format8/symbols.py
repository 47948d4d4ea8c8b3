"""A list of symbols as it is hashed and stored. `status` reads these, so they need no numpy."""

import json
import sys
import zlib
from functools import lru_cache

from .errors import DECODING_ERRORS, DamagedInputs

Symbols = tuple[str, ...]


@lru_cache(32)
def symbols_json(symbols: Symbols) -> bytes:
    return json.dumps(symbols).encode()


@lru_cache(128)
def unpack_symbols(chunk: bytes) -> Symbols:
    """Return the symbols in a chunk, which is their compressed JSON, or raise DamagedInputs."""
    try:
        return tuple(map(sys.intern, json.loads(zlib.decompress(chunk))))
    except DECODING_ERRORS as error:
        raise DamagedInputs.because_of(error) from None
