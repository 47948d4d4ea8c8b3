"""`report`, and the parts that it shares with a replay's."""

import re
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from paperdesk.daemon.queries.report import DeskReport
from paperdesk.daemon.settings import Config
from paperdesk.daemon.verdicts.judging import desk_verdicts
from paperdesk.plugins.baselines.simple import CoinFlip
from paperdesk.storage.reader import open_reader

from paperdesk import Agent, Orders, Terms
from paperdesk.metrics.account_history import AccountHistory
from paperdesk.metrics.returns import monthly_returns
from paperdesk.replay import replay
from paperdesk.reporting.charts import monthly_table
from paperdesk.reporting.sections import account_sections
from tests.daemon.helpers import configure, query, run_live, save
from tests.markets import bars_of, panel_of, reverting_pair, walks

PARTS = ("price", "dividends", "fees", "slippage", "borrow", "taxes")


class LongAndShort(Agent):
    def decide(self, market, account):
        return Orders({"A": 100, "B": -50}) if account.age == 0 else None


def page(path="report.html"):
    """Without the plotting library."""
    return Path(path).read_text().split("</script>", 1)[1]


def test_profit_and_exposure_of_a_worked_example():
    closes = {"A": [100.0] * 20 + [55.0] * 20, "B": [40.0] * 30 + [36.0] * 10}
    actions = [
        {"symbol": "A", "date": "2016-02-01", "split": 2, "dividend": 0},
        {"symbol": "B", "date": "2016-01-20", "split": 1, "dividend": 0.5},
    ]
    history = AccountHistory.of(replay(LongAndShort(), panel_of(closes, actions=actions), Terms(slippage=10)))
    profit = history.profit()
    assert (profit["price"], profit["dividends"], profit["slippage"]) == (200 * 55 - 100 * 100 + 50 * 4, -25, -12)
    assert profit["borrow"] < 0 and profit["fees"] < 0
    assert sum(Decimal(str(profit[part])) for part in PARTS) == Decimal(str(history.equity.iloc[-1])) - 100_000
    values = history.exposure().mul(history.equity, axis=0)
    assert values.iloc[[0, 1, -1]].to_numpy() == pytest.approx(np.array([[0, 0], [10_000, -2_000], [11_000, -1_800]]))


@pytest.mark.parametrize(("market", "symbols"), [("cn", ("600001.SH", "600002.SH")), ("crypto", ("A/USDT", "B/USDT"))])
def test_the_price_part_is_what_the_holdings_made(market, symbols):
    panel = panel_of(walks(1, 60, symbols), market)
    result = replay(CoinFlip(), panel)
    history = AccountHistory.of(result)
    held = history.holdings()
    assert held.iloc[-1].to_dict() == pytest.approx(dict.fromkeys(symbols, 0) | result.positions, abs=1e-6)
    # Each bar opens at the close before, so all of a bar's move belongs to what is held at its close.
    made = (held * history.marks.diff()).sum().sum()
    assert history.profit()["price"] == pytest.approx(made, abs=0.01 * len(history.fills) if market == "cn" else 1)


def test_months_compound_from_the_opening_cash():
    equity = pd.Series([99, 110, 121, 60.5], pd.to_datetime(["2019-12-30", "2019-12-31", "2020-01-31", "2020-03-02"]))
    months = monthly_returns(equity, 100)
    assert months.tolist() == pytest.approx([0.1, 0.1, -0.5])
    cells = [re.findall(r"<t[dh][^>]*>([^<]*)", row) for row in monthly_table(months).split("<tr>")[2:]]
    assert cells == [["2019", *[""] * 11, "+10.0%", "+10.0%"], ["2020", "+10.0%", "", "-50.0%", *[""] * 9, "-45.0%"]]


@pytest.mark.parametrize("later", [[0, 0, 0], [-50, -100, 20]])
def test_a_ruined_account_loses_everything_once_and_then_earns_nothing(later):
    equity = pd.Series([110, *later], pd.date_range("2020-01-31", periods=4, freq="ME"))
    assert monthly_returns(equity, 100).tolist() == pytest.approx([0.1, -1, 0, 0])


