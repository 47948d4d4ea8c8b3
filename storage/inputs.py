"""The bars, series and news that an account has seen, to the ledger and back."""

from dataclasses import replace

import numpy as np

from paperdesk.market.bars import BAR, BAR_FIELDS, blank_bars, clock_of, link
from paperdesk.market.news import News, Story
from paperdesk.market.panel import Panel

from .ledger import Ledger
from .tables import Bar, Reading
from .tables import Story as StoredStory

_MARK = BAR_FIELDS.index("mark")


def record_inputs(ledger: Ledger, account_id: int, panel: Panel, row: int, received_at: int) -> None:
    """What is already recorded stays as it is. SQLite stores NaN as NULL."""
    label = panel.clock[row].item()[0]
    bars = zip(panel.symbols, panel.bars[row].tolist(), strict=True)
    listed = [(account_id, label, symbol, received_at, *bar) for symbol, bar in bars if bar[_MARK] > 0]
    ledger.insert(Bar, listed, "IGNORE")
    if panel.series:
        readings = [(account_id, label, name, values.item(row)) for name, values in panel.series.items()]
        ledger.insert(Reading, readings, "IGNORE")
    if panel.news:
        stories = [(account_id, label, number, *story) for number, story in enumerate(panel.news.rows[row])]
        ledger.insert(StoredStory, stories, "IGNORE")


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


def recorded_inputs(ledger: Ledger, account_id: int, like: Panel, count: int) -> Panel:
    """The last `count` recorded rows, for the symbols, series and news of `like`."""
    newest = ledger.execute(
        "SELECT DISTINCT bar FROM bar WHERE account_id = ? ORDER BY bar DESC LIMIT ?", account_id, count
    )
    labels = np.array([label for (label,) in reversed(newest)], np.int64)
    bars = blank_bars(len(labels), len(like.symbols))
    bars["member"] = False
    series = {name: np.full(len(labels), np.nan) for name in like.series}
    clock = clock_of(labels, like.market, like.interval)
    if newest:
        rows = {label: row for row, label in enumerate(labels.tolist())}
        columns = {symbol: column for column, symbol in enumerate(like.symbols)}
        where = "WHERE account_id = ? AND bar >= ?", account_id, newest[-1][0]
        stored = ledger.execute(f"SELECT bar, symbol, {', '.join(BAR_FIELDS)} FROM bar {where[0]}", *where[1:])
        stored = [bar for bar in stored if bar[1] in columns]
        cells = [rows[bar[0]] for bar in stored], [columns[bar[1]] for bar in stored]
        bars[cells] = np.array([bar[2:] for bar in stored], BAR)
        for label, name, value in ledger.execute(f"SELECT bar, series, value FROM reading {where[0]}", *where[1:]):
            if name in series and label in rows:
                series[name][rows[label]] = value
        link(bars, clock, 1)  # changes nothing, unless older bars were added later
    news = like.news and _recorded_news(ledger, account_id, labels.tolist())
    return Panel(like.market, like.interval, like.securities, clock, bars, series, news=news)


def _recorded_news(ledger: Ledger, account_id: int, labels: list[int]) -> News:
    rows: dict[int, list[Story]] = {label: [] for label in labels}
    since = f"SELECT bar, {', '.join(Story._fields)} FROM story WHERE account_id = ? AND bar >= ? ORDER BY bar, number"
    for label, *story in ledger.execute(since, account_id, min(labels, default=2**62)):
        rows.get(label, []).append(Story(*story))
    return News(list(rows.values()))
