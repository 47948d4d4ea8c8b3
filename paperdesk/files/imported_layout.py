"""The bars of a dataset that `data import` writes: one Parquet file, which is replaced whole or not at all."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import InputError
from ..market.times import DAY
from ..settings import StrictModel, validated

FORMAT = 1
BARS_FILE = "bars.parquet"
_KEY = b"paperdesk"
_GROUP_ROWS = 500_000


class DatasetMetadata(StrictModel):
    """The facts about an imported dataset that are kept in the metadata of its Parquet file of bars."""

    format: int = FORMAT
    market: str
    interval: int
    adjusted: tuple[str, ...] = ()  # the symbols whose prices are already adjusted


def read_metadata(path: Path) -> DatasetMetadata | None:
    """Return the metadata of a Parquet file of bars, or None unless `data import` wrote the file."""
    try:
        text = (pq.read_schema(path).metadata or {}).get(_KEY) if path.is_file() else None
        fields = text and json.loads(text)
        if fields and fields["format"] > FORMAT:
            raise InputError(
                f"{path} has format {fields['format']}, and this release reads {FORMAT}. Upgrade paperdesk."
            )
    except (OSError, ValueError, KeyError, TypeError, RecursionError, pa.ArrowException) as error:
        raise InputError(f"{path} is damaged ({str(error).strip()}). Save or download it again.") from None
    return validated(DatasetMetadata, fields, str(path)) if fields else None


def stored_bars(path: Path) -> Iterator[pd.DataFrame]:
    try:
        with pq.ParquetFile(path, read_dictionary=["symbol"]) as file:
            for group in range(file.num_row_groups):
                yield file.read_row_group(group).to_pandas().rename(columns={"date": "time"})
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path} is damaged ({str(error).strip()}). Import into a new folder.") from None


class BarWriter:
    """Writes an imported dataset's bars to a temporary file, which replaces the real one only on `commit`."""

    def __init__(self, path: Path, metadata: DatasetMetadata, columns: Sequence[str]) -> None:
        self._path, self._columns = path, columns
        self._partial = path.with_name(f".{path.name}.partial")
        label = ("date", pa.timestamp("s")) if metadata.interval == DAY else ("time", pa.timestamp("s", "UTC"))
        fields = [("symbol", pa.string()), label, *((name, pa.float64()) for name in columns)]
        self._schema = pa.schema(fields, {_KEY: metadata.model_dump_json()})
        self._writer = pq.ParquetWriter(self._partial, self._schema, compression="zstd")
        self._buffered: list[pa.Table] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._partial.unlink(missing_ok=True)
        self._writer.close()

    def add(self, symbol: str, bars: pd.DataFrame) -> None:
        values = np.ascontiguousarray(bars.reindex(columns=self._columns).to_numpy().T)
        arrays = [pa.repeat(symbol, len(bars)), bars.index.to_numpy(), *values]
        self._buffered.append(pa.table(arrays, schema=self._schema))
        if sum(map(len, self._buffered)) >= _GROUP_ROWS:
            self._flush()

    def commit(self) -> None:
        self._flush()
        self._writer.close()
        with self._partial.open("rb") as file:
            os.fsync(file.fileno())
        self._partial.replace(self._path)

    def _flush(self) -> None:
        if self._buffered:
            self._writer.write_table(pa.concat_tables(self._buffered))
        self._buffered = []
