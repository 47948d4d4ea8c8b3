"""The daemon's books equal replay's, however often it is stopped."""

import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from paperdesk.storage.books import pack_state, unpack_state

from tests.daemon.helpers import assert_same_books, configure, every_order, query, save, whole_record
from tests.markets import bars_of, reverting_pair, walks

SPAN = "--from 2016-06-01 --to 2016-11-30"
PAPERDESK = [sys.executable, "-m", "paperdesk.cli"]


def eventful(symbols):
    """A late listing, a suspension, a dividend paid later, a split and a delisting."""
    first, second, third, fourth = symbols
    closes = walks(0, 260, symbols, 0.02)
    closes[first][:150] = closes[second][140:175] = closes[fourth][200:] = np.nan
    closes[third][160:] = (closes[third][160:] / 1.5).round(2)
    actions = pd.DataFrame(
        [(symbol, f"2016-{month:02}-12", 0.3, None, f"2016-{month:02}-26") for symbol in symbols for month in (7, 9)]
        + [(third, "2016-08-15", None, 1.5, None)],
        columns=["symbol", "date", "dividend", "split", "pay_date"],
    )
    save(
        bars_of(closes, volume=3e4),
        actions=actions,
        securities=pd.DataFrame({"symbol": [fourth], "delisted": "2016-11-01"}),
    )


@pytest.mark.parametrize(
    ("agent", "market", "params"),
    [
        ("random", "cn", {}),
        ("momentum", "cn", {"top": 2, "every": 4}),
        ("sma-cross", "us", {"fast": 3, "slow": 9}),
        ("ggr", "us", {"formation": 40, "trading": 30, "threshold": 1}),
    ],
)
def test_the_books_equal_replays_with_restarts_along_the_way(cli, agent, market, params):
    eventful(["000001", "300001", "600001", "688001"] if market == "cn" else "ABCD")
    keys = "".join(f", params.{key} = {value}" for key, value in params.items())
    configure(one=f'agent = "{agent}", market = "{market}", risk.stop_loss = 0.06{keys}')
    for last in ("2016-07-14", "2016-08-12", "2016-09-13", "2016-10-20", "2016-11-30"):
        assert cli(f"run --from 2016-06-01 --to {last}").code == 0
    options = " ".join(f"--set {key}={value}" for key, value in params.items())
    assert_same_books(cli, "one", f"{agent} --data data --market {market} {SPAN} --term risk.stop_loss=0.06 {options}")


def test_a_repair_of_the_data_is_logged_once(cli):
    save(bars_of(walks(0, 260)))
    Path("data/actions.csv").write_text("symbol,date,split\nA,2016-06-15,3\n")
    configure(one='agent = "hold", market = "us"')
    assert cli("run --from 2016-06-01 --to 2016-07-14").code == 0
    assert " ".join(cli("log").out.split()).count("Data: A 2016-06-15: a split of 3") == 1


def test_markets_and_intervals_share_one_process(cli):
    times = pd.date_range("2016-05-31", "2016-06-04", freq="30min")
    bars_of(walks(1, len(times), ["A/USDT"]), times=times).to_parquet("coins.parquet")
    save(bars_of(walks(0, 260)))
    coins = 'feeds.coins = { plugin = "files", path = "coins.parquet" }\n'
    coins += 'accounts.coins = { feed = "coins", agent = "random", market = "crypto", interval = "30m" }'
    configure(extra=coins, stocks='agent = "hold", market = "us", symbols = ["a"], benchmark = "B"')
    span = "--from 2016-06-01 --to 2016-06-03"
    assert cli(f"run {span}").code == 0
    assert_same_books(cli, "coins", f"random --data coins.parquet --market crypto {span}")
    assert_same_books(cli, "stocks", f"hold --data data --market us --symbols A --benchmark B {span}")


STRICT = """
import pandas as pd
from paperdesk.feed import Feed
from paperdesk.files.dataset import Dataset

class Strict(Feed):
    def fetch(self, want, start, end):
        bars = pd.read_parquet("data/bars.parquet").astype({"time": "datetime64[s]"})
        return Dataset(bars[bars["time"].astype("int64").between(start, end)])
"""


@pytest.mark.parametrize("more", ["", "    def version(self): return 1"])
def test_a_feed_need_not_return_later_bars_even_across_a_gap(cli, monkeypatch, more):
    monkeypatch.setattr("paperdesk.daemon.data.slices._REHEARSAL_BARS_AHEAD", 5)
    days = pd.bdate_range("2016-01-04", periods=45).delete(range(20, 35))
    save(bars_of(walks(0, len(days)), times=days))
    Path("strict.py").write_text(STRICT + more)
    Path("config.toml").write_text(
        'feeds.own.plugin = "strict.py:Strict"\naccounts.one = { agent = "random", feed = "own", market = "us" }'
    )
    assert cli("run --from 2016-01-11 --to 2016-03-01").code == 0
    assert_same_books(cli, "one", "random --data data --market us --from 2016-01-11 --to 2016-03-01")


