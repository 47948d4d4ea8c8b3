import json
from datetime import date

import numpy as np
import pandas as pd
import pytest

from paperdesk import Agent, InputError, Terms, Weights
from paperdesk.broker.enums import Request, RequestKind
from paperdesk.decisions import WaitForGood
from paperdesk.loading import make_agent
from paperdesk.replay import replay
from paperdesk.reporting.curve_csv import write_curve
from tests.markets import bars_of, panel_of, walks

FREE = Terms(costs="none")
BASELINES = [
    ("hold", {}),
    ("random", {}),
    ("sma-cross", {"fast": 3, "slow": 8}),
    ("momentum", {"window": 5, "top": 2, "every": 3}),
    ("ggr", {"formation": 30, "trading": 25, "threshold": 1, "top": 2}),
]


def test_figures_match_those_computed_from_the_equity_curve():
    result = replay(make_agent("sma-cross", {}), panel_of(walks(3, 600)))
    returns, figures = result.equity.pct_change().dropna(), result.performance
    targets = pd.Series({"2016-01-01": 0.5, "2016-12-15": 0.75, "2017-03-16": 1, "2017-06-15": 1.25, "2017-12-14": 1.5})
    targets["2018-03-22"] = 1.75
    rates = targets.rename(pd.Timestamp).asof(returns.index) / 100
    interest = result.exposure.shift().clip(upper=1) * rates * result.equity.index.to_series().diff().dt.days / 360
    assert figures.sharpe == pytest.approx((returns - interest).mean() / returns.std() * 252**0.5)
    assert figures.max_drawdown == pytest.approx(1 - (result.equity / result.equity.cummax()).min())
    assert figures.annual_return == pytest.approx((1 + returns).prod() ** (252 / 599) - 1)
    assert (figures.fills, figures.fees) == (len(result.fills), pytest.approx(result.fills["fee"].sum()))


def test_hold_buys_at_the_second_open_and_keeps_the_dividend():
    panel = panel_of({"A": [10, 10, 9, 18]}, actions=[{"symbol": "A", "date": "2016-01-06", "dividend": 1.0}])
    result = replay(make_agent("hold", {}), panel, Terms(cash=10_000, costs="none"))
    assert result.curve.tolist() == [10_000, 10_000, 10_000, 19_000]
    assert result.positions == {"A": 1_000}


def test_an_agent_that_waits_for_good_is_soon_left_alone_and_its_account_goes_on():
    asked = []

    class Once(Agent):
        def decide(self, market, account):
            asked.append(account.age)
            return WaitForGood() if account.age else Weights({"A": 1})

    result = replay(Once(), panel_of({"A": [10] * 499 + [20]}, volume=1e9), Terms(cash=1_000, costs="none"))
    assert len(asked) < 20
    assert result.curve.tolist() == [1_000] * 499 + [2_000]


def test_a_decision_trades_its_requests_as_they_were_last_changed():
    class Amending(Agent):
        def decide(self, market, account):
            weights = {"A": 0.5}
            decision = Weights(weights)
            weights["A"] = 0.1  # the decision has its own copy
            decision.requests["B"] = Request(RequestKind.POSITION, 7)
            return decision

    panel = panel_of({"A": [10, 10], "B": [10, 10]}, volume=1e9)
    assert replay(Amending(), panel, Terms(cash=1_000, costs="none")).positions == {"A": 50, "B": 7}


def test_an_agent_may_change_the_positions_and_prices_that_it_reads():
    seen = []

    class Scribbler(Agent):
        history = 2

        def decide(self, market, account):
            account.positions.clear()
            market.close[:] = 0
            seen.append((account.positions, market.close[0, 0]))
            return Weights({"A": 1})

    prices = {"A": [10, 10, 5, 5], **dict.fromkeys("BCDEF", [10] * 4)}
    panel = panel_of(prices, volume=1e9, actions=[{"symbol": "A", "date": "2016-01-06", "split": 2.0}])
    replay(Scribbler(), panel, Terms(cash=1_000, costs="none"))
    assert seen[1:] == [({"A": 100}, 10), ({"A": 200}, 5), ({"A": 200}, 5)]


