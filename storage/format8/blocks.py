"""Storing the bars and field values that accounts have seen, once for all the accounts that saw the same.

A *block* holds the values of some symbols at one bar time. An account's row in the table `inputs` says in which block
it finds each of its symbols, and adds a block for those whose values no block has yet. Symbols, values and what is
particular to an account are kept in compressed *chunks*, of which equal ones are stored once.
"""

import zlib
from collections.abc import Callable
from functools import lru_cache
from hashlib import sha256
from itertools import compress, repeat
from sqlite3 import Connection
from typing import NamedTuple, cast

import numpy as np

from .errors import DECODING_ERRORS, DamagedInputs
from .packing import WORD, pack, unpack
from .symbols import Symbols, symbols_json, unpack_symbols

BARS = ""  # stands for the bars themselves, where a field's name is expected
_PRICES = "open high low close volume amount limit_up limit_down split dividend reference mark factor"
STORED_BAR = np.dtype(
    [
        *((name, "<f8") for name in _PRICES.split()),
        *((name, "<f4") for name in ("half_spread", "volatility", "daily_value")),
        ("pay_day", "<i4"),
        *((name, "i1") for name in ("is_st", "fell")),
        *((name, "?") for name in ("implied", "member", "stale", "stale_open", "one_price")),
        ("wild_open", "i1"),
    ]
)

_MAX_INLINE = 8  # so few symbols take less room in the account's own row than a block would
_MAX_BLOCKS_SEARCHED = 64  # keeps a step's time bounded on a desk of very many accounts with different symbols
_SMALL_WINDOW = 10  # zlib's default window takes longer to set up than a small row takes to compress


class InputsRow(NamedTuple):
    """A row of the table `inputs`."""

    account_id: int
    bar: int
    field: str
    number: int
    received_at: int
    after_step: int | None
    digest: bytes
    symbols_id: int
    own_id: int | None
    inline: bytes | None


class _Layout(NamedTuple):
    """Where each word of a record is stored."""

    own_bits: np.ndarray  # for each word, the mask of what may differ between accounts on the same data
    fast_words: list[int]  # those that change with every bar
    slow_words: list[int]  # those that often repeat the bar before's, so that their chunk is stored already


def _bar_layout() -> _Layout:
    own = np.zeros(1, STORED_BAR)
    for name in ("factor", "member"):
        own[name].view(np.uint8)[:] = 0xFF
    # The slow words are the price limits, split, dividend, reference, factor, cost estimates and pay day.
    return _Layout(own.view(WORD), fast_words=[0, 1, 2, 3, 11, 4, 5, 15], slow_words=[6, 7, 8, 9, 10, 12, 13, 14])


_BAR_LAYOUT = _bar_layout()
_FIELD_LAYOUT = _Layout(np.zeros(1, WORD), fast_words=[], slow_words=[0])


def digest_of(symbols: Symbols, values: np.ndarray) -> bytes:
    """Return the SHA-256 of symbols and their values, which does not depend on how they are stored."""
    return sha256(symbols_json(symbols) + values.tobytes()).digest()


