"""A live desk on Yahoo's stand-in, where one symbol is unknown, late, suspicious or gone."""

from itertools import count
from pathlib import Path

import pandas as pd
import pytest
from paperdesk.daemon.data import polling

from paperdesk.fetching.updater import StoreUpdater
from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY
from tests.daemon.helpers import ScriptedClock, Until, assert_same_books, query, run_live
from tests.feeds.conftest import at
from tests.feeds.standins import Bar

DAYS = calendar_of("us").labels(at("2024-02-01") // DAY, at("2024-04-30") // DAY, DAY).tolist()
FIRST = DAYS.index(at("2024-03-04"))
STORE = "state/data/yahoo-us-1d"
UPDATERS = []


@pytest.fixture(autouse=True)
def desk(cli, web, monkeypatch):
    monkeypatch.setattr(polling, "_LOOK_EVERY", 0.01)
    ticks = count()  # an account looks for new bars only when the clock has moved
    monkeypatch.setattr(ScriptedClock, "now", lambda clock: clock._now + next(ticks) / 1000)
    create = StoreUpdater.__init__
    monkeypatch.setattr(StoreUpdater, "__init__", lambda own, *given: create(own, *given) or UPDATERS.append(own))
    Path("config.toml").write_text(
        'feeds.yahoo = { plugin = "yahoo", pause = 0 }\n'
        'accounts.one = { agent = "hold", feed = "yahoo", market = "us", symbols = "A,B", slippage = 0, cash = 10_000 }'
    )
    web.bars["A", DAY], web.bars["B", DAY] = prices(100), prices(50)


def prices(before, after=None, since=0):
    """Returns flat bars, at the price `after` from the account's session number `since` on."""
    closes = [before if after is None or row < FIRST + since else after for row in range(len(DAYS))]
    return [
        Bar(day, close, close + 1, close - 1, close, 1e6 + day % 97) for day, close in zip(DAYS, closes, strict=True)
    ]


def session(number):
    """Returns the script that takes the account through its session of this number, from 0."""
    label = DAYS[FIRST + number]
    stepped = Until(lambda: query("SELECT 1 FROM step WHERE bar = ?", label))
    return [str(pd.Timestamp(label + 23 * 3600, unit="s")), stepped]


def evening(number):
    """Returns the script that gives the feed one round of requests on the evening of this session."""
    seconds = DAYS[FIRST + number] + 23 * 3600

    def has_asked():
        return all(updater.last_round.began >= seconds for updater in UPDATERS[-1:])

    return [str(pd.Timestamp(seconds, unit="s")), Until(has_asked)]


def run_sessions(*script):
    steps = [step for each in script for step in (session(each) if isinstance(each, int) else [each])]
    start = "2024-03-04 15:00" if script[0] == 0 else steps[0]
    run_live(start, *steps)


def reconfigure(old, new):
    Path("config.toml").write_text(Path("config.toml").read_text().replace(old, new))


def status(cli):
    return cli("status --json").json["accounts"]["one"]


def told(cli, words):
    return sum(words in line["message"] for line in cli("log --json").json)


def positions():
    return dict(query("SELECT symbol, quantity FROM position WHERE NOT is_benchmark AND quantity"))


def equities():
    return [equity for (equity,) in query("SELECT equity FROM step ORDER BY bar")]


def assert_replays(cli, symbols="A,B"):
    assert cli("verify").code == 0
    last = pd.Timestamp(query("SELECT max(bar) FROM step")[0][0], unit="s").date()
    terms = "--market us --slippage 0 --cash 10000 --from 2024-03-04"
    assert_same_books(cli, "one", f"hold --data {STORE} --symbols {symbols} {terms} --to {last}")


def test_an_unknown_symbol_is_told_of_once_and_the_rest_trade(cli, web):
    known = web.bars.pop(("B", DAY))
    run_sessions(0, 1)
    run_sessions(2, 3)
    assert positions() == {"A": 100}
    assert told(cli, "B will not trade for now. feeds.yahoo: Yahoo does not know 'B'") == 1
    assert_replays(cli, "A")
    assert "does not know 'B'" in status(cli)["waiting_symbols"]["B"]
    web.bars["B", DAY] = known
    run_sessions(4, 5)
    assert told(cli, "B can trade again") == 1
    assert query("SELECT close FROM bar WHERE symbol = 'B' ORDER BY bar DESC LIMIT 1") == [(50,)]
    assert status(cli)["waiting_symbols"] == {}
    assert cli("verify").code == 0


def test_a_rehearsal_goes_on_without_an_unknown_symbol_but_a_download_names_it(cli, web):
    del web.bars["B", DAY]
    assert cli("run --from 2024-03-04 --to 2024-03-08").code == 0
    assert (positions(), told(cli, "does not know 'B'")) == ({"A": 100}, 1)
    fetch = "data fetch yahoo --market us --symbols A,B --from 2024-03-04 --to 2024-03-08 --out out --set pause=0"
    assert cli(fetch).refused("does not know 'B'")


@pytest.mark.parametrize(("last_close", "paid"), [(45, 45), (36, 36 * 0.45)])
def test_a_stock_that_the_source_has_dropped_is_paid_out(cli, web, last_close, paid):
    web.bars["B", DAY] = prices(50, last_close, since=2)
    run_sessions(0, 1, 2, lambda: web.bars.pop(("B", DAY)), 3, 7)
    assert positions() == {"A": 50, "B": 100}
    run_sessions(8, web.urls.clear, 9)
    assert positions() == {"A": 50}
    assert equities()[-1] == pytest.approx(5_000 + 100 * paid)
    assert (told(cli, "counts as delisted from 2024-03-14"), told(cli, "position of 100 was closed")) == (1, 1)
    assert not [url for url in web.urls if "/chart/B" in url]
    assert_replays(cli)


def test_one_refusal_after_a_long_downtime_is_no_delisting(web):
    run_sessions(0, 1)
    known = web.bars.pop(("B", DAY))
    run_sessions(12, lambda: web.bars.update({("B", DAY): known}), 13)
    assert positions() == {"A": 50, "B": 100}


def test_a_stock_that_only_falls_silent_is_paid_out_before_it_is_written_down(cli, web):
    web.bars["B", DAY] = prices(50)[: FIRST + 2]
    run_sessions(0, 1, 5, 22, 23)
    assert (positions(), told(cli, "B will not trade for now. It has had no bar since 2024-03-05")) == ({"A": 50}, 1)
    assert equities()[-1] == 10_000
    assert_replays(cli)


def test_a_stock_that_opens_a_third_lower_waits_alone(cli, web):
    web.bars["B", DAY] = prices(50, 33.4, since=2)
    run_sessions(*range(6))
    assert equities() == [10_000] * 5 + [5_000 + 3_340]
    assert (told(cli, "B moved by a factor of 1.50"), told(cli, "B can trade again")) == (1, 1)
    assert_replays(cli)


@pytest.mark.parametrize("meanwhile", ["halved", "missing"])
def test_a_split_that_comes_after_the_account_has_moved_on_is_booked(cli, web, meanwhile):
    halved = prices(50, 25, since=2)
    web.bars["B", DAY] = halved if meanwhile == "halved" else halved[: FIRST + 2]

    def list_split():
        web.bars["B", DAY], web.splits["B"] = halved, {DAYS[FIRST + 2]: 2}

    run_sessions(0, 1, 2, 3, list_split, 4, 5)
    assert (positions(), equities()) == ({"A": 50, "B": 200}, [10_000] * 6)
    assert_replays(cli)


def test_a_split_that_the_prices_contradict_waits_alone_until_it_is_corrected(cli, web):
    web.bars["B", DAY], web.splits["B"] = prices(50, 25, since=2), {DAYS[FIRST + 2]: 20}
    run_sessions(0, 1, 2)
    run_sessions(3, 8)
    assert (equities(), told(cli, "a split of 20 is listed")) == ([10_000] * 9, 1)
    web.splits["B"] = {DAYS[FIRST + 2]: 2}
    run_sessions(9, 10)
    assert (positions(), equities()) == ({"A": 50, "B": 200}, [10_000] * 11)
    assert_replays(cli)


def test_a_dividend_that_the_prices_never_show_is_left_out_after_four_days(cli, web):
    web.dividends["B"] = {DAYS[FIRST + 2]: 30}
    run_sessions(0, 1, 2, 3, 5, 6)
    assert (equities(), told(cli, "An action is left out"), told(cli, "B can trade again")) == ([10_000] * 7, 1, 1)
    assert_replays(cli)


def test_a_refusal_in_the_history_of_one_symbol_holds_up_no_other(cli, web):
    web.dividends["B"] = {DAYS[FIRST - 5]: 30}
    run_sessions(0, 1, 2)
    assert (positions(), list(status(cli)["waiting_symbols"]), cli("verify").code) == ({"A": 50}, ["B"], 0)


def test_an_account_whose_only_stock_has_gone_is_paid_and_goes_on(cli, web):
    reconfigure("A,B", "B")
    web.bars["SPY", DAY] = prices(400)
    run_sessions(0, 1, lambda: web.bars.pop(("B", DAY)), *evening(2), 6)
    assert positions() == {"B": 200}
    run_sessions(7)
    run_sessions(8)
    assert (positions(), status(cli)["cash"], told(cli, "position of 200 was closed")) == ({}, 10_000, 1)
    assert (status(cli)["waiting_symbols"], cli("verify").code) == ({}, 0)


@pytest.mark.parametrize("outage", ["refuses", "lags"])
def test_a_source_that_fails_for_every_symbol_pays_nobody_out(cli, web, outage):
    reconfigure("A,B", "B")
    web.bars["SPY", DAY] = prices(400)
    whole = dict(web.bars)
    broken = {} if outage == "refuses" else {key: bars[: FIRST + 2] for key, bars in whole.items()}
    evenings = [step for number in (7, 8, 30, 31) for step in evening(number)]
    run_sessions(0, 1, lambda: setattr(web, "bars", broken), *evenings, lambda: setattr(web, "bars", whole), 32)
    assert (positions(), query("SELECT count(*) FROM bar WHERE close ISNULL")) == ({"B": 200}, [(0,)])


def test_an_unknown_benchmark_has_no_figure(cli):
    reconfigure("slippage", 'benchmark = "C", slippage')
    run_sessions(0, 1)
    assert status(cli)["benchmark_return"] is None


def test_one_refusal_of_a_suspended_stock_is_no_delisting(web):
    web.bars["B", DAY] = suspended = prices(50)[: FIRST + 2]
    run_sessions(0, 1, 9, lambda: web.bars.pop(("B", DAY)), 10, lambda: web.bars.update({("B", DAY): suspended}), 11)
    assert positions() == {"A": 50, "B": 100}
