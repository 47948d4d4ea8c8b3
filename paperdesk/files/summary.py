"""What a dataset holds and what an import added to it, as plain data for `data show` and `data import`."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..market.build import build_panel
from ..market.calendar import calendar_of
from ..market.panel import Panel
from ..market.series import freshness
from ..market.times import interval_name
from ..market.venues import Market
from .dataset import read_dataset
from .import_checks import check_imported
from .importing import import_files
from .infer.hints import Assumed, Hints


def describe_dataset(path: Path, market: Market, symbols: Sequence[str], hints: Hints) -> dict[str, Any]:
    """Read a dataset or price files, and return their contents in brief, their defects and what was assumed."""
    dataset = read_dataset(path, market, symbols, news=True, hints=hints)
    panel = build_panel(dataset, market, news=True)
    last_close = 0
    if dataset.series is not None:
        last_close = calendar_of(panel.market).closes(panel.clock["time"][-1:], panel.interval).item()
    priced = np.flatnonzero(np.isfinite(panel.bars["close"]))
    return {
        "interval": interval_name(panel.interval),
        "rows": len(priced),
        "symbols": list(panel.symbols),
        "first": _bar(panel, priced[0]) if len(priced) else None,
        "last": _bar(panel, priced[-1]) if len(priced) else None,
        "actions": int(((panel.bars["split"] != 1) | (panel.bars["dividend"] != 0)).sum()),
        "assumed": _as_dicts(dataset.assumed),
        "series": freshness(dataset.series, last_close),
        "fields": list(dataset.extra_headings),
        "defects": list(panel.defects),
        "inconsistencies": list(panel.inconsistencies),
        "news": sum(map(len, panel.news.rows)) if panel.news else 0,
        "skipped_news": panel.news.skipped if panel.news else {},
    }


def import_and_check(
    paths: Sequence[Path],
    out: Path,
    market: Market,
    hints: Hints,
    replace: bool,
    progress: Callable[[int, int, str], None],
) -> dict[str, Any]:
    """Import price files into the dataset `out`, run the data checks on it, and return a summary of both."""
    summary = import_files(paths, out, market, hints, replace, progress)
    progress(summary["files"], summary["files"], "checking")
    return summary | {"assumed": _as_dicts(summary["assumed"]), **check_imported(out, market)._asdict()}


def _bar(panel: Panel, flat_index: int) -> dict[str, Any]:
    row, column = divmod(int(flat_index), len(panel.symbols))
    values = {name: float(panel.bars[row, column][name]) for name in ("open", "high", "low", "close", "volume")}
    return {"symbol": panel.symbols[column], "time": panel.label(row), **values}


def _as_dicts(assumed: Mapping[str, Mapping[str, Assumed]]) -> dict[str, Any]:
    return {file: {hint: guess._asdict() for hint, guess in by_hint.items()} for file, by_hint in assumed.items()}