class BlockStore:
    """Writes and reads rows of the table `inputs`. Values are STORED_BAR records for BARS, and else floats."""

    def __init__(self, connection: Connection) -> None:
        self._execute = connection.execute

    def add(
        self,
        key: tuple[int, int, str, int],
        received_at: int,
        after_step: int | None,
        symbols: Symbols,
        values: np.ndarray,
    ) -> None:
        """Store a value for each of at least one symbol, under a `key` of account id, bar label, field and number."""
        _, label, field, _ = key
        symbols_id = self._symbols_id(symbols)
        own_id = inline = None
        if len(symbols) <= _MAX_INLINE:
            compressor = zlib.compressobj(wbits=_SMALL_WINDOW, memLevel=1)
            inline = compressor.compress(values.tobytes()) + compressor.flush()
        else:
            layout = _layout_of(field)
            words = np.ascontiguousarray(values).view(WORD).reshape(len(symbols), -1)
            try:
                places = self._share(label, field, symbols, words & ~layout.own_bits)
            except DECODING_ERRORS as error:
                raise DamagedInputs.because_of(error) from None
            own = (words & layout.own_bits)[:, layout.own_bits != 0]
            own_id = self._words_id(np.hstack([places, own]))
        row = InputsRow(*key, received_at, after_step, digest_of(symbols, values), symbols_id, own_id, inline)
        self._execute("INSERT INTO inputs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)

    def symbols(self, symbols_id: int) -> Symbols:
        return unpack_symbols(self._chunk(symbols_id))

    def read(self, row: InputsRow) -> tuple[Symbols, np.ndarray]:
        """Return a row's symbols and their values, or raise DamagedInputs."""
        symbols = self.symbols(row.symbols_id)
        return symbols, self.values([row], len(symbols))[0]

    def values(self, rows: list[InputsRow], symbol_count: int) -> np.ndarray:
        """Return a table of rows × symbols, for rows of the same field and symbols, or raise DamagedInputs."""
        try:
            content = b"".join([zlib.decompress(row.inline) if row.inline else self._gather(row).data for row in rows])
            return np.frombuffer(content, STORED_BAR if rows[0].field == BARS else "<f8").reshape(
                len(rows), symbol_count
            )
        except DECODING_ERRORS as error:
            raise DamagedInputs.because_of(error) from None

    def _share(self, label: int, field: str, symbols: Symbols, words: np.ndarray) -> np.ndarray:
        """Return each symbol's (block number, index in the block), after adding a block for those that none has."""
        places = np.empty((len(symbols), 2), WORD)
        is_new = np.ones(len(symbols), bool)
        wanted = _indices(symbols).keys()
        blocks = self._execute(
            """SELECT number, data FROM block JOIN chunk ON chunk.id = symbols_id
            WHERE bar = ? AND field = ? ORDER BY number LIMIT ?""",
            (label, field, _MAX_BLOCKS_SEARCHED),
        )
        for number, packed_symbols in blocks.fetchall():
            block_symbols = unpack_symbols(packed_symbols)
            if wanted.isdisjoint(block_symbols):
                continue
            indices = positions_in(block_symbols, symbols)
            candidates = np.flatnonzero(is_new & (indices >= 0))
            if len(candidates):
                stored = self._block(label, field, number)[indices[candidates]]
                found = candidates[(stored == words[candidates]).all(axis=1)]
                places[found, 0], places[found, 1] = number, indices[found]
                is_new[found] = False
        if len(new := np.flatnonzero(is_new)):
            places[new, 0] = self._add_block(label, field, select(symbols, is_new), words[new])
            places[new, 1] = np.arange(len(new))
        return places

    def _gather(self, row: InputsRow) -> np.ndarray:
        own_bits = _layout_of(row.field).own_bits
        own = _unpack_words(self._chunk(row.own_id))
        numbers, indices = own[:, :2].astype(np.intp).T
        words = np.empty((len(own), len(own_bits)), WORD)
        for number in np.unique(numbers).tolist():
            records = np.flatnonzero(numbers == number)
            words[records] = self._block(row.bar, row.field, number)[indices[records]]
        words[:, own_bits != 0] |= own[:, 2:]
        return words

    def _add_block(self, label: int, field: str, symbols: Symbols, words: np.ndarray) -> int:
        layout = _layout_of(field)
        next_number = "SELECT coalesce(max(number) + 1, 0) FROM block WHERE bar = ? AND field = ?"
        (number,) = self._execute(next_number, (label, field)).fetchone()
        chunk_ids = [self._words_id(words[:, part]) for part in (layout.fast_words, layout.slow_words)]
        block = label, field, number, self._symbols_id(symbols), *chunk_ids
        self._execute("INSERT INTO block VALUES (?, ?, ?, ?, ?, ?)", block)
        return number

    def _block(self, label: int, field: str, number: int) -> np.ndarray:
        layout = _layout_of(field)
        query = "SELECT fast_id, slow_id FROM block WHERE bar = ? AND field = ? AND number = ?"
        chunk_ids = self._execute(query, (label, field, number)).fetchone()
        fast, slow = (_unpack_words(self._chunk(chunk_id)) for chunk_id in chunk_ids)
        words = np.empty((len(slow), len(layout.own_bits)), WORD)
        words[:, layout.fast_words], words[:, layout.slow_words] = fast, slow
        return words

    def _symbols_id(self, symbols: Symbols) -> int:
        text = symbols_json(symbols)
        return self._chunk_id(text, lambda: zlib.compress(text))

    def _words_id(self, words: np.ndarray) -> int:
        return self._chunk_id(repr(words.shape).encode() + words.tobytes(), lambda: pack(words))

    def _chunk_id(self, content: bytes, compressed: Callable[[], bytes]) -> int:
        """Return the id of the chunk that has this content, and store it first if there is none."""
        digest = sha256(content).digest()
        if found := self._execute("SELECT id FROM chunk WHERE digest = ?", (digest,)).fetchone():
            return found[0]
        return cast(int, self._execute("INSERT INTO chunk VALUES (NULL, ?, ?)", (digest, compressed())).lastrowid)

    def _chunk(self, chunk_id: int | None) -> bytes:
        if found := self._execute("SELECT data FROM chunk WHERE id = ?", (chunk_id,)).fetchone():
            return found[0]
        raise DamagedInputs.because_of(f"chunk {chunk_id} is missing")


def select(symbols: Symbols, mask: np.ndarray) -> Symbols:
    """Return the symbols at which a boolean array is true."""
    return tuple(compress(symbols, mask.tolist()))


# The caches below are keyed by content, never by id, since a transaction that fails gives its ids to the next one.


@lru_cache(256)
def positions_in(listed: Symbols, symbols: Symbols) -> np.ndarray:
    """Return the index in `listed` of each of the `symbols`, or -1. The array is shared, and must not be changed."""
    return np.fromiter(map(_indices(listed).get, symbols, repeat(-1)), np.int32, len(symbols))


@lru_cache(16)
def _indices(symbols: Symbols) -> dict[str, int]:
    return dict(zip(symbols, range(len(symbols)), strict=True))


_unpack_words = lru_cache(32)(unpack)


def _layout_of(field: str) -> _Layout:
    return _BAR_LAYOUT if field == BARS else _FIELD_LAYOUT