@pytest.mark.slow
def test_daily_learning_survives_a_restart(cli):
    save(bars_of(reverting_pair(0, 500)[0], "2015-01-01"))
    preset = "--set preset=paper --set macro=[] --set windows=[30] --set rounds=1 --set prioritised=true"
    assert cli(f"train pairs --data data --market us --to 2016-05-31 --out model --slippage 1 {preset}").code == 0
    configure(one='agent = "pairs", market = "us", model = "model", params.learn_daily = true')
    assert cli("run --from 2016-06-01 --to 2016-09-01").code == cli(f"run {SPAN}").code == 0
    assert_same_books(cli, "one", f"pairs --data data --market us --model model --set learn_daily=true {SPAN}")


def test_without_a_model_it_trains_one_on_earlier_bars(cli):
    save(bars_of(reverting_pair(0, 500)[0], "2015-01-01"))
    configure(one='agent = "pairs", market = "us", params = { rounds = 2, windows = [5, 30] }')
    model = cli(f"run {SPAN} --json").json["accounts"]["one"]["model"]
    assert query("SELECT model, model_last FROM setting") == [(model, "2016-05-31")]
    assert_same_books(cli, "one", f"pairs --data data --market us --model state/models/{model} {SPAN}")
    explained = cli("why one --at 2016-08-01 --json").json["because"]
    assert list(explained["Q-values"]) == ["buy", "sell", "hold", "stop"]
    assert cli(f"run {SPAN} --json").json["accounts"]["one"]["model"] == model


def kill_after(steps, span):
    """SIGKILL a rehearsal once it has committed this many steps."""
    daemon = subprocess.Popen([*PAPERDESK, "run", *span.split(), "--speed", "5e6"], stderr=subprocess.DEVNULL)
    try:
        while steps_taken() < steps:
            assert daemon.poll() is None
            time.sleep(0.005)
    finally:
        daemon.kill()
        daemon.wait()
    return steps_taken()


def steps_taken():
    ready = Path("state/desk.sqlite-wal").exists() and query("SELECT 1 FROM sqlite_master WHERE name = 'step'")
    return query("SELECT count(*) FROM step")[0][0] if ready else 0


def test_nothing_is_lost_or_doubled_by_kills(cli, monkeypatch):
    eventful("ABCD")
    momentum = 'agent = "momentum", market = "us", params.every = 2'
    configure(one='agent = "random", market = "us"', two=momentum, three=every_order())
    assert kill_after(31, SPAN) < kill_after(151, SPAN) < 375
    assert cli(f"run {SPAN}").code == 0
    monkeypatch.setenv("PAPERDESK_STATE_DIR", "unbroken")
    assert cli(f"run {SPAN}").code == 0
    record = whole_record("unbroken")
    assert whole_record() == record
    assert cli(f"run {SPAN}").code == 0
    assert whole_record("unbroken") == record


@pytest.mark.parametrize("symbols", ["", "PNW,SCG"])
def test_the_pairs_agent_on_real_utilities(cli, real_data, symbols):
    data = f"--data {real_data / 'us-utilities'} --market us" + (f" --symbols {symbols}" if symbols else "")
    brief = "--set rounds=4 --set hurdle=0 --slippage 1"  # or so brief a training would leave it idle
    trained = cli(f"train pairs {data} --from 2010-01-01 --to 2015-12-31 --out model {brief} --json").json
    assert trained["facts"]["candidates"][0]["verdict"] == ("not cointegrated" if symbols else "passed")
    configure(real_data / "us-utilities", one=f'agent = "pairs", market = "us", model = "model", symbols = "{symbols}"')
    span = "--from 2016-01-04 --to 2016-11-30"
    assert kill_after(60, span) < 231
    assert cli(f"run {span}").code == 0
    assert_same_books(cli, "one", f"pairs {data} --model model {span}")


def test_an_agents_state_comes_back_as_it_was_or_is_refused():
    state = {"by number": {1: (2.5, {"x"})}, "$": [np.arange(3), {"deep": np.ones((2, 1))}], "plain": [None, True]}
    assert repr(unpack_state(*pack_state(state))) == repr(state)
    with pytest.raises(TypeError, match="Counter cannot be stored"):
        pack_state({"seen": Counter()})


def test_a_universe_with_a_benchmark_from_outside_it(cli):
    members = pd.DataFrame(
        {"index": "I", "symbol": ["A", "B"], "joined": [None, "2016-08-01"], "left": ["2016-10-03", None]}
    )
    save(bars_of(walks(0, 260, "ABC")), members=members)
    configure(one='agent = "momentum", market = "us", universe = "I", benchmark = "C"')
    assert cli(f"run {SPAN}").code == 0
    assert_same_books(cli, "one", f"momentum --data data --market us --universe I --benchmark C {SPAN}")
