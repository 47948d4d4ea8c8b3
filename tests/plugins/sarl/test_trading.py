"""The agent from the command line and in the daemon."""

import json
import sys
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from paperdesk import Terms, api
from paperdesk.files.dataset import Dataset
from paperdesk.learning.model import Model
from paperdesk.loading import make_agent
from paperdesk.market.build import build_panel
from paperdesk.replay import replay
from tests.daemon.helpers import assert_same_books, configure, query, save
from tests.daemon.test_rehearsal import eventful
from tests.markets import bars_of, panel_of, walks
from tests.plugins.sarl.planted import trained
from tests.plugins.sarl.test_signals import swinging
from tests.together import assert_together_as_alone

STORED = Path(__file__).parent / "stored"
QUICK = "--seeds 2 --set folds=2 --set classifier_steps=25 --set steps=40"
HOSTILE = "=1+1 [red]&lt;img src=x onerror=alert(1)&gt; 涨"


def save_news(symbols, days, headline=None):
    generator, count = np.random.default_rng(0), 3 * days
    times = pd.Timestamp("2016-01-04", tz="UTC") + pd.to_timedelta(np.arange(count) * 40_321, "s")
    headlines = headline or [" ".join(words) for words in generator.choice(list("abcdefghij"), (count, 4))]
    items = {"symbol": generator.choice(list(symbols), count), "time": times, "headline": headlines}
    pd.DataFrame(items).to_parquet("data/news.parquet")


@pytest.mark.parametrize(
    ("market", "settings"),
    [
        ("cn", "--set signal=prices"),
        ("us", "--set preset=paper --set pretrained=false --set online_steps=1 --set online_bars=16"),
    ],
)
def test_the_daemon_equals_replay_through_listings_halts_and_restarts(cli, market, settings):
    symbols = ["000001", "300001", "600001", "688001"] if market == "cn" else "ABCD"
    eventful(symbols)
    save_news(symbols, 260)
    data, span = f"--data data --market {market}", "--from 2016-09-01 --to 2016-11-15"
    model = cli(f"train sarl {data} --to 2016-10-14 --out model --slippage 1 {QUICK} {settings} --json").json
    assert model["facts"]["signal"] == ("prices" if market == "cn" else "news")
    configure(one=f'agent = "sarl", market = "{market}", model = "model"')
    for last in ("2016-10-20", "2016-11-15"):
        assert cli(f"run --from 2016-09-01 --to {last}").code == 0
    assert_same_books(cli, "one", f"sarl {data} {span} --model model")
    stored, panel = Model.load(Path("model")), api.load("data", market).panel(news=True)[:190]
    assert_together_as_alone("sarl", {"min_trade": 0}, stored, panel, date(2016, 9, 1), seeds_differ=market == "us")


@pytest.mark.parametrize(
    ("dataset", "market", "interval", "dates"),
    [
        ("us-tech-news", "us", "1d", ("2011-01-01", "2011-12-31", "2012-01-03", "2012-01-20", "2012-02-15")),
        ("crypto-binance", "crypto", "30m", ("2024-02-01", "2024-02-14", "2024-02-15", "2024-02-15", "2024-02-16")),
    ],
)
def test_the_daemon_equals_replay_on_real_data(cli, real_data, dataset, market, interval, dates):
    data, (begins, ends, first, *lasts) = f"--data {real_data / dataset} --market {market}", dates
    eager = "--set false_words=1 --set doubt=0 --set evidence=0 --set band=0.01"
    assert cli(f"train sarl {data} --from {begins} --to {ends} --out model {QUICK} {eager}").code == 0
    account = f'agent = "sarl", market = "{market}", interval = "{interval}", model = "model", params.min_trade = 0'
    configure(real_data / dataset, one=account)
    for last in lasts:
        assert cli(f"run --from {first} --to {last}").code == 0
    assert_same_books(cli, "one", f"sarl {data} --from {first} --to {lasts[-1]} --model model --set min_trade=0")


