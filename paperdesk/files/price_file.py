"""The columns of bars, and what reading one price file gives."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from ..market.bars import sorted_distinct
from .combining import concatenate_frames, merge_bars
from .infer.hints import Assumed
from .price_checks import is_repeated_bar
from .tables import Schema

BARS = Schema(
    required={"time": "time", "open": "number", "high": "number", "low": "number", "close": "number"},
    optional={
        "symbol": "text",
        "volume": "number",
        "amount": "number",
        "pre_close": "number",
        "adj_factor": "number",
        "adj_close": "number",
        "is_st": "flag",
        "limit_up": "number",
        "limit_down": "number",
    },
)
STAMP = "closing stamp"  # a column with each row's own time in seconds, where a file stamps bars with their close


@dataclass(frozen=True)
class PriceFile:
    """The bars of the chosen symbols in one price file, with the symbols and times of the whole file.

    A piece of a file has only its own bars and times. Its other facts hold for the file up to the piece's end.
    """

    path: Path
    bars: pd.DataFrame
    symbols: list[str]
    times: np.ndarray
    daily: bool
    skipped: list[str] = field(default_factory=list)  # a description of each unusable row
    assumed: dict[str, Assumed] = field(default_factory=dict)  # keyed by the name of the hint that would change it
    adjusted: frozenset[str] = frozenset()  # the symbols whose prices are already adjusted
    actions: pd.DataFrame | None = None  # from the file's dividend and split columns
    extra_headings: tuple[str, ...] = ()  # of the columns that could be asked for as fields


def joined(pieces: Iterable[PriceFile]) -> PriceFile:
    """Return the pieces of a price file as one."""
    pieces = list(pieces)
    if len(pieces) > 1:
        times = sorted_distinct(np.concatenate([piece.times for piece in pieces]))
        bars = concatenate_frames(take_bars(pieces))
        pieces = [replace(pieces[-1], bars=bars, times=times)]
    [file] = pieces
    return replace(file, bars=with_auctions_merged(file.bars)) if STAMP in file.bars else file


def take_bars(files: list[PriceFile]) -> list[pd.DataFrame]:
    """Return each file's bars, and leave the files in the list without them, so that their memory can be freed."""
    frames, no_bars = [file.bars for file in files], pd.DataFrame()
    files[:] = [replace(file, bars=no_bars) for file in files]
    return frames


def with_auctions_merged(bars: pd.DataFrame) -> pd.DataFrame:
    """Return the bars without their STAMP column, and with each opening auction's row merged into the next."""
    if STAMP not in bars:
        return bars
    shares_a_bar = is_repeated_bar(bars) & bars[STAMP].notna().to_numpy()
    parts = bars.loc[shares_a_bar].drop_duplicates(["symbol", STAMP], keep="last").sort_values(STAMP)
    bars = pd.concat([merge_bars(parts, ["symbol", "time"]), bars.loc[~shares_a_bar]]).drop(columns=STAMP)
    return bars.sort_values("time", kind="stable", ignore_index=True)
