"""The bars, series, news and fields that an account has seen, to the ledger and back."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any
from zlib import crc32

import numpy as np

from paperdesk.market.bars import BAR, BAR_FIELDS, blank_bars, clock_of, derive_fields
from paperdesk.market.news import News, Story
from paperdesk.market.panel import Panel

from .ledger import Ledger, RawConnection, Row
from .tables import Bar, FieldValue, SeriesValue
from .tables import Story as StoredStory

_MARK = BAR_FIELDS.index("mark")


def record_inputs(ledger: RawConnection, account_id: int, panel: Panel, row: int, received_at: int) -> None:
    """What is already recorded stays as it is. SQLite stores NaN as NULL."""
    label = panel.clock[row].item()[0]
    bars, readings, stories = _inputs(panel, row)
    ledger.insert(Bar, [(account_id, label, symbol, received_at, *bar) for symbol, bar in bars], "IGNORE")
    if readings:
        ledger.insert(SeriesValue, [(account_id, label, *reading) for reading in readings], "IGNORE")
    if stories:
        ledger.insert(StoredStory, [(account_id, label, n, *story) for n, story in enumerate(stories)], "IGNORE")
    if values := _field_values(panel, row):
        rows = [(account_id, label, name, symbol, received_at, value) for name, symbol, value in values]
        ledger.insert(FieldValue, rows, "IGNORE")


def checksum(panel: Panel, row: int) -> int:
    """Of all that `record_inputs` writes."""
    return crc32(repr((*_inputs(panel, row), *_field_values(panel, row))).encode())


def last_received(ledger: RawConnection, account_id: int, first_label: int) -> int:
    """Return the time at which the last bar or field value from a label on was recorded, or 0."""
    newest = "SELECT coalesce(max(received_at), 0) FROM {} WHERE account_id = ? AND bar >= ?"
    return max(ledger.execute(newest.format(table), account_id, first_label)[0][0] for table in ("bar", "fieldvalue"))


def _field_values(panel: Panel, row: int) -> list[Row]:
    """Return a row's values by name and symbol. A missing one is included, so that no late value takes its place."""
    values = []
    for name, field in panel.fields.items():
        columns = np.flatnonzero((panel.bars["mark"][row] > 0) | ~np.isnan(field[row]))
        values += [(name, panel.symbols[column], field.item(row, column)) for column in columns.tolist()]
    return values


def _inputs(panel: Panel, row: int) -> tuple[list[Row], list[Row], list[Story]]:
    bars = zip(panel.symbols, panel.bars[row].tolist(), strict=True)
    return (
        [(symbol, bar) for symbol, bar in bars if bar[_MARK] > 0],
        [(name, values.item(row)) for name, values in panel.series.items()],
        list(panel.news.rows[row]) if panel.news else [],
    )


def record_warm_up(ledger: Ledger, account_id: int, panel: Panel, received_at: int) -> None:
    """Add older bars and new symbols to the record, but no bar or news that the account passed without seeing."""
    labels = panel.clock["time"].tolist()
    (oldest,) = ledger.execute("SELECT min(bar) FROM bar WHERE account_id = ?", account_id)[0]
    since = "SELECT DISTINCT bar FROM bar WHERE account_id = ? AND bar >= ?"
    seen = {label for (label,) in ledger.execute(since, account_id, min(labels, default=2**62))}
    stepped = ledger.execute("SELECT 1 FROM step WHERE account_id = ? LIMIT 1", account_id)
    without_news = replace(panel, news=None)
    with ledger.transaction():
        for row, label in enumerate(labels):
            if label in seen:
                record_inputs(ledger, account_id, without_news, row, received_at)
            elif not stepped or oldest is None or label < oldest:
                record_inputs(ledger, account_id, panel, row, received_at)


def recorded_window(
    ledger: RawConnection,
    account_id: int,
    like: Panel,
    count: int,
    before: float = math.inf,
    received_by: float = math.inf,
) -> Panel:
    """The last `count` recorded rows before a label, for the symbols, series, news and fields of `like`."""
    newest = "SELECT DISTINCT bar FROM bar WHERE account_id = ? AND bar < ? ORDER BY bar DESC LIMIT ?"
    labels = [label for (label,) in reversed(ledger.execute(newest, account_id, before, count))]
    window = recorded_rows(ledger, account_id, like, dict.fromkeys(labels, received_by))
    derive_fields(window.bars, window.clock, 1)  # changes nothing, unless older bars were added later
    return window


def recorded_rows(ledger: RawConnection, account_id: int, like: Panel, received_by: Mapping[int, float]) -> Panel:
    """A row for each label of `received_by`, in order, with the bars that had been received by its time."""
    rows = {label: row for row, label in enumerate(received_by)}
    columns = {symbol: column for column, symbol in enumerate(like.symbols)}

    def select(names: Iterable[str], table: str, order: str = "") -> list[Any]:
        statement = f"SELECT bar, {', '.join(names)} FROM {table} WHERE account_id = ? AND bar BETWEEN ? AND ? {order}"
        found = ledger.execute(statement, account_id, min(rows, default=1), max(rows, default=0))
        return [each for each in found if each[0] in rows]

    bars = blank_bars(len(rows), len(columns))
    bars["member"] = False
    stored = select(("symbol", "received_at", *BAR_FIELDS), "bar")
    if stored := [bar for bar in stored if bar[1] in columns and bar[2] <= received_by[bar[0]]]:
        cells = [rows[bar[0]] for bar in stored], [columns[bar[1]] for bar in stored]
        bars[cells] = np.array([bar[3:] for bar in stored], BAR)

    series = {name: np.full(len(rows), np.nan) for name in like.series}
    for label, name, value in select(("series", "value"), "reading"):
        if name in series:
            series[name][rows[label]] = value

    fields = {name: np.full(bars.shape, np.nan) for name in like.fields}
    stored = select(("name", "symbol", "received_at", "value"), "fieldvalue") if fields else []
    for label, name, symbol, received_at, value in stored:
        if name in fields and symbol in columns and received_at <= received_by[label]:
            fields[name][rows[label], columns[symbol]] = value

    stories: list[list[Story]] = [[] for _ in rows]
    for label, *story in select(Story._fields, "story", "ORDER BY bar, number") if like.news else ():
        stories[rows[label]].append(Story(*story))

    clock = clock_of(np.array(list(rows), np.int64), like.market, like.interval)
    news = like.news and News(stories)
    return Panel(like.market, like.interval, like.securities, clock, bars, series, news=news, fields=fields)
