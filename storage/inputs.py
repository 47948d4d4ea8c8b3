"""Recording the bars, series, news and fields that an account has seen, and reading them back as a panel."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from paperdesk.market.bars import BAR, blank_bars, clock_of, derive_fields
from paperdesk.market.news import News, Story
from paperdesk.market.panel import Panel

from .format8.blocks import BARS, positions_in, select
from .format8.chain import BEFORE_FIRST_STEP
from .format8.symbols import unpack_symbols
from .ledger import Ledger, RawConnection
from .recorded_values import RecordedValues
from .tables import SeriesValue
from .tables import Story as StoredStory

_RAW_BAR = np.dtype((np.void, BAR.itemsize))  # numpy would copy a BAR record one field at a time


def record_inputs(
    ledger: RawConnection, account_id: int, panel: Panel, row: int, received_at: int, after_step: int | None = None
) -> None:
    """Record one row of the panel as seen by the account. Values recorded earlier stay.

    For a row of a warm-up, `after_step` is the label of the account's newest step.
    """
    label = panel.clock[row].item()[0]
    recorded = RecordedValues(ledger, account_id)

    def record(field: str, values: np.ndarray, is_new: np.ndarray) -> None:
        earlier = list(recorded.rows(field, label, label))
        for stored in earlier:
            is_new = is_new & (positions_in(recorded.store.symbols(stored.symbols_id), panel.symbols) < 0)
        if symbols := select(panel.symbols, is_new):
            key = account_id, label, field, len(earlier)
            recorded.store.add(key, received_at, after_step, symbols, values[is_new])

    bars = panel.bars[row]
    is_priced = bars["mark"] > 0
    record(BARS, bars.view(_RAW_BAR), is_priced)
    for name, field in panel.fields.items():
        values = np.asarray(field[row], float)
        record(name, values, is_priced | ~np.isnan(values))  # a priced symbol's NaN too, lest a late value replace it
    if panel.series:
        readings = [(account_id, label, name, values.item(row), after_step) for name, values in panel.series.items()]
        ledger.insert(SeriesValue, readings, "IGNORE")
    if panel.news:
        stories = [(account_id, label, n, *story, after_step) for n, story in enumerate(panel.news.rows[row])]
        ledger.insert(StoredStory, stories, "IGNORE")


def last_received(ledger: RawConnection, account_id: int, first_label: int) -> int:
    """Return when the account last recorded a bar or field value labelled `first_label` or later, or 0 if never."""
    newest = "SELECT coalesce(max(received_at), 0) FROM inputs WHERE account_id = ? AND bar >= ?"
    return ledger.execute(newest, account_id, first_label)[0][0]


def recorded_symbols(ledger: RawConnection, account_id: int) -> list[str]:
    """Return every symbol of which the account has recorded a bar, in order."""
    query = "SELECT data FROM chunk WHERE id IN (SELECT symbols_id FROM inputs WHERE account_id = ? AND field = '')"
    return sorted({symbol for (chunk,) in ledger.execute(query, account_id) for symbol in unpack_symbols(chunk)})


def bars_since_last_closes(ledger: RawConnection, account_id: int, symbol: str) -> np.ndarray:
    """Return an array of (label, close, split, dividend), from the second-last recorded bar with a close onwards."""
    newest_first = []
    closes = needed = 0
    recorded = RecordedValues(ledger, account_id)
    for row in recorded.rows(BARS, newest_first=True):
        if symbol in (symbols := recorded.store.symbols(row.symbols_id)):
            bar = recorded.store.read(row)[1][symbols.index(symbol)]
            newest_first.append((row.bar, bar["close"], bar["split"], bar["dividend"]))
            if not math.isnan(bar["close"]):
                closes, needed = closes + 1, len(newest_first)
            if closes == 2:
                break
    return np.array(newest_first[:needed][::-1], float).reshape(-1, 4)


def record_warm_up(ledger: Ledger, account_id: int, panel: Panel, received_at: int) -> None:
    """Record the history that an agent needs before its next step.

    Once the account has stepped, only older bars and new symbols are added: never a bar or a story that it went past
    without seeing.
    """
    labels = panel.clock["time"].tolist()
    of_bars = "FROM inputs WHERE account_id = ? AND field = ''"
    (oldest,) = ledger.execute(f"SELECT min(bar) {of_bars}", account_id)[0]
    since = f"SELECT DISTINCT bar {of_bars} AND bar >= ?"
    seen = {label for (label,) in ledger.execute(since, account_id, min(labels, default=math.inf))}
    newest_step = "SELECT coalesce(max(bar), ?) FROM step WHERE account_id = ?"
    (after_step,) = ledger.execute(newest_step, BEFORE_FIRST_STEP, account_id)[0]
    without_news = replace(panel, news=None)
    with ledger.transaction():
        for row, label in enumerate(labels):
            if label in seen:
                record_inputs(ledger, account_id, without_news, row, received_at, after_step)
            elif after_step == BEFORE_FIRST_STEP or oldest is None or label < oldest:
                record_inputs(ledger, account_id, panel, row, received_at, after_step)


def recorded_labels(ledger: RawConnection, account_id: int, count: int, before: float = math.inf) -> list[int]:
    """Return the labels of the last `count` recorded bars before `before`, oldest first."""
    newest = "SELECT DISTINCT bar FROM inputs WHERE account_id = ? AND field = '' AND bar < ? ORDER BY bar DESC LIMIT ?"
    return [label for (label,) in reversed(ledger.execute(newest, account_id, before, count))]


def recorded_window(
    ledger: RawConnection,
    account_id: int,
    like: Panel,
    count: int,
    before: float = math.inf,
    received_by: float = math.inf,
) -> Panel:
    """Return a panel, in `like`'s columns, of the last `count` recorded bars before `before`, as of `received_by`."""
    labels = recorded_labels(ledger, account_id, count, before)
    window = recorded_rows(ledger, account_id, like, dict.fromkeys(labels, received_by))
    derive_fields(window.bars, window.clock, 1)  # changes nothing, unless older bars were added later
    return window