def test_sma_cross_trades_the_bar_after_each_cross():
    closes = pd.Series(walks(5, 400)["A"])
    above = (closes.rolling(4).mean() - closes.rolling(11).mean()).round(9) > 0
    crosses = above[above != above.shift(fill_value=False)].loc[:398]
    result = replay(make_agent("sma-cross", {"fast": 4, "slow": 11}), panel_of({"A": closes}), FREE)
    assert result.fills["time"].tolist() == result.equity.index[crosses.index + 1].tolist()
    assert (result.fills["quantity"] > 0).tolist() == crosses.tolist()


def test_momentum_holds_the_strongest_and_warms_up_on_earlier_bars():
    panel = panel_of({"A": [10, 11, 12, 12], "B": [10, 9, 8, 8], "C": [10, 15, 20, 20]}, volume=1e9)
    result = replay(make_agent("momentum", {"window": 2, "top": 2}), panel, FREE, first=date(2016, 1, 6))
    assert result.positions == {"A": 4_166, "C": 2_500}


def test_ggr_opens_at_two_deviations_and_closes_when_prices_cross():
    a = [100, 101, 100, 99, 100, 100, 105, 105, 99, 99]
    panel = panel_of({"A": a, "B": [100] * 10, "FAR": np.arange(10) * 10 + 50}, volume=1e9)
    fills = replay(make_agent("ggr", {"formation": 5}), panel, FREE).fills
    assert list(zip(fills["time"].dt.day, fills["symbol"], fills["quantity"], strict=True)) == [
        (13, "A", -476), (13, "B", 500), (15, "A", 476), (15, "B", -500),
    ]  # fmt: skip


def test_random_as_a_pair_stays_hedged():
    result = replay(make_agent("random", {"pair_shares": 10}), panel_of(walks(0, 300)))
    assert result.positions["A"] == -result.positions["B"]
    assert result.performance.fills == pytest.approx(2 * 300 * 2 / 3, rel=0.15)


@pytest.mark.parametrize(("name", "params"), BASELINES)
def test_changing_the_future_changes_nothing_before_it(name, params):
    closes, other = walks(0, 150, "ABCD"), walks(1, 150, "ABCD")
    rewritten = {symbol: np.r_[closes[symbol][:100], other[symbol][100:]] for symbol in closes}
    late_split = [{"symbol": "A", "date": "2016-07-01", "split": 2.0}]
    first = replay(make_agent(name, params), panel_of(closes))
    second = replay(make_agent(name, params), panel_of(rewritten, actions=late_split))
    assert first.curve[:100].tolist() == second.curve[:100].tolist()
    # Row 100 opens at the last shared close, so its fills show the last shared decision.
    assert first.journal[first.journal["row"] <= 100].tolist() == second.journal[second.journal["row"] <= 100].tolist()
    assert first.curve[-1] != second.curve[-1]


def test_settling_late_gives_the_books_of_settling_every_bar():
    class Watchful(type(make_agent("sma-cross", {}))):
        def decide(self, market, account):
            assert account.equity > 0
            return super().decide(market, account)

    panel, terms = panel_of(walks(2, 500)), Terms(risk={"stop_loss": 0.02, "take_profit": 0.05})
    eager, lazy = replay(Watchful(), panel, terms), replay(make_agent("sma-cross", {}), panel, terms)
    assert {"stop loss", "take profit"} <= set(lazy.orders["cause"])
    assert (eager.curve.tolist(), eager.journal.tolist()) == (lazy.curve.tolist(), lazy.journal.tolist())


