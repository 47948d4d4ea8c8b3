"""What a user sees of costs, limits and dead holdings, through the commands."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from paperdesk import Agent, InputError, Orders, Terms, api
from tests.daemon.helpers import assert_same_books, configure, save
from tests.markets import bars_of, walks

US = "--data data --market us"


def script(*rows, column="quantity"):
    pd.DataFrame(rows, columns=["time", "symbol", column]).to_csv("signals.csv", index=False)
    return "scripted --set file=signals.csv"


def text(outcome):
    return " ".join(outcome.out.split())


def rising(count=250, volume=20_000):
    """A stock that rises steadily, beside daily moves of 2%."""
    return bars_of({"A": (walks(3, count, "A", 0.02)["A"] * 1.004 ** np.arange(count)).round(2)}, volume=volume)


def test_an_order_for_a_quarter_of_the_days_volume_pays_about_half_a_per_cent(cli):
    save(bars := bars_of(walks(0, 80, "A", 0.025), volume=10**6))
    result = cli(f"replay {script((bars['time'][70], 'A', 230_000))} {US} --cash 1e8 --json").json
    assert 45 < 1e4 * result["slippage"] / (230_000 * bars["open"][71]) < 80
    assert result["slippage"] == pytest.approx(result["spread"] + result["impact"])
    assert result["impact"] > 5 * result["spread"] > 0


def test_the_gain_does_halve_at_about_the_capacity(cli):
    save(rising(volume=10**6))
    run = f"replay sma-cross --set fast=2 --set slow=5 {US}"
    small = cli(f"{run} --json").json
    large = cli(f"{run} --cash {small['capacity']} --json").json
    assert large["total_return"] / small["total_return"] == pytest.approx(0.5, abs=0.15)
    assert f"The gain would halve with about {small['capacity']:,.0f} USD" in text(cli(run))
    assert cli(f"{run} --slippage 1 --json").json["capacity"] is None


def test_the_gain_of_a_short_does_vanish_at_the_fee_that_is_shown(cli):
    save(bars := bars_of({"A": (50 * 0.999 ** np.arange(250)).round(2)}, volume=10**8))
    run = f"replay {script((bars['time'][0], 'A', -0.5), column='weight')} {US}"
    free = cli(f"{run} --json").json
    assert f"vanishes at a borrow fee of {free['break_even_borrow_fee']:.1%}" in text(cli(run))
    save(bars, securities=pd.DataFrame({"symbol": ["A"], "Borrow rate": [f"{free['break_even_borrow_fee']:.2%}"]}))
    assert abs(cli(f"{run} --json").json["total_return"]) < 0.1 * free["total_return"]
    save(bars, securities=pd.DataFrame({"symbol": ["A"], "borrow_fee": [50]}))
    assert cli(run).refused("securities, A: borrow_fee is 50", "50%")


def test_the_benchmark_pays_the_costs_of_the_accounts_own_size(cli):
    save(rising())
    result = cli(f"replay hold {US} --from 2016-03-01 --json").json
    for name in ("spread", "impact", "total_return"):
        assert result["benchmark"][name] == pytest.approx(result[name], rel=0.01)


@pytest.mark.parametrize("price", [6.349e-5, 2e-8, 0.08])
def test_the_benchmark_of_a_cheap_coin_doubles_with_it(cli, price):
    save(bars_of({"A/USDT": [price, price, 2 * price, 2 * price]}))
    result = cli("replay hold --data data --market crypto --json").json
    assert [result["total_return"], result["benchmark"]["total_return"]] == pytest.approx([0.9976] * 2, abs=1e-4)


class InAndOut(Agent):
    def decide(self, market, account):
        held = account.positions.get("A/USDT")
        assert (account.entry_prices[0] > 0) == bool(held)
        return Orders({"A/USDT": -held if held else 0.123456})


def test_a_closed_coin_position_is_closed():
    history = api.load(bars_of(walks(0, 41, ["A/USDT"])), "crypto")
    result = api.replay(InAndOut, history).result
    assert (result.performance.fills, result.positions) == (40, {})


@pytest.mark.parametrize(
    ("ratio", "factor"), [(7, 0.1428572), (3, 0.333333), (3, 0.3334), (1.3, 0.76923), (1.03, 0.970874)]
)
def test_a_rounded_factor_gives_the_whole_split(cli, ratio, factor):
    closes = np.array([91, 91, 91 / ratio, 91 / ratio])
    bars = bars_of({"A": closes}, adj_factor=[factor, factor, 1, 1])
    save(bars.assign(open=closes, high=closes, low=closes))
    result = cli(f"replay {script(('2016-01-04', 'A', 1_000))} {US} --costs none --json").json
    assert (result["positions"], result["equity"]) == ({"A": round(1_000 * ratio)}, 100_000)


def test_a_symbol_with_a_funding_rate_is_refused(cli):
    save(bars_of(walks(0, 5, ["BTCUSDT"]), fundingRate=0.0001))
    assert cli("replay hold --data data --market crypto").refused("funding rates for BTCUSDT", "spot")


def test_an_index_cannot_be_traded_but_can_be_the_benchmark(cli):
    save(bars_of(walks(0, 30, ["600000.SH", "000300.SH"])))
    for command in ("replay hold", "evaluate hold", "train istg --out model"):
        assert cli(f"{command} --data data --market cn").refused("000300.SH is an index", "`rules` column")
    configure(one='agent = "hold", market = "cn"')
    assert cli("run --from 2016-01-04 --to 2016-02-05").refused("accounts.one", "000300.SH is an index")
    configure(one='agent = "hold", market = "cn", symbols = ["600000"], benchmark = "000300.SH"')
    assert cli("run --from 2016-01-04 --to 2016-02-05").code == 0
    assert_same_books(cli, "one", "hold --data data --market cn --symbols 600000 --benchmark 000300.SH --to 2016-02-05")


class Scribbler(Agent):
    def features(self, panel):
        panel.bars["open"] *= 0.5
        return {}


def test_features_cannot_change_the_prices():
    with pytest.raises(InputError, match="read-only"):
        api.replay(Scribbler, api.load(bars_of(walks(0, 10)), "us"), terms=Terms())


class TestDesk:
    @pytest.fixture(autouse=True)
    def desk(self, cli):
        """An account on margin in two stocks, one of which stops trading in March."""
        closes = walks(1, 220)
        closes["B"][50:] = np.nan
        save(bars_of(closes, volume=10**5))
        self.agent = script(("2016-02-01", "A", 1.2), ("2016-02-01", "B", 0.2), column="weight")
        configure(one='agent = "scripted", params.file = "signals.csv", market = "us"')
        assert cli("run --from 2016-02-01 --to 2016-06-24").code == 0

    def test_its_books_equal_a_replays_and_verify(self, cli):
        assert_same_books(cli, "one", f"{self.agent} {US} --from 2016-02-01 --to 2016-06-24")
        assert cli("verify").code == 0

    def test_why_and_the_report_show_each_cost_apart(self, cli):
        trades = cli("why one --at 2016-02-01 --json").json["at_next_open"]
        account = cli("report --json").json["accounts"]["one"]
        for name in ("spread", "impact"):
            assert sum(trade[name] for trade in trades) == pytest.approx(account[name], abs=0.01) != 0
            assert f"of which {name}" in Path("report.html").read_text()
        assert "Fees Spread Impact" in text(cli("why one --at 2016-02-01"))
        assert account["profit"]["interest"] == -round(account["interest"], 2) < 0
        assert "interest on the margin loan: cash -" in text(cli("log"))

    def test_a_dead_holding_is_shown_and_can_be_got_rid_of(self, cli):
        for command in ("status", "positions", f"replay {self.agent} {US} --to 2016-06-24"):
            assert "no trade for 105 days, written down by 50%" in text(cli(command))
        assert cli("flatten one").code == cli("run --from 2016-02-01 --to 2016-10-31").code == 0
        assert cli("status --json").json["accounts"]["one"]["positions"] == {}
        assert "B write off" in text(cli("log"))
        assert cli("verify").code == 0
