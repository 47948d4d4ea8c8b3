"""Panels made from the plain values that the oracle takes."""

from unittest.mock import patch

import pandas as pd

from paperdesk.files.dataset import Dataset
from paperdesk.market.build import build_panel
from paperdesk.market.checks.actions import ActionFindings


def panel_of(market, symbols, times, bars, actions=None, listings=None):
    """`bars` has a {symbol: Bar} for each time, and `actions` a {symbol: Action} for some days."""
    times = pd.to_datetime(times).as_unit("s")
    rows = [
        {"symbol": symbol, "time": time, **bar._asdict()}
        for time, row in zip(times, bars, strict=True)
        for symbol, bar in row.items()
    ]
    frame = pd.DataFrame(rows).dropna(axis=1, how="all")
    frame = frame.astype(dict.fromkeys(frame.columns[2:], float) | {"symbol": pd.CategoricalDtype(symbols)})
    action_rows = [
        {"symbol": symbol, "date": day, **action._asdict()}
        for day, row in (actions or {}).items()
        for symbol, action in row.items()
    ]
    listing_rows = [{"symbol": symbol, **listing._asdict()} for symbol, listing in (listings or {}).items()]
    dataset = Dataset(
        bars=frame,
        times=times.to_numpy(),
        actions=_table(action_rows, "date", "pay_date"),
        securities=_table(listing_rows, "listed", "delisted"),
    )
    # The oracle takes actions as given, and a scenario's wild prices may happen to contradict them.
    with patch("paperdesk.market.groups.check_actions", return_value=ActionFindings()):
        return build_panel(dataset, market)


def _table(rows, *dates):
    return pd.DataFrame(rows).astype(dict.fromkeys(dates, "datetime64[s]")) if rows else None
