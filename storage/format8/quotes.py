"""Reading a few values of recorded bars without numpy, which `status`, `today` and `trades` have no time to import.

This decodes single records of what `blocks.py` and `packing.py` write. A test holds it to their own readers.
"""

import struct
import zlib
from collections.abc import Collection
from functools import lru_cache
from sqlite3 import Connection
from typing import NamedTuple

from .errors import DECODING_ERRORS, DamagedInputs
from .symbols import unpack_symbols

_RECORD = struct.Struct("<24x2d32x3d8x3f8x?3x")  # picks the fields of Quote from a STORED_BAR
_FAST_COLUMNS = {3: 3, 11: 4, 4: 5, 15: 7}  # maps a word of the record to its column in the block's fast chunk
_SLOW_COLUMNS = {9: 3, 10: 4, 13: 6, 14: 7}
_SHAPE, _FLOAT = struct.Struct("<II"), struct.Struct("<d")
_WORD, _PLANES = 8, 9


class Quote(NamedTuple):
    """The part of a recorded bar that values a position and sizes an order."""

    close: float
    volume: float
    dividend: float
    reference: float  # the previous session's close, adjusted for this one's actions
    mark: float
    half_spread: float
    volatility: float
    daily_value: float
    stale: bool

    @property
    def has_traded(self) -> bool:
        return self.close > 0 and not self.volume <= 0 and not self.stale


def read_quotes(connection: Connection, account_id: int, label: int, symbols: Collection[str]) -> dict[str, Quote]:
    """Return the quote of each of the symbols that an account recorded at one bar, or raise DamagedInputs."""
    query = "SELECT symbols_id, own_id, inline FROM inputs WHERE account_id = ? AND bar = ? AND field = ''"
    quotes = {}
    try:
        for symbols_id, own_id, inline in connection.execute(query, (account_id, label)).fetchall() if symbols else ():
            listed = _indices(_chunk(connection, symbols_id))
            wanted = {symbol: listed[symbol] for symbol in symbols if symbol in listed}
            if inline:
                content = zlib.decompress(inline)
                records = [content[index * _RECORD.size : (index + 1) * _RECORD.size] for index in wanted.values()]
            else:
                records = _gather(connection, label, own_id, list(wanted.values()))
            quotes.update(zip(wanted, map(Quote._make, map(_RECORD.unpack, records)), strict=True))
    except DECODING_ERRORS as error:
        raise DamagedInputs.because_of(error) from None
    return quotes


def _gather(connection: Connection, label: int, own_id: int, indices: list[int]) -> list[bytes]:
    """Return the records at some indices of an account's row, with only the words that a Quote needs filled in."""
    own = _planes(_chunk(connection, own_id))
    blocks: dict[int, list[list[bytes]]] = {}
    records = []
    for index in indices:
        number, place = (int.from_bytes(_word(own, index, column), "little") for column in (0, 1))
        if number not in blocks:
            query = "SELECT fast_id, slow_id FROM block WHERE bar = ? AND field = '' AND number = ?"
            chunk_ids = connection.execute(query, (label, number)).fetchone()
            blocks[number] = [_planes(_chunk(connection, chunk_id)) for chunk_id in chunk_ids]
        words = [bytes(_WORD)] * (_RECORD.size // _WORD)
        for planes, columns in zip(blocks[number], (_FAST_COLUMNS, _SLOW_COLUMNS), strict=True):
            for word, column in columns.items():
                words[word] = _word(planes, place, column)
        records.append(b"".join(words))
    return records


def _word(planes: list[bytes], record: int, column: int) -> bytes:
    *word, decimals = [plane[record] for plane in planes[column * _PLANES : (column + 1) * _PLANES]]
    return _FLOAT.pack(_FLOAT.unpack(bytes(word))[0] / 10**decimals) if decimals else bytes(word)


@lru_cache(8)
def _planes(packed: bytes) -> list[bytes]:
    content = zlib.decompress(packed)
    count, width = _SHAPE.unpack_from(content)
    total = width * _PLANES
    varies, firsts = (content[start : start + total] for start in (_SHAPE.size, _SHAPE.size + total))
    planes, start = [], _SHAPE.size + 2 * total
    for is_stored, first in zip(varies, firsts, strict=True):
        planes.append(content[start : start + count] if is_stored else bytes([first]) * count)
        start += count if is_stored else 0
    return planes


@lru_cache(8)
def _indices(packed_symbols: bytes) -> dict[str, int]:
    return {symbol: index for index, symbol in enumerate(unpack_symbols(packed_symbols))}


def _chunk(connection: Connection, chunk_id: int) -> bytes:
    if found := connection.execute("SELECT data FROM chunk WHERE id = ?", (chunk_id,)).fetchone():
        return found[0]
    raise DamagedInputs.because_of(f"chunk {chunk_id} is missing")
