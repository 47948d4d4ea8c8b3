"""Finding and decoding the bars and field values that an account has recorded. This needs numpy, but not pandas."""

import math
from collections.abc import Iterator

import numpy as np

from .format8.blocks import BARS, BlockStore, InputsRow, digest_of
from .format8.errors import DamagedInputs
from .format8.symbols import Symbols
from .ledger import RawConnection


class RecordedValues:
    """Reads one account's rows of the table `inputs`. A bar time has several if symbols were added to it later."""

    def __init__(self, ledger: RawConnection, account_id: int) -> None:
        self._connection, self._account_id = ledger.connection, account_id
        self.store = BlockStore(ledger.connection)

    def rows(self, first: float = -math.inf, last: float = math.inf, newest_first: bool = False) -> Iterator[InputsRow]:
        """Yield the rows of bars and fields whose labels are from `first` to `last`."""
        order = "DESC" if newest_first else "ASC"
        query = f"SELECT * FROM inputs WHERE account_id = ? AND bar BETWEEN ? AND ? ORDER BY bar {order}"
        return map(InputsRow._make, self._connection.execute(query, (self._account_id, first, last)))

    def bars(
        self, first: float = -math.inf, last: float = math.inf, newest_first: bool = False
    ) -> Iterator[tuple[int, Symbols, np.ndarray]]:
        """Yield (label, symbols, their bars) for each row of bars whose label is from `first` to `last`."""
        return ((row.bar, *self.store.read(row)) for row in self.rows(first, last, newest_first) if row.field == BARS)

    def prices(self, label: int) -> dict[str, tuple[float, float]]:
        """Map each symbol recorded at one bar to its last good close and the dividend per share on that bar."""
        prices = {}
        for _, symbols, bars in self.bars(label, label):
            prices.update(zip(symbols, bars[["mark", "dividend"]].tolist(), strict=True))
        return prices

    def first_altered_bar(self) -> int | None:
        """Return the first label whose values do not have the digest that was recorded with them, or None."""
        for row in self.rows():
            try:
                if digest_of(*self.store.read(row)) != row.digest:
                    return row.bar
            except DamagedInputs:
                return row.bar
        return None
