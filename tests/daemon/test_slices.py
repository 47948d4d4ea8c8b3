"""Bars are read in slices and kept in shared windows, with the bits that a whole panel has."""

import math
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from paperdesk.daemon.accounts import runner, session
from paperdesk.daemon.data import slices
from paperdesk.daemon.data.market_data import MarketData
from paperdesk.daemon.data.windows import SharedWindow, WindowPool
from paperdesk.daemon.settings import Config

from paperdesk import load_panel
from paperdesk.feed import Want
from paperdesk.market.bars import BAR_FIELDS, seconds_of
from paperdesk.market.calendar import calendar_of
from paperdesk.market.panel import join_panels
from paperdesk.market.times import DAY, MINUTE
from tests.daemon.helpers import assert_same_books, configure, query, run_live, save
from tests.market.test_liquidity import PRICES, messy
from tests.markets import bars_of, panel_of, walks

# It gives nothing from outside the span, and tells nothing of its extent.
STRICT = """
import pandas as pd
from paperdesk.feed import Feed
from paperdesk.files.dataset import Dataset

BARS, ACTIONS = (pd.read_parquet(f"data/{name}.parquet") for name in ("bars", "actions"))

def within(table, column, start, end):
    table = table.astype({column: "datetime64[s]"})
    return table[table[column].astype("int64").between(start, end)]

class Strict(Feed):
    def fetch(self, want, start, end):
        return Dataset(within(BARS, "time", start, end), actions=within(ACTIONS, "date", start, end))
"""


def shrink(monkeypatch, at_once, open_cells):
    """Makes a few symbols count as a whole market."""
    monkeypatch.setattr(slices, "_CELLS_AT_ONCE", at_once)
    monkeypatch.setattr(slices, "_OPEN_CELLS", open_cells)
    monkeypatch.setattr(slices, "release_memory", lambda: None)
    monkeypatch.setattr(session, "MIN_SHARED_CELLS", 0)


def assert_same_bars(one, other, but=()):
    for name in set(BAR_FIELDS) - set(but):
        np.testing.assert_array_equal(one[name], other[name], name)


