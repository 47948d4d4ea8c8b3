"""Finding and decoding the bars and field values that an account has recorded. This needs numpy, but not pandas."""

import math
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from operator import attrgetter

import numpy as np

from .format8.blocks import BARS, BlockStore, InputsRow, digest_of, positions_in
from .format8.errors import DamagedInputs
from .format8.symbols import Symbols
from .ledger import RawConnection

_CELLS_AT_ONCE = 4_096


class RecordedValues:
    """Reads one account's rows of the table `inputs`. A bar time has several if symbols were added to it later."""

    def __init__(self, ledger: RawConnection, account_id: int) -> None:
        self._connection, self._account_id = ledger.connection, account_id
        self.store = BlockStore(ledger.connection)

    def rows(
        self, field: str, first: float = -math.inf, last: float = math.inf, newest_first: bool = False
    ) -> Iterator[InputsRow]:
        """Yield the rows of one field, or of BARS, whose labels are from `first` to `last`."""
        order = "DESC" if newest_first else "ASC"
        query = f"SELECT * FROM inputs WHERE account_id = ? AND bar BETWEEN ? AND ? AND field = ? ORDER BY bar {order}"
        return map(InputsRow._make, self._connection.execute(query, (self._account_id, first, last, field)))

    def fill(self, table: np.ndarray, labels: np.ndarray, symbols: Symbols, rows: Iterable[InputsRow]) -> None:
        """Write the values of `rows` into a table of sorted `labels` × `symbols`, and leave its other cells alone.

        A table of records, such as of `mark` and `factor`, gets only those columns of the bars.
        """
        names = table.dtype.names
        for symbols_id, alike in groupby(rows, attrgetter("symbols_id")):
            listed = self.store.symbols(symbols_id)
            positions = positions_in(listed, symbols)
            columns = np.flatnonzero(positions >= 0)
            while batch := list(islice(alike, _CELLS_AT_ONCE // len(listed) + 1)):
                values = self.store.values(batch, len(listed))
                values = values[list(names)] if names else values.view(table.dtype)
                table_rows = labels.searchsorted([row.bar for row in batch])
                table[table_rows[:, None], columns] = values.take(positions[columns], axis=1)

    def prices(self, label: int) -> dict[str, tuple[float, float]]:
        """Map each symbol recorded at one bar to its last good close and the dividend per share on that bar."""
        prices = {}
        for symbols, bars in map(self.store.read, self.rows(BARS, label, label)):
            prices.update(zip(symbols, bars[["mark", "dividend"]].tolist(), strict=True))
        return prices

    def first_altered_bar(self) -> int | None:
        """Return the first label whose values do not have the digest that was recorded with them, or None."""
        rows = self._connection.execute("SELECT * FROM inputs WHERE account_id = ? ORDER BY bar", (self._account_id,))
        for row in map(InputsRow._make, rows):
            try:
                if digest_of(*self.store.read(row)) != row.digest:
                    return row.bar
            except DamagedInputs:
                return row.bar
        return None