def test_a_long_record_is_thinned():
    times = pd.date_range("2024-01-01", periods=20_000, freq="min")
    history = AccountHistory.of(
        replay(CoinFlip(), panel_of(walks(0, 20_000, ["A/USDT"], 1e-4), "crypto", times=times), Terms(costs="none"))
    )
    html = "".join(account_sections(history, max_points=200))
    assert len(html) < 60_000 and f"of their {len(history.fills):,} fills" in html


def test_the_desks_report_agrees_with_replay_and_keeps_currencies_apart(cli):
    hostile = "<IMG SRC=X ONERROR=F()></SCRIPT>"
    save(bars_of(walks(0, 70, ["A", hostile, "A/USDT"])))
    us, coins = f'market = "us", symbols = ["A", "{hostile}"]', 'market = "crypto", symbols = ["A/USDT"]'
    configure(one=f'agent = "random", {us}', two=f'agent = "hold", {us}', coins=f'agent = "hold", {coins}')
    assert cli("report").refused("does not exist", "paperdesk run")
    assert cli("run --from 2016-01-04 --to 2016-04-08").code == 0
    report = cli("report --json --out pages").json
    accounts, totals = report["accounts"], report["totals"]

    replayed = AccountHistory.of(replay(CoinFlip(), panel_of(walks(0, 70, ["A", hostile])).only(["A", hostile])))
    assert accounts["one"]["profit"] == replayed.profit()
    with open_reader(Path("state")) as ledger:
        stored = DeskReport.of(ledger, desk_verdicts(Config(Path("config.toml")), "one", False)).accounts["one"].history
    assert stored.exposure().to_numpy() == pytest.approx(replayed.exposure().to_numpy())
    assert totals["USD"]["equity"] == pytest.approx(accounts["one"]["equity"] + accounts["two"]["equity"])
    assert totals["USDT"]["equity"] == accounts["coins"]["equity"]
    equities = [query("SELECT equity FROM step WHERE account_id = ? ORDER BY bar", number) for number in (1, 2)]
    returns = pd.DataFrame(np.hstack(equities)).pct_change()
    assert report["correlation"]["one"]["two"] == pytest.approx(returns[0].corr(returns[1]))

    html = page("pages/report.html")
    assert "<IMG" not in html and "</SCRIPT" not in html and "IMG SRC" in html
    assert not re.search(r"(src|href)=\"", html)
    assert "in-sample" not in html and "caught up" not in html
    assert cli("report three").refused("no account 'three'")


def test_the_profit_of_caught_up_decisions_stands_apart(cli):
    save(bars_of({"A": [10.0, 10, 11, 13, 17, 25, 41]}))
    configure(one='agent = "hold", market = "us", costs = "none", cash = 1_000')
    run_live("2016-01-04 15:00")
    assert cli("report --json").json["not_started"] == ["one"]
    run_live("2016-01-04 21:00", "2016-01-04 21:00", "2016-01-05 21:00")
    run_live("2016-01-08 21:00", "2016-01-08 21:00", "2016-01-11 21:00")  # it was down on the 6th and 7th
    one = cli("report --json").json["accounts"]["one"]
    assert one["caught_up"] == {"bars": 2, "profit": 600, "spans": [["2016-01-07", "2016-01-08"]]}
    assert "600.00 USD on those, and 900.00 USD on the rest" in page()


def test_in_sample_spans_and_new_models_are_marked(cli):
    save(bars_of(reverting_pair(0, 650)[0], "2015-01-05"))
    for name, last in (("early", "2017-02-28"), ("late", "2017-03-31")):
        train = f"train pairs --data data --market us --to {last} --out {name} --seeds 1 --set rounds=1 --set warm_up=0"
        assert cli(train).code == 0
    configure(one='agent = "pairs", market = "us", model = "early"')
    assert cli("run --from 2017-02-20 --to 2017-03-10").code == 0
    configure(one='agent = "pairs", market = "us", model = "late"')
    assert cli("run --from 2017-02-20 --to 2017-04-10").code == 0
    one = cli("report --json").json["accounts"]["one"]
    assert one["in_sample"]["spans"] == [["2017-02-20", "2017-02-28"], ["2017-03-13", "2017-03-31"]]
    assert [(change["changed"], change["trained_to"]) for change in one["changes"]] == [
        (["opened"], "2017-02-28"),
        (["model"], "2017-03-31"),
    ]
    assert "In-sample" in page() and "new model" in page()