def eventful(interval, count):
    """Messy bars, with a late listing, a split that only a factor shows after a long pause, and a misdated split."""
    late, paused, misdated = (messy("us", interval, count, seed).assign(adj_factor=1.0) for seed in (0, 2, 4))
    late = late.loc[count // 2 :]
    paused = paused.drop(range(count // 3, 2 * count // 3), errors="ignore")
    paused.loc[count // 2 :, PRICES] /= 2
    paused.loc[count // 2 :, "adj_factor"] = 2
    days = np.unique(misdated["time"].dt.floor("D"))
    listed, shown = days[len(days) // 2], days[len(days) // 2 + 2]
    misdated.loc[misdated["time"] >= shown, PRICES] /= 3
    bars = pd.concat([late.assign(symbol="A"), paused.assign(symbol="B"), misdated.assign(symbol="C", adj_factor=None)])
    actions = pd.DataFrame({"symbol": ["C"], "date": [listed], "split": [3.0]})
    save(bars.astype({"adj_factor": float}), actions=actions)


@pytest.mark.parametrize("feed", ['plugin = "files", path = "data"', 'plugin = "strict.py:Strict"'])
@pytest.mark.parametrize(("interval", "count", "rows"), [(DAY, 400, 23), (5 * MINUTE, 1_200, 67)])
def test_slices_have_the_bits_of_the_whole_panel(cli, monkeypatch, feed, interval, count, rows):
    shrink(monkeypatch, 3 * rows, 9)
    eventful(interval, count)
    Path("strict.py").write_text(STRICT)
    Path("config.toml").write_text(
        f'feeds.own = {{ {feed} }}\naccounts.one = {{ agent = "hold", feed = "own", market = "us" }}'
    )
    config, whole = Config(Path("config.toml")), load_panel("data", "us")
    assert {2, 3} <= set(whole.bars["split"].ravel())
    closes = calendar_of("us").closes(whole.clock["time"], interval)
    cache = MarketData(config, closes[-1]).cache_for(config.settings.accounts["one"], Want("us", interval))
    parts, position = [], closes[0] - 1
    while position < closes[-1]:
        cache.ensure_loaded(position, position)
        assert len(cache.panel) < 3 * rows
        parts.append(cache.panel[cache.closing_after(position) :])
        position = cache.closes[-1]
    joined = join_panels(parts)
    assert joined.clock.tolist() == whole.clock.tolist()
    is_listed = whole.bars["mark"] > 0
    assert_same_bars(joined.bars[is_listed], whole.bars[is_listed])


def test_windows_share_equal_bars_and_each_sees_its_own():
    closes = walks(0, 200, "ABC")
    actions = [{"symbol": "B", "date": day, "dividend": 0.7} for day in ("2016-01-12", "2016-03-01", "2016-06-01")]
    whole = panel_of(closes, actions=actions)
    later = replace(whole, bars=whole.bars.copy())  # of an account that began later, with other factors
    later.bars["factor"] /= 1.7
    closes["C"][100] += 0.01
    revised = panel_of(closes, actions=actions)
    pool, generator = WindowPool(), np.random.default_rng(0)
    cases = [(whole, 20), (whole, 40), (later, 40), (revised, 40), (whole, 40)]
    windows = [SharedWindow(pool, join_panels([panel[40 - kept : 40]]), kept) for panel, kept in cases]
    windows[0].share()
    expected, rows, seen = [panel[40 - kept : 40] for panel, kept in cases], [40] * len(cases), {}

    def take_turn(number, count):
        (panel, kept), row = cases[number], rows[number]
        bars = panel[row : row + count + 1]
        seen[number], wanted = windows[number].extended(bars), expected[number][-kept:].extended(bars)
        assert_same_bars(seen[number].bars, wanted.bars)
        assert seen[number].clock.tolist() == wanted.clock.tolist()
        windows[number].drop_last(1)
        expected[number], rows[number] = wanted[:-1], row + count

    def shares(number):
        return np.shares_memory(seen[number].bars, seen[1].bars)

    for _ in range(60):  # the last account stands still
        for number in generator.permutation(4):
            take_turn(number, 2)
    assert [shares(number) for number in (0, 2, 3)] == [True, True, False]
    while rows[4] < rows[1]:
        take_turn(4, 2)
    for number in (4, 1, 4, 1):
        take_turn(number, 2)
    assert shares(4)
    with pytest.raises(ValueError, match="WRITEABLE"):
        seen[4].bars.flags.writeable = True


def test_a_new_window_takes_no_memory_if_another_has_its_bars(monkeypatch):
    monkeypatch.setattr("paperdesk.daemon.data.windows._CELLS_AT_ONCE", 20)
    closes = walks(0, 60, "ABC")
    actions = [{"symbol": "B", "date": "2016-02-17", "dividend": 0.7}]
    whole, pool = panel_of(closes, actions=actions), WindowPool()
    later = replace(whole, bars=whole.bars.copy())
    later.bars["factor"] /= 2
    closes["C"][45] += 0.01
    first = join_panels([whole[:50]])
    older = SharedWindow(pool, first, 50)

    def find(panel):
        def read(labels):
            start = panel.clock["time"].searchsorted(labels[0])
            return join_panels([panel[start : start + len(labels)]])

        return pool.find_window(panel[:0], panel.clock["time"][20:50].tolist(), read)

    assert find(panel_of(closes, actions=actions)) is None
    found = find(later)
    assert np.shares_memory(found.bars, first.bars)
    assert_same_bars(found.bars, later.bars[20:50])
    (newer := SharedWindow(pool, found, 30)).share()
    assert_same_bars(newer.extended(later[50:]).bars, later.bars[20:])
    assert_same_bars(older.extended(whole[50:]).bars, whole.bars)


def test_accounts_that_share_slices_and_windows_have_replays_books(cli, monkeypatch):
    shrink(monkeypatch, 150, 9)
    eventful(DAY, 260)
    keys = 'market = "us", agent = "momentum", params = {{ top = 1, every = 3, window = {} }}'
    configure(one=keys.format(20), two=keys.format(60), three=keys.format(19))
    span, read_whole = "--from 2015-06-01 --to 2015-12-31", []
    recorded_window = session.recorded_window
    monkeypatch.setattr(session, "recorded_window", lambda *call: read_whole.append(call[1]) or recorded_window(*call))
    assert cli("run --from 2015-06-01 --to 2015-08-14").code == cli(f"run {span}").code == cli("verify").code == 0
    assert set(read_whole) == {1, 2}  # the third account finds its bars in the first's window
    for name, window in (("one", 20), ("two", 60), ("three", 19)):
        assert_same_books(
            cli, name, f"momentum --data data --market us {span} --set top=1 --set every=3 --set window={window}"
        )


def test_a_split_that_rescales_settled_bars_is_booked_even_after_a_long_pause(cli, monkeypatch):
    shrink(monkeypatch, 400, 4)
    days = calendar_of("us").labels(16_770, 16_900, DAY).astype("M8[s]")

    def write(count, price):
        paused = [math.nan if 32 <= row < 60 else price for row in range(count)]
        save(bars_of({"A": [100] * count, "B": paused}, times=pd.DatetimeIndex(days[:count]), volume=1e6))

    def evening(row):
        return str(days[row] + np.timedelta64(23, "h"))

    write(60, 120)
    configure(one='agent = "hold", market = "us", costs = "none", cash = 12_000')
    run_live(evening(25), evening(40), evening(59), lambda: write(62, 60), evening(61))
    account = cli("status --json").json["accounts"]["one"]
    assert (account["positions"], account["equity"]) == ({"A": 60, "B": 100}, 12_000)


def test_accounts_that_catch_up_take_turns(cli, monkeypatch):
    monkeypatch.setattr(runner, "_BARS_IN_TURN", 10)
    save(bars_of(walks(0, 60)))
    configure(one='agent = "hold", market = "us"', two='agent = "hold", market = "us"')
    order, step = [], runner.AccountRunner._step
    monkeypatch.setattr(runner.AccountRunner, "_step", lambda own, *given: order.append(own.name) or step(own, *given))
    run_live("2016-01-04 15:00", "2016-02-05 22:00")
    assert (len(order), max(len(list(turn)) for _, turn in groupby(order))) == (2 * 25, 10)


def test_a_warm_up_is_whole_though_the_data_lacks_most_of_the_calendars_bars(cli):
    days = pd.bdate_range("2000-01-03", "2016-12-30")[::20]
    save(bars_of(walks(0, len(days)), times=days))
    configure(one='agent = "momentum", market = "us", params = { top = 1, every = 1, window = 150 }')
    assert cli("run --from 2016-01-01 --to 2016-12-30").code == 0
    assert query("SELECT min(bar) FROM step") == [(seconds_of(days[days >= "2016"])[0],)]
    options = "--from 2016-01-01 --to 2016-12-30 --set top=1 --set every=1 --set window=150"
    assert_same_books(cli, "one", f"momentum --data data --market us {options}")


def test_a_rehearsal_notices_hindsight_that_no_single_slice_shows(cli, monkeypatch):
    shrink(monkeypatch, 40_000, 1_000)
    save(
        bars_of(walks(0, 900, [f"S{n}" for n in range(100)])), actions=pd.DataFrame(columns=["symbol", "date", "split"])
    )
    Path("strict.py").write_text(STRICT)
    Path("config.toml").write_text(
        'feeds.own.plugin = "strict.py:Strict"\naccounts.one = { agent = "hold", feed = "own", market = "us" }'
    )
    config, start = Config(Path("config.toml")), pd.Timestamp("2016-03-01").timestamp()
    cache = MarketData(config, start + 1_200 * DAY).cache_for(config.settings.accounts["one"], Want("us", DAY))
    cache.ensure_loaded(start, start)
    assert len(cache.panel) < 500
    assert "only survivors" in cache.panel.hindsight.cause


KEEPER = """
from paperdesk import Agent, Weights

class Keeper(Agent):
    history = 20

    def decide(self, market, account):
        closes = market.read_only_panel.bars["close"][-1]
        if account.age % 15 == 0:
            self.state["closes"] = closes
        return Weights({market.symbols[(closes / self.state["closes"]).argmax()]: 0.9})
"""


def test_bars_that_an_agent_keeps_do_not_change_under_it(cli, monkeypatch):
    shrink(monkeypatch, 150, 9)
    save(bars_of(walks(0, 100, "ABC")))
    Path("keeper.py").write_text(KEEPER)
    configure(one='agent = "keeper.py:Keeper", market = "us"')
    span = "--from 2016-02-15 --to 2016-05-13"
    assert cli(f"run {span}").code == cli("verify").code == 0
    assert_same_books(cli, "one", f"keeper.py:Keeper --data data --market us {span}")
