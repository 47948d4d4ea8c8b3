"""Writing a wide Parquet table that is computed column by column, although Parquet is written row by row."""

from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

_VALUES_AT_ONCE = 10_000_000


class ColumnSpool:
    """Writes a wide Parquet table that is computed column by column, using a scratch file to save memory."""

    def __init__(self, scratch: IO[bytes]) -> None:
        self._scratch = scratch
        self._columns: dict[str, tuple[int, np.dtype]] = {}

    def add(self, name: str, values: np.ndarray) -> None:
        self._columns[name] = self._scratch.tell(), values.dtype
        self._scratch.write(values.tobytes())

    def write(self, path: Path, keys: dict[str, np.ndarray], metadata: dict[str, str]) -> None:
        """Write the collected columns to a Parquet file, after the columns in `keys`."""
        count = len(next(iter(keys.values())))
        step = max(_VALUES_AT_ONCE // len(self._columns), 1)
        parts = (self._rows(keys, start, min(step, count - start)) for start in range(0, count, step))
        first = next(parts)
        schema = first.schema.with_metadata(first.schema.metadata | metadata)
        options: dict[str, Any] = {"use_dictionary": list(keys)}
        with path.open("wb") as file, pq.ParquetWriter(file, schema, **options) as writer:
            writer.write_table(first)
            for part in parts:
                writer.write_table(part)

    def _rows(self, keys: dict[str, np.ndarray], start: int, count: int) -> pa.Table:
        columns = {name: values[start : start + count] for name, values in keys.items()}
        for name, (offset, dtype) in self._columns.items():
            self._scratch.seek(offset + start * dtype.itemsize)
            columns[name] = np.frombuffer(self._scratch.read(count * dtype.itemsize), dtype)
        return pa.Table.from_pandas(pd.DataFrame(columns, copy=False), preserve_index=False)
