"""The builder in the daemon, whose books must be a replay's, and in `why`."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.daemon.helpers import assert_same_books, configure, save
from tests.markets import series_of
from tests.portfolio.made_up import tables
from tests.test_docs import blocks


def test_the_books_are_a_replays_across_a_restart_and_why_explains_a_trade(cli):
    bars, securities = tables(36, 330)
    days, symbols = bars["time"].unique(), securities["symbol"]
    index = (bars["close"] * bars["total_shares"] ** 0.5).groupby(bars["time"]).sum()
    series = series_of(INDEX_1=index)
    series["known_at"] -= np.timedelta64(13, "h")  # the close in Shanghai
    is_suspended = (bars["symbol"] == symbols[3]) & bars["time"].between(days[5], days[120])  # as the window begins
    is_unlisted = (bars["symbol"] == symbols[0]) & (bars["time"] < days[322])
    save(bars[~is_suspended & ~is_unlisted], securities=securities, series=series)
    shutil.copy(Path(__file__).with_name("trader.py"), ".")
    settings = {"half_life": 2, "rebalance": 2, "max_weight": 0.05}
    params = ", ".join(f"{key} = {value}" for key, value in settings.items())
    configure(
        one=f'agent = "trader.py:Signal", market = "cn", cash = 3e6, benchmark = "INDEX_1", params = {{{params}}}'
    )
    first, middle, last = (f"{days[row]:%F}" for row in (305, 316, 329))
    for stop in middle, last:
        assert cli(f"run --from {first} --to {stop}").code == 0
    options = " ".join(f"--set {key}={value}" for key, value in settings.items())
    replay = f"trader.py:Signal --data data --market cn --cash 3e6 --benchmark INDEX_1 --from {first} {options}"
    assert_same_books(cli, "one", replay)

    why = cli(f"why one --at {first} --json").json
    symbol, figures = next(iter(why["because"]["trades"].items()))
    close = bars.set_index(["time", "symbol"])["close"][days[305], symbol]
    assert figures["target_weight"] == pytest.approx(why["requests"][symbol][1] * close / 3e6, abs=1e-6)
    assert (figures["weight"], figures["bound_by"]) == (0, "max_weight")
    assert figures["expected_gain"] > figures["cost"] > 0
    screen = cli(f"why one --at {first} --symbol {symbol}").out
    assert "a year against INDEX_1" in screen
    assert f"{figures['target_weight']:.2%}  max_weight" in screen
    assert "it rebalances every 2 bars" in cli(f"why one --at {days[306]:%F}").out


@pytest.mark.slow
def test_the_manuals_agent_passes_check(cli):
    Path("reversal.py").write_text(*blocks("docs/portfolios.md", "python"))
    outcome = cli("check reversal.py:Reversal")
    assert outcome.code == 0, outcome.out