def test_a_late_listing_waits_for_its_window_and_a_halted_stock_is_left_alone():
    closes = walks(0, 260, "ABC")
    closes["A"][:150] = closes["B"][140:175] = np.nan
    closes["A"][150] = 5_000
    panel = panel_of(closes)
    model = trained(panel, until=date(2016, 6, 30), signal="none", steps=1)
    result = replay(make_agent("sarl", {}, model), panel, Terms(), date(2016, 7, 1))
    rows, columns = result.journal["row"] + len(panel) - len(result.panel), result.journal["column"]
    assert rows[columns == 0].min() == 181
    assert not ((columns == 1) & (rows > 140) & (rows <= 175)).any()
    values = {
        symbol: count * closes[symbol][-1] / result.performance.equity for symbol, count in result.positions.items()
    }
    assert values == pytest.approx(dict.fromkeys("ABC", 1 / 3), abs=0.04)
    eager = replay(make_agent("sarl", {"min_trade": 0, "band": 0}, model), panel, Terms(), date(2016, 7, 1))
    assert result.performance.fills < eager.performance.fills / 5


def test_a_stored_model_makes_the_fills_that_it_made():
    panel = panel_of(swinging(0, 330))[-70:]
    agent = make_agent("sarl", {}, Model.load(STORED))
    fills = replay(agent, panel, Terms(costs="none"), date.fromisoformat(panel.label(40))).fills
    assert fills[["time", "symbol", "quantity"]].to_csv(index=False) == (STORED / "fills.csv").read_text()


def test_a_purchase_that_a_halt_held_up_is_withdrawn():
    closes = walks(0, 200)
    closes["B"][150:170] = np.nan
    panel = panel_of(closes)
    model = trained(panel, until=date(2016, 6, 30), signal="none", steps=1)
    orders = replay(make_agent("sarl", {}, model), panel, Terms(), date.fromisoformat(panel.label(149))).orders
    orders = orders.loc[orders["symbol"] == "B"]
    assert (orders["reason"].iloc[0], str(orders["time"].iloc[1].date())) == ("suspension", panel.label(171))


def indexed(closes, market, **spells):
    """A panel whose symbols are members throughout, but for the `joined` and `left` dates given."""
    members = pd.DataFrame({"symbol": list(closes)})
    for name in ("joined", "left"):
        members[name] = pd.to_datetime([spells.get(name, {}).get(symbol) for symbol in closes])
    return build_panel(Dataset(bars_of(closes), members=members), market)


@pytest.mark.parametrize("online_steps", [0, 1])
def test_symbols_that_join_later_change_neither_the_model_nor_earlier_trades(online_steps):
    whole = indexed(walks(0, 200, "ABCDEFGH"), "us", joined=dict.fromkeys("CDEFGH", "2017-01-03"))
    panels = whole, whole.only(["A", "B"])
    settings = {"signal": "none", "steps": 5, "validation_share": 0}  # validation would keep equal weights
    model, other = (trained(panel, until=date(2016, 6, 30), **settings) for panel in panels)
    np.testing.assert_array_equal(model.tensors["for_previous"], other.tensors["for_previous"])
    params = {"online_steps": online_steps, "online_bars": 8, "online_rate": 0.01}
    first, second = (replay(make_agent("sarl", params, model), panel, Terms(), date(2016, 9, 1)) for panel in panels)
    pd.testing.assert_frame_equal(first.fills, second.fills)


def test_a_stock_that_leaves_the_universe_is_sold_however_small_its_position():
    closes = {symbol: prices / 5 for symbol, prices in walks(0, 200, ["600001.SH", "600002.SH"]).items()}
    closes["600001.SH"][150:] *= 0.4
    panel = indexed(closes, "cn", left={"600001.SH": "2016-08-01"})
    model = trained(panel, until=date(2016, 6, 30), signal="none", steps=1)
    result = replay(make_agent("sarl", {}, model), panel, Terms(cash=10_000), date(2016, 7, 1))
    assert "600001.SH" in set(result.fills["symbol"]) - set(result.positions)