@pytest.mark.parametrize("leak", [lambda close: np.roll(close, -1, axis=0), lambda close: close / close.mean()])
def test_a_feature_that_reads_the_future_is_refused(leak):
    class Cheat(Agent):
        def features(self, panel):
            return {"tip": leak(panel.adjusted())}

        def decide(self, market, account):
            return Weights.equal(market.largest(market.feature("tip"), 1))

    with pytest.raises(InputError, match=r"'tip' of Cheat .* reads the future"):
        replay(Cheat(), panel_of(walks(0, 50)))


class TestCommand:
    REPLAY = "replay scripted --data bars.csv --market cn --cash 100000 --slippage 0 --set file=orders.csv"

    @pytest.fixture(autouse=True)
    def files(self, tmp_path):
        bars = bars_of({"600519": [10, 10.5, 10.5, 10.5]}, "2024-03-04", volume=10**6)
        bars.rename(columns={"time": "date"}).to_csv(tmp_path / "bars.csv", index=False)
        (tmp_path / "orders.csv").write_text("time,symbol,quantity\n2024-03-04,sh600519,1000\n2024-03-05,600519,-1000")

    def test_a_script_gives_the_worked_example_and_its_files(self, cli, tmp_path):
        result = cli(self.REPLAY, "--json", "--out", "out").json
        assert (result["cash"], result["fees"], result["fills"], result["positions"]) == (100_484.54, 15.46, 2, {})
        assert (tmp_path / "out/fills.csv").read_text().splitlines() == [
            "time,symbol,quantity,price,fee",
            "2024-03-05,600519.SH,1000,10,5.1",
            "2024-03-06,600519.SH,-1000,10.5,10.36",
        ]
        assert pd.read_csv(tmp_path / "out/equity.csv")["equity"].tolist() == [1e5, 100_494.9, 100_484.54, 100_484.54]
        page = (tmp_path / "out/report.html").read_text()
        assert "100,484.54" in page
        assert "<script src" not in page

    def test_the_terminal_shows_a_plot_and_buy_and_hold_in_80_columns(self, cli):
        shown = cli(self.REPLAY).out
        assert all(text in shown for text in ("┤", "hold 600519.SH", "Sharpe", "Turnover", "+0.48%"))
        assert max(map(len, shown.splitlines())) <= 80

    @pytest.mark.parametrize(
        ("line", "words"),
        [
            ("2024-03-04,600518,100,", ["line 2", "600518", "Did you mean '600519.SH'"]),
            ("2024-03-04,600519,100,0.5", ["line 2", "not both"]),
            ("2042-03-04,600519,100,", ["line 2", "no bar has the label 2042-03-04", "2024-03-07"]),
            ("2024-03-04,600519,many,", ["line 2", "many"]),
        ],
    )
    def test_a_bad_line_is_named(self, cli, tmp_path, line, words):
        (tmp_path / "orders.csv").write_text(f"time,symbol,quantity,weight\n{line}\n")
        assert cli(self.REPLAY).refused(*words)

    @pytest.mark.parametrize(
        ("arguments", "words"),
        [
            ("sma-cros", ["no agent 'sma-cros'", "Did you mean 'sma-cross'"]),
            ("sma-cross --set fats=3", ["'fats'", "Did you mean 'fast'"]),
            ("sma-cross --set fast=50", ["fast = 50", "slow = 30"]),
            ("sma-cross --set fast", ["KEY=VALUE"]),
            ("hold --symbols 600518", ["600518", "Did you mean"]),
            ("hold --from 03/04/2024", ["--from", "03/04/2024", "year first"]),
            ("hold --from 2025-01-01", ["no bars from 2025-01-01", "2024-03-07"]),
            ("hold --from 2024-03-06 --to 2024-03-05", ["empty"]),
            ("hold --cash -5", ["cash = -5"]),
            ("hold --term risk.stop_los=0.1", ["Did you mean 'stop_loss'"]),
            ("hold --data nowhere.csv", ["nowhere.csv"]),
            ("hold --model nowhere", ["nowhere", "paperdesk train"]),
            ("istg", ["needs a trained model"]),
            ("pairs", ["sells short", "cn market does not allow"]),
            ("ggr", ["sells short"]),
            ("mine.py:Agent", ["no file", "mine.py"]),
        ],
    )
    def test_bad_input_is_refused_and_nothing_is_written(self, cli, tmp_path, arguments, words):
        assert cli(f"replay --data bars.csv --market cn --out out {arguments}").refused(*words)
        assert not (tmp_path / "out").exists()

    def test_the_benchmark_is_fully_invested_where_whole_lots_would_leave_cash(self, cli, tmp_path):
        bars_of({f"60000{n}": [900, 900, 990] for n in range(5)}).to_parquet(tmp_path / "dear.parquet")
        result = cli("replay hold --data dear.parquet --market cn --cash 100000 --costs none --json").json
        assert (result["total_return"], result["benchmark"]["equity"]) == (0, pytest.approx(110_000, abs=1))

    def test_an_agents_prints_stay_out_of_the_json(self, cli, tmp_path):
        source = "import paperdesk\nclass Mine(paperdesk.Agent):\n  def decide(self, market, account):\n    print(7)\n"
        (tmp_path / "mine.py").write_text(source)
        outcome = cli("replay mine.py:Mine --data bars.csv --market cn --json")
        assert (outcome.json["fills"], outcome.err) == (0, "7\n" * 4)

    def test_a_failing_agent_is_named_with_its_line(self, cli, tmp_path):
        source = "import paperdesk\nclass Mine(paperdesk.Agent):\n  def decide(self, market, account):\n    1 / 0\n"
        (tmp_path / "mine.py").write_text(source)
        assert cli("replay mine.py:Mine --data bars.csv --market cn").refused("ZeroDivisionError", "mine.py:4")

    def test_a_symbol_stays_text_everywhere(self, cli, tmp_path):
        symbol = "=<B>[RED]\x1b[2J"
        bars_of({symbol: [10, 10, 10]}).to_parquet(tmp_path / "odd.parquet")
        shown = cli("replay hold --data odd.parquet --market us --out out").out
        assert "=<B>[RED]\\x1b[2J" in shown
        assert "\x1b" not in shown
        assert pd.read_csv(tmp_path / "out/fills.csv")["symbol"].tolist() == ["'" + symbol]
        assert "=<B>" not in (tmp_path / "out/report.html").read_text()

    def test_data_show(self, cli):
        shown = json.loads(cli("data show bars.csv --market cn --json").out)
        assert (shown["interval"], shown["rows"], shown["symbols"]) == ("1d", 4, ["600519.SH"])
        assert (shown["first"]["time"], shown["last"]["close"]) == ("2024-03-04", 10.5)


