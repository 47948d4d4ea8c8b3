"""Recording the bars, series, news and fields that an account has seen, and reading them back as a panel."""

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
    """Record one row of the panel as seen by the account. Values recorded earlier stay, and NaN is stored as NULL."""
    label = panel.clock[row].item()[0]
    bars, series_values, stories = _inputs(panel, row)
    ledger.insert(Bar, [(account_id, label, symbol, received_at, *bar) for symbol, bar in bars], "IGNORE")
    if series_values:
        ledger.insert(SeriesValue, [(account_id, label, name, value) for name, value in series_values], "IGNORE")
    if stories:
        ledger.insert(StoredStory, [(account_id, label, n, *story) for n, story in enumerate(stories)], "IGNORE")
    if values := _field_values(panel, row):
        rows = [(account_id, label, name, symbol, received_at, value) for name, symbol, value in values]
        ledger.insert(FieldValue, rows, "IGNORE")


def checksum(panel: Panel, row: int) -> int:
    """Return a CRC of the bars, series, news and fields in one row of the panel, to detect later changes to them."""
    return crc32(repr((*_inputs(panel, row), *_field_values(panel, row))).encode())


def last_received(ledger: RawConnection, account_id: int, first_label: int) -> int:
    """Return when the account last recorded a bar or field value labelled `first_label` or later, or 0 if never."""
    newest = "SELECT coalesce(max(received_at), 0) FROM {} WHERE account_id = ? AND bar >= ?"
    return max(ledger.execute(newest.format(table), account_id, first_label)[0][0] for table in ("bar", "fieldvalue"))


def recorded_symbols(ledger: RawConnection, account_id: int) -> list[str]:
    """Return every symbol of which the account has recorded a bar, in order."""
    return sorted(
        name for (name,) in ledger.execute("SELECT DISTINCT symbol FROM bar WHERE account_id = ?", account_id)
    )


def bars_since_last_closes(ledger: RawConnection, account_id: int, symbol: str) -> np.ndarray:
    """Return an array of (label, close, split, dividend), from the second-last recorded bar with a close onwards."""
    query = """
        SELECT bar, close, split, dividend FROM bar WHERE account_id = ?1 AND symbol = ?2 AND bar >= (
            SELECT min(bar) FROM (
                SELECT bar FROM bar WHERE account_id = ?1 AND symbol = ?2 AND close NOTNULL ORDER BY bar DESC LIMIT 2
            )
        ) ORDER BY bar
    """
    return np.array(ledger.execute(query, account_id, symbol), float).reshape(-1, 4)


def _field_values(panel: Panel, row: int) -> list[Row]:
    """Return a row's (field, symbol, value) triples, with a priced symbol's NaNs so that no late value replaces one."""
    values = []
    for name, field in panel.fields.items():
        columns = np.flatnonzero((panel.bars["mark"][row] > 0) | ~np.isnan(field[row]))
        values += [(name, panel.symbols[column], field.item(row, column)) for column in columns.tolist()]
    return values


def _inputs(panel: Panel, row: int) -> tuple[list[Row], list[Row], list[Story]]:
    bars = zip(panel.symbols, panel.bars[row].tolist(), strict=True)
    priced: list[Row] = [(symbol, bar) for symbol, bar in bars if bar[_MARK] > 0]
    series: list[Row] = [(name, values.item(row)) for name, values in panel.series.items()]
    return priced, series, list(panel.news.rows[row]) if panel.news else []


def record_warm_up(ledger: Ledger, account_id: int, panel: Panel, received_at: int) -> None:
    """Record the history that an agent needs before its next step.

    Once the account has stepped, only older bars and new symbols are added: never a bar or a story that it went past
    without seeing.
    """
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
    """Return a panel, in `like`'s columns, of the last `count` recorded bars before `before`, as of `received_by`."""
    newest = "SELECT DISTINCT bar FROM bar WHERE account_id = ? AND bar < ? ORDER BY bar DESC LIMIT ?"
    labels = [label for (label,) in reversed(ledger.execute(newest, account_id, before, count))]
    window = recorded_rows(ledger, account_id, like, dict.fromkeys(labels, received_by))
    derive_fields(window.bars, window.clock, 1)  # changes nothing, unless older bars were added later
    return window


def recorded_rows(ledger: RawConnection, account_id: int, like: Panel, received_by: Mapping[int, float]) -> Panel:
    """Return recorded inputs as a panel with the symbols, series, news and fields of `like`.

    `received_by` maps each row's bar label to a time. Bars and field values that arrived after it are left out.
    """
    rows = {label: row for row, label in enumerate(received_by)}
    columns = {symbol: column for column, symbol in enumerate(like.symbols)}

    def select(names: Iterable[str], table: str, order: str = "") -> list[Any]:
        statement = f"SELECT bar, {', '.join(names)} FROM {table} WHERE account_id = ? AND bar BETWEEN ? AND ? {order}"
        found = ledger.execute(statement, account_id, min(rows, default=1), max(rows, default=0))
        return [values for values in found if values[0] in rows]

    bars = blank_bars(len(rows), len(columns))
    bars["member"] = False
    stored = select(("symbol", "received_at", *BAR_FIELDS), "bar")
    label_at, symbol_at, received_at = range(3)  # indices, since unpacking each of millions of bars is slow
    stored = [bar for bar in stored if bar[symbol_at] in columns and bar[received_at] <= received_by[bar[label_at]]]
    if stored:
        cells = [rows[bar[label_at]] for bar in stored], [columns[bar[symbol_at]] for bar in stored]
        bars[cells] = np.array([bar[3:] for bar in stored], BAR)

    series = {name: np.full(len(rows), np.nan) for name in like.series}
    for label, name, value in select(("series", "value"), "reading"):
        if name in series:
            series[name][rows[label]] = value

    fields = {name: np.full(bars.shape, np.nan) for name in like.fields}
    stored = select(("name", "symbol", "received_at", "value"), "fieldvalue") if fields else []
    for label, name, symbol, received, value in stored:
        if name in fields and symbol in columns and received <= received_by[label]:
            fields[name][rows[label], columns[symbol]] = value

    stories: list[list[Story]] = [[] for _ in rows]
    for label, *story in select(Story._fields, "story", "ORDER BY bar, number") if like.news else ():
        stories[rows[label]].append(Story(*story))

    clock = clock_of(np.array(list(rows), np.int64), like.market, like.interval)
    news = like.news and News(stories)
    return Panel(like.market, like.interval, like.securities, clock, bars, series, news=news, fields=fields)