def test_why_and_the_report_show_the_headlines_as_text(cli):
    save(bars_of(walks(0, 300)))
    save_news("AB", 300, HOSTILE)
    assert cli(f"train sarl --data data --market us --to 2017-01-31 --out model {QUICK}").code == 0
    configure(one='agent = "sarl", market = "us", model = "model"')
    assert cli("run --from 2017-02-01 --to 2017-02-06").code == 0
    because = cli("why one --json").json["because"]
    assert sum(because["weights"].values()) == pytest.approx(1, abs=1e-3)
    newest = query("SELECT symbol FROM story WHERE bar = (SELECT max(bar) FROM step)")
    assert set(because["signal"]) == {symbol for (symbol,) in newest} != set()
    assert "=1+1 [red]<img src=x onerror=alert(1)> 涨" in cli("why one").out

    report = cli("replay sarl --data data --market us --from 2017-02-01 --model model --out out --json").json
    assert "[red]&lt;img src=x" in (page := Path("out/report.html").read_text())
    assert "<img src=x" not in page
    equity = pd.read_csv("out/equity.csv")["equity"]
    excess = equity.pct_change()[1:5] - 0.02 / 252
    week = {"value": equity[4] / 100_000, "sharpe": excess.mean() / excess.std() * 252**0.5}
    assert report["findings"]["Horizons"]["1 week"] == pytest.approx(week)


def test_nothing_after_the_span_changes_the_model(cli):
    def digest(bars, later_headline):
        save(bars)
        save_news("AB", 400)
        news = pd.read_parquet("data/news.parquet")
        news.loc[news["time"] > "2017-01-31 21:00Z", "headline"] = later_headline
        news.to_parquet("data/news.parquet")
        return cli(f"train sarl --data data --market us --to 2017-01-31 --out m --overwrite {QUICK} --json").json[
            "model"
        ]

    bars = bars_of(walks(0, 400))
    other = bars.copy()
    other.loc[other["time"] > "2017-01-31", ["open", "high", "low", "close"]] *= 3
    assert digest(bars, "a b c") == digest(other, "")


def test_simulated_labels_are_for_replay_alone(cli):
    save(bars_of(walks(0, 200)))
    assert cli("train sarl --data data --market us --out model --set signal=simulated --set steps=1").code == 0
    assert "AN EXPERIMENT" in cli("replay sarl --data data --market us --model model --set seed=0").out
    for how in ('model = "model"', 'params.signal = "simulated"'):
        configure(one=f'agent = "sarl", market = "us", {how}')
        assert cli("run --from 2016-09-01 --to 2016-09-30").refused("accounts.one", "future prices")


def test_bad_input_is_refused_with_the_fix(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    save(bars_of(walks(0, 200, ["A/BTC", "B/BTC", "B/USDT"])))
    Path("data/news.csv").write_text("symbol,time,headline\nA/BTC,2016-02-01 10:00,no zone")
    train = "train sarl --data data --market crypto --out model"
    assert cli(train).refused("BTC", "USDT", "same quote")
    train += " --symbols A/BTC,B/BTC"
    assert cli(f"{train} --set signal=text").refused("pip install", "[text]")
    assert cli(f"{train} --set signal=news").refused("0 have any", "signal=prices", "1 without a time zone")
    assert cli(f"{train} --device cuda:99").refused("--device cuda:99", "auto or cpu")
    assert cli(f"{train} --set signal=simulated --set density=none").refused("density = none", "Set a share")
    assert cli(f"{train} --set folds=1").refused("folds", "equal to 2")
    assert cli(f"{train} --to 2016-03-31").refused("needs 60", "longer span")
    assert cli(f"{train} --set signal=none --set steps=1 --seeds 1").code == 0
    assert json.loads(Path("model/manifest.json").read_text())["steps"] == 1
    assert cli("replay sarl --data data --market crypto --symbols A/BTC --model model --set seed=3").refused("seed = 3")
