"""What a dataset holds and what an import added to it, as plain data for `data show` and `data import`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ..errors import InputError, SymbolError
from ..market.build import PanelBuilder, build_panel
from ..market.calendar import calendar_of
from ..market.panel import Panel
from ..market.point_in_time import freshness
from ..market.symbols import ticker_of
from ..market.times import interval_name
from ..market.venues import Market
from .action_columns import combined_actions
from .dataset import Dataset, read_dataset
from .dataset_layout import find_files, read_side_table
from .fields import read_fields_table
from .imported_layout import BARS_FILE, read_metadata, stored_bars
from .importing import import_files
from .infer.hints import Assumed, Hints

_MAX_REFUSALS = 10  # each takes another pass over its part of the bars


def describe_dataset(path: Path, market: Market, symbols: Sequence[str], hints: Hints) -> dict[str, Any]:
    """Return a dict of a dataset's interval, symbols, row count, first and last bars, defects and assumptions."""
    dataset = read_dataset(path, market, symbols, news=True, hints=hints)
    builder, dataset = PanelBuilder(dataset, market, owns_bars=True), replace(dataset, bars=pd.DataFrame())
    _, interval, names, clock = builder.outline
    news = builder.extras(range(len(clock)), (), True, (), ()).news
    tallies: list[_Tally] = []
    panel = builder.build(range(1), inspect=lambda group: tallies.append(_Tally.of(group)))
    fields_path = find_files(path, news=False)[1].get("fields")
    table_headings = read_fields_table(fields_path, market, ()).headings if fields_path else ()
    last_close = 0
    if dataset.series is not None:
        last_close = calendar_of(market).closes(clock["time"][-1:], interval).item()
    ends = sorted(
        (bar for tally in tallies for bar in tally.ends), key=lambda bar: (bar["time"], panel.columns[bar["symbol"]])
    )
    return {
        "interval": interval_name(interval),
        "rows": sum(tally.rows for tally in tallies),
        "symbols": list(names),
        "first": ends[0] if ends else None,
        "last": ends[-1] if ends else None,
        "actions": sum(tally.actions for tally in tallies),
        "assumed": _as_dicts(dataset.assumed),
        "series": freshness(dataset.series, last_close),
        "fields": [*dataset.extra_headings, *table_headings],
        "defects": list(panel.defects),
        "inconsistencies": list(panel.inconsistencies),
        "news": sum(map(len, news.rows)) if news else 0,
        "skipped_news": news.skipped if news else {},
    }


class _Tally(NamedTuple):
    """The numbers of bars and of actions that some symbols have, and their first and last bar, if they have any."""

    rows: int
    actions: int
    ends: list[dict[str, Any]]

    @classmethod
    def of(cls, panel: Panel) -> Self:
        priced = np.flatnonzero(np.isfinite(panel.bars["close"]))
        actions = int(((panel.bars["split"] != 1) | (panel.bars["dividend"] != 0)).sum())
        return cls(len(priced), actions, [_bar(panel, cell) for cell in (*priced[:1], *priced[-1:])])


def import_and_check(
    paths: Sequence[Path],
    out: Path,
    market: Market,
    hints: Hints,
    replace: bool,
    progress: Callable[[int, int, str], None],
) -> dict[str, Any]:
    """Import price files into the dataset `out`, and return a dict of what was added and what the data checks find."""
    summary = import_files(paths, out, market, hints, replace, progress)
    progress(summary["files"], summary["files"], "checking")
    return summary | {"assumed": _as_dicts(summary["assumed"]), **check_imported(out, market)._asdict()}


def _bar(panel: Panel, flat_index: int) -> dict[str, Any]:
    row, column = divmod(int(flat_index), len(panel.symbols))
    values = {name: float(panel.bars[row, column][name]) for name in ("open", "high", "low", "close", "volume")}
    return {"symbol": panel.symbols[column], "time": panel.label(row), **values}


def _as_dicts(assumed: Mapping[str, Mapping[str, Assumed]]) -> dict[str, Any]:
    return {file: {hint: guess._asdict() for hint, guess in by_hint.items()} for file, by_hint in assumed.items()}


class Findings(NamedTuple):
    """The warnings and the errors that the data checks give for a dataset."""

    inconsistencies: list[str]  # as `data show` lists them
    refusals: list[str]  # the errors that loading it would end with


def check_imported(folder: Path, market: Market) -> Findings:
    """Return the warnings and errors of an imported dataset, checking a few symbols at a time to save memory."""
    metadata = read_metadata(folder / BARS_FILE)
    assert metadata
    _, paths = find_files(folder, news=False)
    tables = {name: read_side_table(paths[name], name, market) for name in ("actions", "securities") if name in paths}
    actions = combined_actions([tables.get("actions")], metadata.adjusted)
    findings = Findings([], [])
    for bars in stored_bars(folder / BARS_FILE):
        times = bars["time"].dt.tz_localize(None).astype("M8[s]")
        dataset = Dataset(bars.assign(time=times), actions=actions, securities=tables.get("securities"))
        _check_bars(dataset, market, metadata.interval, findings)
    return Findings(*(list(dict.fromkeys(lines)) for lines in findings))


def _check_bars(dataset: Dataset, market: Market, interval: int, findings: Findings) -> None:
    """Add what the data checks find in a dataset to `findings`. After a refusal, check the other symbols again."""
    while len(dataset.bars) and len(findings.refusals) < _MAX_REFUSALS:
        try:
            findings.inconsistencies.extend(build_panel(dataset, market, interval=interval).inconsistencies)
            return
        except InputError as error:
            findings.refusals.append(str(error))
            symbols = error.symbols if isinstance(error, SymbolError) else ()
            is_refused = dataset.bars["symbol"].isin([ticker_of(symbol) for symbol in symbols]).to_numpy()
            if not is_refused.any():
                return
            rest = dataset.bars.loc[~is_refused]
            dataset = replace(dataset, bars=rest.assign(symbol=rest["symbol"].cat.remove_unused_categories()))
