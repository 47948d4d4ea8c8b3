"""Blocks of typed bars in a scratch file, sorted by symbol and time so that a span is found by binary search."""

from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from .scratch import Place, ScratchFile

# A row's key holds its symbol's number, then its time, and then a bit for each Quality.
_TIME_BITS, _QUALITY_BITS = 36, 4
EARLIEST, LATEST = -(2 ** (_TIME_BITS - 1)), 2 ** (_TIME_BITS - 1) - 1  # a thousand years on each side of 1970


class Quality(IntEnum):
    """What a bar may have. Later bars depend on the newest bar that has each, however old it is."""

    CLOSE = 0  # a good one
    TRADE = 1  # that, and no volume of zero
    ADJ_FACTOR = 2  # a trade with this column filled in
    ADJ_CLOSE = 3


class Block(NamedTuple):
    """Some bars of one file: their keys, then each column, and then the times of all the symbols that were read."""

    place: Place
    rows: int
    columns: tuple[str, ...]
    first: int  # the earliest time of a row
    last: int


class BlockView:
    """Gives access to the arrays of a block."""

    def __init__(self, scratch: ScratchFile, block: Block) -> None:
        words = scratch.view(block.place).view(np.int64)
        end = block.rows * (1 + len(block.columns))
        self.keys, self.times = words[: block.rows], words[end:]
        values = words[block.rows : end].view(float).reshape(len(block.columns), block.rows)
        self.columns = dict(zip(block.columns, values, strict=True))

    def between(self, codes: np.ndarray, start: np.ndarray | int, end: np.ndarray | int) -> np.ndarray:
        """Return the rows of these symbols from `start` to `end` inclusive, each of which may differ by symbol."""
        firsts = self.keys.searchsorted(_keys(codes, start))
        counts = np.maximum(self.keys.searchsorted(_keys(codes, end + 1)) - firsts, 0)
        return np.arange(counts.sum()) + np.repeat(firsts - (counts.cumsum() - counts), counts)

    def nearest(self, codes: np.ndarray, times: np.ndarray, quality: Quality, later: bool) -> np.ndarray:
        """Return for each symbol the time of its last bar of a quality before its time, or EARLIEST if it has none.

        With `later`, it is that of its first such bar from its time on, or LATEST.
        """
        absent = LATEST if later else EARLIEST
        keys, wanted = self.keys, _keys(codes, times)
        rows = keys.searchsorted(wanted) - (not later)
        if not _has(keys.take(rows, mode="clip"), quality).all():  # usually they do, which spares reading the block
            keys = keys[_has(keys, quality)]
            rows = keys.searchsorted(wanted) - (not later)
        if not len(keys):
            return np.full(len(codes), absent)
        found = keys.take(rows, mode="clip")
        return np.where((rows >= 0) & (rows < len(keys)) & (codes_in(found) == codes), times_in(found), absent)

    def ends(self, quality: Quality) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the symbols that have bars of a quality, and the times of each one's first and last such bar."""
        keys = self.keys[_has(self.keys, quality)]
        codes = codes_in(keys)
        firsts, lasts = np.diff(codes, prepend=-1) != 0, np.diff(codes, append=-1) != 0
        return codes[firsts], times_in(keys[firsts]), times_in(keys[lasts])


def write_block(scratch: ScratchFile, keys: np.ndarray, columns: Mapping[str, np.ndarray], times: np.ndarray) -> Block:
    """Write rows as a block. Repeated bars keep their order, since the last of them is the one that counts."""
    order = np.argsort(keys >> _QUALITY_BITS, kind="stable")
    place = scratch.write(column[order] for column in (keys, *columns.values()))
    place = Place(place.offset, place.size + scratch.write([times]).size)
    own = times_in(keys)
    return Block(place, len(keys), tuple(columns), int(own.min(initial=LATEST)), int(own.max(initial=EARLIEST)))


def keys_of(codes: np.ndarray, times: np.ndarray, columns: Mapping[str, np.ndarray], needs_volume: bool) -> np.ndarray:
    """Return the key of each bar. With `needs_volume`, a bar with a volume of zero is no trade."""
    close = columns["close"]
    has_close = (columns["open"] > 0) & (columns["low"] > 0) & (columns["low"] <= close) & (close <= columns["high"])
    has_trade = has_close & (columns["volume"] != 0) if needs_volume and "volume" in columns else has_close
    keys = _keys(codes, times) | has_close << Quality.CLOSE | has_trade << Quality.TRADE
    for quality in (Quality.ADJ_FACTOR, Quality.ADJ_CLOSE):
        if (name := quality.name.lower()) in columns:
            keys |= (has_trade & (columns[name] > 0)) << quality
    return keys


def codes_in(keys: np.ndarray) -> np.ndarray:
    return keys >> (_TIME_BITS + _QUALITY_BITS)


def times_in(keys: np.ndarray) -> np.ndarray:
    return (keys >> _QUALITY_BITS & (2**_TIME_BITS - 1)) + EARLIEST


def _keys(codes: np.ndarray, times: np.ndarray | int) -> np.ndarray:
    return ((codes.astype(np.int64) << _TIME_BITS) + (times - EARLIEST)) << _QUALITY_BITS


def _has(keys: np.ndarray, quality: Quality) -> np.ndarray:
    return keys & (1 << quality) != 0
