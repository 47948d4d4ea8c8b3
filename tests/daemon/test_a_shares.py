"""The A-share feeds through `data fetch`, `init`, `doctor` and `run`."""

import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from paperdesk.daemon.settings import Config

from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY
from tests.daemon.helpers import ScriptedClock, Until, query, run_live
from tests.feeds.conftest import at, retries_without_waiting  # noqa: F401
from tests.feeds.standins import Bar, wave

BANK, MOUTAI, FUND = "000001.SZ", "600519.SH", "510300.SH"


def sessions(first, last):
    return calendar_of("cn").labels(at(first) // DAY, at(last) // DAY, DAY).tolist()


def flat(days, price):
    return [Bar(day, *[price] * 4, 1000) for day in days]


def fetch(cli, options, feeds="baostock"):
    return cli(f"data fetch {feeds} --market cn --out cn --set pause=0 --json {options}").json


def start_desk(cli, *edits):
    assert cli("init --market cn").code == 0
    text = Path("config.toml").read_text().replace("\nplugin = ", "\npause = 0\nplugin = ")
    for old, new in edits:
        text = text.replace(old, new)
    Path("config.toml").write_text(text)


def test_factors_join_without_a_false_step_when_history_is_extended_across_a_suspension(cli, web):
    parts = [("2024-01-02", "2024-01-09", 20), ("2024-01-10", "2024-01-24", 10), ("2024-03-01", "2024-03-29", 8)]
    web.bars[BANK, DAY] = [bar for first, last, price in parts for bar in flat(sessions(first, last), price)]
    web.references[BANK] = {at("2024-01-10"): 10, at("2024-03-01"): 8}
    for first in ("2024-02-01", "2024-01-02"):
        fetch(cli, f"--symbols {BANK} --from {first} --to 2024-03-29")
    stored = pd.read_parquet("cn/bars.parquet")
    assert len(stored) == len(web.bars[BANK, DAY])
    np.testing.assert_allclose(stored["close"] * stored["adj_factor"], 8)


def test_a_second_feed_that_revises_bars_leaves_their_st_flags(cli, web):
    web.bars[BANK, DAY], web.st = flat(sessions("2024-03-04", "2024-03-04"), 10), {BANK}
    web.canned["kline/get?fields1"] = {"data": {"klines": ["2024-03-04,10,10,10,10,11,11000,0,0,0,0"]}}
    fetch(cli, f"--symbols {BANK} --from 2024-03-04 --to 2024-03-08", "baostock,akshare")
    assert pd.read_parquet("cn/bars.parquet")[["volume", "is_st"]].to_numpy().tolist() == [[1100, 1]]


def test_a_first_download_of_a_universe_waits_out_a_ban_of_the_feed_with_its_past_members(cli, web, set_clock):
    set_clock("2024-06-03 12:00")
    days = sessions("2024-01-02", "2024-06-03")
    web.bars = {(symbol, DAY): flat(days, 10) for symbol in (BANK, MOUTAI)}
    web.past_members["000905"] = {days[0]: [BANK], days[9]: [MOUTAI]}
    web.members["000905"] = [MOUTAI]
    command = "data fetch baostock,akshare --market cn --out cn --set pause=0 --universe CSI500 --from 2024-01-02"

    web.faults["baostock"] = "10001011"
    assert "history waits for this feed" in " ".join(cli(command).err.split())
    assert not web.requests["akshare"]
    web.faults.clear()
    assert cli(command).code == 0
    assert set(pd.read_parquet("cn/members.parquet")["symbol"]) == {BANK, MOUTAI}


def test_init_with_symbols_trades_those(cli):
    assert cli("init --market cn --symbols 600519,1").code == 0
    (account,) = Config(Path("config.toml")).settings.accounts.values()
    assert (account.agent, account.symbols, account.universe) == ("momentum", (MOUTAI, BANK), None)


@pytest.mark.slow
def test_the_starter_config_mines_factors_on_each_days_members_and_trades_them(cli, web, set_clock):
    set_clock("2024-06-03 12:00")
    days, random = sessions("2022-06-01", "2024-06-03"), np.random.default_rng(0)
    gone, *stocks = symbols = [f"6000{number:02}.SH" for number in range(9)]
    for symbol in symbols:
        closes = (20 * np.exp(random.normal(0, 0.01, len(days)).cumsum())).round(2).tolist()
        web.bars[symbol, DAY] = [Bar(day, c, c + 0.1, c - 0.1, c, 1e7) for day, c in zip(days, closes, strict=True)]
    ended = at("2024-03-01")
    web.bars[gone, DAY], web.listings[gone] = web.bars[gone, DAY][: days.index(ended)], (days[0], ended)
    web.past_members["000905"] = {days[0]: symbols[:-1], ended: stocks}
    web.bars["000905.SH", DAY] = [Bar(day, *[5_000 + 10 * (day == at("2024-05-31"))] * 4, 1e7) for day in days]
    quick = "params = { library = false, steps = 300, top = 2,"
    start_desk(cli, ("params = {", quick), ("universe =", "train_days = 250\nuniverse ="))
    account = cli("run --from 2024-05-27 --to 2024-05-31 --json").json["accounts"]["csi500"]
    assert len(account["positions"]) == 2
    assert (account["benchmark_kind"], account["benchmark_return"]) == ("series", pytest.approx(0.002))
    store = next(Path("state/data").iterdir())
    members = pd.read_parquet(store / "members.parquet").set_index("symbol")
    ends = members.loc[gone, "left"], members.loc[stocks[-1], "joined"]
    delisted = pd.read_parquet(store / "securities.parquet").set_index("symbol").loc[gone, "delisted"]
    assert {*ends, delisted} == {pd.Timestamp("2024-03-01")}


def test_a_ban_is_told_once_and_the_fallback_keeps_the_account_trading(cli, web, set_clock, monkeypatch):
    monkeypatch.setattr("paperdesk.daemon.data.polling._LOOK_EVERY", 0.01)
    monkeypatch.setattr("paperdesk.fetching.gate.MAX_REST", 0)
    monkeypatch.setattr(ScriptedClock, "now", lambda _: time.time())
    days = sessions("2024-01-02", "2024-03-08")
    web.bars = {(symbol, DAY): [wave(day, DAY) for day in days] for symbol in (BANK, MOUTAI)}
    Path("config.toml").write_text(
        'feeds.baostock = { plugin = "baostock", pause = 0 }\nfeeds.akshare = { plugin = "akshare", pause = 0 }\n'
        'accounts.one = { agent = "hold", feed = "baostock,akshare", market = "cn", symbols = "1,600519" }'
    )

    def evening(day, fault):
        stepped = Until(lambda: query("SELECT 1 FROM step WHERE bar = ?", at(day)))
        return [lambda: web.faults.update(baostock=fault), lambda: set_clock(f"{day} 10:00"), stepped]

    set_clock("2024-03-04 02:00")
    faults = {"2024-03-04": None, "2024-03-05": "10001011", "2024-03-06": "10001011", "2024-03-07": None}
    run_live("2024-03-04 02:00", *(step for each in faults.items() for step in evening(*each)))
    began, ended = (line["message"] for line in cli("log --json").json if "bars from baostock" in line["message"])
    assert "blacklisted" in began
    assert ended.endswith("can be fetched again")


class TestDoctor:
    @pytest.fixture
    def results(self, cli, web, set_clock):
        set_clock("2024-06-03 12:00")
        days = sessions("2024-01-02", "2024-06-03")
        web.bars = {(symbol, DAY): [wave(day, DAY) for day in days] for symbol in (MOUTAI, BANK, FUND, "600001.SH")}
        web.dividends[MOUTAI], web.listings[BANK], web.st = {days[50]: 5}, (days[0], days[-9]), {"600001.SH"}
        web.past_members["000905"], web.members["000905"] = {at("2015-01-05"): [BANK], days[9]: [MOUTAI]}, [MOUTAI]
        start_desk(cli)

        def found():
            checks = json.loads(cli("doctor --json").out)["checks"]
            return {each["name"]: each for each in checks if each["name"].startswith(("feed", "account"))}

        return found

    def test_it_checks_what_the_feeds_assume_and_counts_the_requests(self, results, web):
        found = results()
        assert [check for check in found.values() if check["result"] != "ok"] == []
        assert {"feed baostock: dated members", "feed akshare: Sina's quote list"} < set(found)
        assert "bars take about 9 requests a day" in found["feed baostock"]["detail"]
        assert web.requests["baostock"] < 20

    def test_it_names_each_assumption_that_does_not_hold(self, results, web):
        web.past_members["000905"] = {at("2015-01-05"): [MOUTAI]}
        web.references[MOUTAI] = dict.fromkeys(web.dividends[MOUTAI], 50)
        web.canned["whole market"], web.canned["list="] = True, (500, "")
        web.listings.clear()
        del web.bars[FUND, DAY]
        assert {name: check["result"] for name, check in results().items() if check["result"] != "ok"} == {
            "feed baostock: whole market": "failed",
            "feed baostock: dividends": "failed",
            "feed baostock: delisted stocks": "failed",
            "feed baostock: dated members": "failed",
            "feed baostock: funds": "warning",
            "feed akshare: Sina's quote list": "warning",
        }


@pytest.mark.slow
def test_scores_trades_on_a_service_that_has_an_index_but_no_share_counts(cli, web, set_clock):
    set_clock("2024-06-03 12:00")
    days, symbols = sessions("2022-06-01", "2024-06-03"), [BANK, MOUTAI]
    web.bars = {(symbol, DAY): [Bar(day, *[10 + n] * 4, 1e7) for day in days] for n, symbol in enumerate(symbols)}
    web.bars["000905.SH", DAY] = flat(days, 5_000)
    account = f'agent = "scores", feed = "live", market = "cn", symbols = {json.dumps(symbols)}, params.top = 1'
    Path("config.toml").write_text(
        'feeds.live = { plugin = "baostock", pause = 0 }\n'
        f'accounts.index = {{ {account}, params.formula = "close / csi500" }}\n'
        f'accounts.size = {{ {account}, params.formula = "-cap" }}\n'
    )
    accounts = cli("run --from 2024-05-30 --to 2024-05-31 --json").json["accounts"]
    assert list(accounts["index"]["positions"]) == [MOUTAI]
    assert "The data has no market values" in accounts["size"]["agent_status"]["text"]
    assert cli("verify").code == 0
