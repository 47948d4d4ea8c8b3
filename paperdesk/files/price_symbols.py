"""Reading the symbols of a price file's rows, with one code for each symbol in all the file's pieces."""

from collections import Counter

import numpy as np
import pandas as pd

from ..errors import InputError
from ..market.symbols import canonical_symbol
from ..market.venues import Market
from .infer.hints import GIVEN, Assumed, ask_for
from .infer.values import distinct, read_text
from .limits import MAX_SYMBOL_CHARS, MAX_SYMBOLS, require_within
from .raw_table import RawTable

_TOO_MANY = "Check its symbol column, or split it."


class SymbolReader:
    """Collects the spellings of one file's symbols. `named` is the symbol that the file's name stands for."""

    def __init__(self, market: Market, named: str) -> None:
        self._named = named
        self._market: Market = market
        self.assumed: dict[str, Assumed] = {}
        self.dtype = pd.CategoricalDtype(pd.Index([], "str"))
        self._symbols: dict[str, str] = {}  # for each spelling, with "" if it is no symbol
        self._positions: dict[str, int] = {}  # of the spellings that have been numbered
        self._codes = np.empty(0, np.int32)  # of the symbol of each spelling
        self._is_given = False

    @property
    def spellings(self) -> list[str]:
        return list(self._symbols)

    def collect(self, table: RawTable) -> np.ndarray:
        """Note a piece's spellings, and return a mask of its rows that have a symbol."""
        codes, names = self._names(table)
        for name in names:
            if name not in self._symbols:
                self._symbols[name] = canonical_symbol(name, self._market) if len(name) <= MAX_SYMBOL_CHARS else ""
        require_within(table.path, len(self._symbols) - 1, MAX_SYMBOLS, "symbols", _TOO_MANY)
        if table.hints and table.hints.symbol:
            if len(set(self._symbols.values()) - {""}) > 1:
                raise InputError(f"{table.path} has several symbols, so --symbol cannot name it. Leave the flag out.")
            given = canonical_symbol(table.hints.symbol, self._market)
            self._symbols, self._is_given = dict.fromkeys(self._symbols, given), True
            self.assumed = {"symbol": Assumed(given, GIVEN)}
        elif "symbol" not in table.frame:
            if not (symbol := self._symbols[self._named]):
                raise InputError(f"{table.path} has no symbol column, and its name is no symbol. {ask_for('--symbol')}")
            self.assumed = {"symbol": Assumed(symbol, "from the file's name")}
        return np.array([bool(self._symbols[name]) for name in names])[codes]

    def rows_of(self, table: RawTable, symbols: set[str]) -> np.ndarray:
        """Return a mask of the rows that have one of these symbols, in a piece that has been collected."""
        codes, names = self._names(table)
        return np.array([self._symbols[name] in symbols for name in names])[codes]

    def number(self) -> None:
        """Give a code to each symbol that has been collected since the last call."""
        if len(self._symbols) > len(self._positions):
            known = self.dtype.categories.tolist()
            self.dtype = pd.CategoricalDtype(pd.Index(known + sorted({*self._symbols.values()} - {"", *known}), "str"))
            self._positions = {name: position for position, name in enumerate(self._symbols)}
            self._codes = self.dtype.categories.get_indexer(list(self._symbols.values())).astype(np.int32)

    def read(self, table: RawTable) -> tuple[pd.Categorical, np.ndarray]:
        """Return the symbol of each of a piece's rows, and the position of its spelling."""
        codes, names = self._names(table)
        positions = np.array([self._positions.get(name, -1) for name in names], np.int32)
        symbols = np.where(positions < 0, -1, self._codes[positions])[codes]
        return pd.Categorical.from_codes(symbols, dtype=self.dtype, validate=False), positions[codes]

    def merged(self) -> dict[int, int]:
        """Return the number of spellings for the code of each symbol that has several."""
        counts = Counter([] if self._is_given else self._codes.tolist())
        return {code: count for code, count in counts.items() if code >= 0 and count > 1}

    def _names(self, table: RawTable) -> tuple[np.ndarray, list[str]]:
        if "symbol" not in table.frame:
            return np.zeros(len(table.frame), np.int8), [self._named]
        codes, spellings = distinct(table.column("symbol"))
        require_within(table.path, len(spellings) - 1, MAX_SYMBOLS, "symbols", _TOO_MANY)
        return codes, read_text(spellings).tolist()
