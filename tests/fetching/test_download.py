"""`data fetch`, with the real clients on loopback."""

import re
import time
from pathlib import Path

import pandas as pd
import pytest

from paperdesk import load_panel
from paperdesk.fetching import symbol_update
from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY, HOUR, MINUTE
from tests.feeds.standins import Bar, ticking, wave
from tests.markets import bars_of, walks

START = int(pd.Timestamp("2024-03-04").timestamp())
COINS = "data fetch ccxt --market crypto --out coins --set pause=0"


def hours(count):
    return [wave(START + hour * HOUR, HOUR) for hour in range(count)]


def closes(folder, market="crypto"):
    return load_panel(folder, market).bars["close"][:, 0].tolist()


def test_a_dataset_is_built_then_topped_up_both_ways_and_replays(cli, web):
    web.bars["BTC/USDT", HOUR] = hours(120)
    assert cli(f"{COINS} --symbols btc-usdt --interval 1h --from 2024-03-05 --to 2024-03-06 --json").json["added"] == 48
    web.urls.clear()
    assert cli(f"{COINS} --to 2024-03-07 --json").json["added"] == 24
    assert f"startTime={(START + 66 * HOUR) * 1000}" in web.urls[-1]  # only the new bars, and a few before
    assert cli(f"{COINS} --from 2024-03-04 --to 2024-03-07 --json").json["added"] == 24
    web.urls.clear()
    assert (cli(f"{COINS} --to 2024-03-07 --json").json["added"], web.urls) == (0, [])
    assert closes("coins") == [bar.close for bar in hours(96)]
    assert cli("replay hold --data coins --market crypto --json").json["fills"] == 1


def test_an_interrupted_download_resumes(cli, web, monkeypatch):
    monkeypatch.setattr(symbol_update, "_CHUNK_BARS", 24)

    def failing():
        if sum("klines" in url for url in web.urls) == 2:
            web.faults["binance"] = 429
        return hours(120)

    web.bars["BTC/USDT", HOUR] = failing
    command = f"{COINS} --symbols BTC/USDT --interval 1h --from 2024-03-04 --to 2024-03-08 --json"
    assert cli(command).refused("binance", "resume")
    assert len(closes("coins")) == 48
    web.faults.clear()
    assert cli(command).json["added"] == 72


def test_the_running_bar_is_left_out_and_a_finished_last_one_is_kept(cli, web):
    web.bars["BTC/USDT", MINUTE] = ticking("crypto", MINUTE, 30)
    began = time.time()
    assert cli(f"{COINS} --symbols BTC/USDT --interval 1m").code == 0
    bars = pd.read_parquet("coins/bars.parquet")
    assert set(bars["volume"]) == {1e6}
    assert bars["time"].max().timestamp() >= (began - 5) // MINUTE * MINUTE - MINUTE


def test_an_interval_that_the_source_lacks_is_built_from_a_finer_one(cli, web):
    web.bars["BTC/USDT", HOUR] = hours(24)
    assert cli(f"{COINS} --symbols BTC/USDT --interval 3h --from 2024-03-04 --to 2024-03-04").code == 0
    assert closes("coins") == [bar.close for bar in hours(24)[2::3]]


def test_a_split_between_two_polls_leaves_the_books_whole(cli, web):
    fetch = "data fetch yahoo --market us --out stocks --symbols NVDA --from 2024-03-04 --set pause=0"
    web.bars["NVDA", DAY] = [Bar(START + day * DAY, *[500] * 4, 1e6) for day in range(3)]
    assert cli(f"{fetch} --to 2024-03-06").code == 0
    web.bars["NVDA", DAY].append(Bar(START + 3 * DAY, *[125] * 4, 4e6))
    web.splits["NVDA"] = {START + 3 * DAY: 4}
    assert cli(f"{fetch} --to 2024-03-07").code == cli(f"{fetch} --to 2024-03-07 --repair").code == 0
    result = cli("replay hold --data stocks --market us --cash 5000 --costs none --json").json
    assert (result["positions"], result["equity"]) == ({"NVDA": 40}, 5_000)
    assert not Path("stocks/revisions.parquet").exists()


def test_a_universe_with_series_and_news(cli, web):
    days = calendar_of("cn").labels(START // DAY, START // DAY + 4, DAY).tolist()
    for symbol in ("600519.SH", "000001.SZ", "000300.SH"):
        web.bars[symbol, DAY] = [wave(day, DAY) for day in days]
    web.members["000300"], web.news["600519.SH"] = ["600519.SH", "000001.SZ"], [(START, "茅台提价", "")]
    options = "--universe CSI300 --series csi300 --news --from 2024-03-04 --to 2024-03-08 --set pause=0 --json"
    summary = cli(f"data fetch akshare --market cn --out cn {options}").json
    assert "flatters" in summary["notes"][0]
    panel = load_panel("cn", "cn", universe="CSI300", series=["CSI300"])
    assert (panel.symbols, len(panel)) == (("000001.SZ", "600519.SH"), 5)
    assert panel.series["CSI300"][-1] in [wave(day, DAY).close for day in days[-2:]]
    assert pd.read_parquet("cn/news.parquet")[["headline"]].to_numpy().tolist() == [["茅台提价"]]


def test_local_feeds_can_be_fetched_too(cli):
    bars_of(walks(0, 9)).to_parquet("bars.parquet")
    assert cli("data fetch files --set path=bars.parquet --market us --out copy --from 2016-01-01").code == 0
    assert closes("copy", "us") == walks(0, 9)["A"].tolist()
    assert (
        cli("data fetch simulated --market us --out made --from 2016-01-04 --to 2016-01-08 --json").json["added"] == 20
    )


@pytest.mark.parametrize(
    ("arguments", "fault", "words"),
    [
        ("ccxt --market crypto --symbols BTC/USDX", None, ["no spot pair 'BTC/USDX'", "Did you mean 'BTC/USDT'"]),
        ("ccxt --market crypto --symbols BTC/USDT,ETH/USDT", 451, ["binance", "451"]),
        ("ccxt --market crypto --symbols BTC/USDT --from 2020-01-01 --to 2020-01-09", None, ["no bars for BTC/USDT"]),
        ("ccxt --market us --symbols AAPL", None, ["only crypto bars"]),
        ("ccxt --market crypto", None, ["cannot list its symbols"]),
        ("yahoo --market us --symbols NOPE", None, ["NOPE"]),
        ("yahoo --market us --symbols AAPL --interval 5s", None, ["no 5s bars", "1m"]),
        ("yahoo --market us --symbols AAPL --interval 1m --from 2020-01-01", None, ["keeps 1m bars only from"]),
        ("yahoo --market us --symbols AAPL --series GDP", None, ["GDP", "VIX"]),
        ("yaho --market us --symbols AAPL", None, ["Did you mean 'yahoo'"]),
    ],
)
def test_each_mistake_has_its_own_message_after_few_requests(cli, web, arguments, fault, words):
    web.bars["BTC/USDT", DAY], web.faults["binance"] = [wave(START, DAY)], fault
    assert cli(f"data fetch {arguments} --out out --set pause=0").refused(*words)
    assert len([url for url in web.urls if not re.search("fc.yahoo|consent|getcrumb", url)]) <= 12


def test_a_folder_of_the_users_own_is_left_alone(cli):
    Path("mine").mkdir()
    Path("mine/bars.csv").write_text("precious")
    assert cli("data fetch simulated --market us --out mine").refused("did not write")
