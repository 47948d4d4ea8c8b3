"""Data whose symbols were chosen with hindsight is marked, and earns no verdict of skill."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from paperdesk import load_panel
from tests.daemon.helpers import configure, run_live, save
from tests.markets import bars_of, walks

DATA = "--data data --market us"
SYMBOLS = [f"S{number:03}" for number in range(100)]


def trending(count=800):
    """A hundred stocks with steady drifts of their own, on which momentum has a real edge."""
    drifts = np.linspace(-0.002, 0.002, len(SYMBOLS))
    closes = zip(walks(0, count, SYMBOLS).items(), drifts, strict=True)
    return {symbol: close * np.exp(drift * np.arange(count)) for (symbol, close), drift in closes}


def save_members(joined, left=None):
    members = pd.DataFrame({"index": "TOP", "symbol": SYMBOLS[:3], "joined": joined, "left": [left, None, None]})
    save(bars_of(walks(0, 800, SYMBOLS[:3])), members=members.astype({"joined": "M8[s]", "left": "M8[s]"}))


def test_an_edge_among_survivors_is_no_skill_unless_the_user_vouches_or_a_stock_ends(cli):
    closes, evaluate = trending(), f"evaluate momentum --set window=120 {DATA} --json"
    save(bars_of(closes))
    result = cli(evaluate).json
    assert (result["verdict"], result["hindsight"]) == ("too little data", True)
    assert "none of the 100 symbols ends in 3 years" in result["reason"]
    assert "Add the symbols that were delisted, or pass --vouch" in result["reason"]
    assert cli(f"{evaluate} --vouch").json["verdict"] == "skill"
    for command in ("replay hold", "replay hold --each --from 2018-12-01", "factor close"):
        assert "Hindsight: none of the 100 symbols" in cli(f"{command} {DATA}").out
    assert cli(f"factor close {DATA} --json").json[0]["hindsight"]
    closes["S000"][400:] = np.nan
    save(bars_of(closes))
    assert cli(evaluate).json["verdict"] == "skill"


def test_training_on_survivors_is_marked(cli):
    save(bars_of(trending()))
    train = f"train factors {DATA} --seeds 1 --set steps=200 --set pool=2 --set library=false --out model --json"
    assert cli(train).json["hindsight"]


@pytest.mark.parametrize(
    ("joined", "left", "first", "is_marked"),
    [
        (None, None, "2016-01-04", True),
        (["1990-01-02", "2016-03-01", "2017-03-01"], None, "2016-01-04", True),  # today's members, with their dates
        (None, "2018-06-01", "2017-01-04", True),
        (None, "2018-06-01", "2018-06-01", False),  # from there on, changes were recorded
        (None, "2016-06-01", "2016-01-04", False),
        ("2017-01-03", "2017-07-03", "2016-01-04", False),  # the index began later than the data
    ],
)
def test_a_later_list_that_stands_for_an_indexs_past_is_marked(cli, joined, left, first, is_marked):
    save_members(joined, left)
    assert cli(f"replay hold {DATA} --universe TOP --from {first} --json").json["hindsight"] == is_marked


@pytest.mark.parametrize(("joined", "is_marked"), [("2016-01-04", True), ("2018-01-02", False)])
def test_members_that_joined_before_they_were_listed_are_marked_although_others_leave(joined, is_marked, cli):
    closes = walks(0, 800, SYMBOLS[:6])
    for symbol in SYMBOLS[:3]:
        closes[symbol][:500] = np.nan
    dates = {"joined": [joined] * 3 + ["2016-01-04"] * 3, "left": [None] * 5 + ["2016-06-01"]}
    members = pd.DataFrame({"index": "TOP", "symbol": SYMBOLS[:6], **dates}).astype(dict.fromkeys(dates, "M8[s]"))
    save(bars_of(closes), members=members)
    assert cli(f"replay hold {DATA} --universe TOP --from 2017-01-04 --json").json["hindsight"] == is_marked


def test_a_short_rehearsal_on_a_list_without_dates_is_marked_and_a_live_desk_is_not(cli):
    members = pd.DataFrame({"index": "TOP", "symbol": SYMBOLS[:3], "joined": pd.NaT, "left": pd.NaT})
    save(bars_of(walks(0, 30, SYMBOLS[:3])), members=members)
    configure(one='agent = "hold", market = "us", universe = "TOP"')
    run_live("2016-01-11 15:00", "2016-01-12 21:00")
    assert cli("status --json").json["accounts"]["one"]["hindsight"] is None
    shutil.rmtree("state")
    assert cli("run --from 2016-01-11 --to 2016-01-29").code == 0
    for command in ("status", "report --out report.html"):
        assert "Hindsight: no member ever leaves TOP" in cli(command).out
    assert "Hindsight: no member" in Path("report.html").read_text()


def test_real_survivors_are_marked_and_a_market_with_its_endings_is_not(real_data):
    assert load_panel(real_data / "us-sp500", "us").hindsight
    assert not load_panel(real_data / "cn-2006-2020", "cn", universe="CSI300").hindsight
