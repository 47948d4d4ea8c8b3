"""The bars that an account has recorded, as a table for users' own programs."""

from pathlib import Path

import numpy as np
import pandas as pd

from ...storage.format8.blocks import BARS, STORED_BAR
from ...storage.ledger import RawConnection
from ...storage.reader import open_reader
from ...storage.recorded_values import RecordedValues


def recorded_bars(state_dir: Path | str, account: str) -> pd.DataFrame:
    """Return every bar that the named account has seen, its warm-up included, with a row for each time and symbol."""
    labels, received_at, symbols, bars = [], [], [], [np.empty(0, STORED_BAR)]
    with open_reader(Path(state_dir)) as reader:
        values = RecordedValues(RawConnection.of(reader.session), reader.account(account).id)
        for row in values.rows(BARS):
            row_symbols, row_bars = values.store.read(row)
            labels += [row.bar] * len(row_symbols)
            received_at += [row.received_at] * len(row_symbols)
            symbols += row_symbols
            bars.append(row_bars)
    keys = {"time": np.array(labels, "M8[s]"), "symbol": symbols, "received_at": np.array(received_at, "M8[s]")}
    return pd.DataFrame(keys).join(pd.DataFrame(np.concatenate(bars)))
