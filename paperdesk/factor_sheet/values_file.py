"""Writes factors' values to a Parquet file, with a row for each bar and traded stock of the universe."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from ..fileio import scratch_folder
from ..files.tables import ColumnSpool
from ..market.panel import Panel
from ..market.times import DAY
from .block import Block

KEY_COLUMNS = ("date", "time", "symbol")


class ValuesFile:
    """Takes every factor's values on one block after another."""

    def __init__(self, panel: Panel, spool: ColumnSpool) -> None:
        self._panel, self._spool = panel, spool

    def add(self, column: str, values: np.ndarray, block: Block) -> None:
        self._spool.add(column, values[block.traded])

    def end_block(self, block: Block) -> None:
        bars, columns = np.nonzero(block.traded)
        times = self._panel.clock["time"][block.rows[bars]].astype("datetime64[s]")
        key = "date" if self._panel.interval == DAY else "time"
        self._spool.write({key: times, "symbol": np.array(self._panel.symbols, object)[columns]})


@contextmanager
def values_file(path: Path, panel: Panel, metadata: dict[str, str]) -> Iterator[ValuesFile]:
    """Yield a ValuesFile, which takes the place of `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(path.parent) as folder:
        with (
            (folder / "columns").open("w+b") as scratch,
            (folder / "values").open("wb") as file,
            closing(ColumnSpool(scratch, file, metadata)) as spool,
        ):
            yield ValuesFile(panel, spool)
        (folder / "values").replace(path)
