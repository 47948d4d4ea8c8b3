"""A history that is read from the ledger one period at a time is that of a replay."""

from pathlib import Path

import pandas as pd
from paperdesk.daemon.queries.bars import recorded_bars
from paperdesk.daemon.queries.report import DeskReport
from paperdesk.plugins.baselines.simple import CoinFlip
from paperdesk.storage import track_record
from paperdesk.storage.reader import open_reader

from paperdesk.market.build import load_panel
from paperdesk.metrics.account_history import AccountHistory, most_traded
from paperdesk.replay import replay
from tests.daemon.helpers import configure, save
from tests.markets import bars_of, walks


def test_exposure_and_charted_prices_carry_over_from_period_to_period(cli, monkeypatch):
    save(bars_of(walks(0, 20, [*"ABCDEFGHIJ"])))
    configure(one='agent = "random", market = "us"')
    assert cli("run --from 2016-01-04 --to 2016-02-01").code == 0
    monkeypatch.setattr(track_record, "_CELLS_AT_ONCE", 30)
    with open_reader(Path("state")) as reader:
        history = DeskReport.of(reader, "one", False).accounts["one"].history
    expected = AccountHistory.of(replay(CoinFlip(), load_panel(Path("data"), "us")))
    pd.testing.assert_frame_equal(history.exposure(), expected.exposure(), check_names=False)
    pd.testing.assert_frame_equal(history.marks, expected.marks[most_traded(expected.changes)], check_names=False)
    assert not history.has_adjustments()


def test_recorded_bars_are_the_feeds(cli):
    bars = bars_of(walks(0, 20, list("ABCDEFGHIJKL")), volume=1e6)
    save(bars)
    configure(one='agent = "hold", market = "us"')
    assert cli("run --from 2016-01-04 --to 2016-01-08").code == 0
    recorded = recorded_bars("state", "one").set_index(["time", "symbol"])["close"]
    given = bars.set_index(["time", "symbol"])["close"].sort_index().loc[:"2016-01-08"]
    assert recorded.to_dict() == given.to_dict()