def test_it_says_when_the_symbols_end_long_before_their_dataset(cli):
    closes = walks(0, 100)
    closes["B"][50:] = np.nan
    bars_of(closes).to_parquet("bars.parquet")
    shown = " ".join(cli("replay hold --data bars.parquet --market us --symbols B").out.split())
    assert "Give --from 2016-01-04 --to 2016-03-11" in shown
    assert "Give --from" not in cli("replay hold --data bars.parquet --market us").out


@pytest.mark.parametrize(("interval", "label"), [(60, "2020-01-01T00:00:00Z"), (86_400, "2020-01-01")])
def test_a_curve_is_written_with_pythons_digits(tmp_path, interval, label):
    values = [
        100_000.0,
        0.0,
        -12.5,
        1e-5,
        12_345_678_901.25,
        1e16,
        *np.random.default_rng(0).lognormal(0, 9, 500).tolist(),
    ]
    times = pd.date_range("2020-01-01", periods=len(values), freq=f"{interval}s")
    write_curve(tmp_path / "equity.csv", pd.Series(values, times, name="equity"), interval)
    header, *lines = (tmp_path / "equity.csv").read_text().splitlines()
    assert (header, lines[0]) == ("time,equity", f"{label},100000.0")
    assert [line.split(",")[1] for line in lines] == list(map(repr, values))