def recorded_rows(ledger: RawConnection, account_id: int, like: Panel, received_by: Mapping[int, float]) -> Panel:
    """Return recorded inputs as a panel with the symbols, series, news and fields of `like`.

    `received_by` maps each row's bar label, oldest first, to a time. Values that arrived after it are left out.
    """
    rows = {label: row for row, label in enumerate(received_by)}
    first, last = min(rows, default=1), max(rows, default=0)

    def read_table(names: Iterable[str], table: str, order: str = "") -> list[Any]:
        statement = f"SELECT bar, {', '.join(names)} FROM {table} WHERE account_id = ? AND bar BETWEEN ? AND ? {order}"
        return [values for values in ledger.execute(statement, account_id, first, last) if values[0] in rows]

    bars = blank_bars(len(rows), len(like.symbols))
    bars["member"] = False
    fields = {name: np.full(bars.shape, np.nan) for name in like.fields}
    labels = np.array(list(rows), np.int64)
    recorded = RecordedValues(ledger, account_id)
    for field, table in {BARS: bars.view(_RAW_BAR), **fields}.items():
        stored = recorded.rows(field, first, last)
        known = (row for row in stored if row.received_at <= received_by.get(row.bar, -math.inf))
        recorded.fill(table, labels, like.symbols, known)

    series = {name: np.full(len(rows), np.nan) for name in like.series}
    for label, name, value in read_table(("series", "value"), "reading"):
        if name in series:
            series[name][rows[label]] = value

    stories: list[list[Story]] = [[] for _ in rows]
    for label, *story in read_table(Story._fields, "story", "ORDER BY bar, number") if like.news else ():
        stories[rows[label]].append(Story(*story))

    clock = clock_of(labels, like.market, like.interval)
    news = like.news and News(stories)
    return Panel(like.market, like.interval, like.securities, clock, bars, series, news=news, fields=fields)
