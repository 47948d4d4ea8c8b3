"""The round trips of a replay."""

from enum import IntEnum

import numpy as np

from ..broker.enums import Event, OrderKind, Reason, display_name
from ..market.venues import VENUES, currency_of
from ..replay import Replay
from .round_trips import Holding, RoundTripMatcher
from .trades import Trades


def trades_of(replay: Replay, agent: str) -> Trades:
    """Return a replay's round trips, with the open ones valued at its last close."""
    panel, journal = replay.panel, replay.journal
    labels = panel.clock["time"]
    journal = journal[(journal["quantity"] != 0) | (journal["cash"] != 0) | (journal["event"] == Event.MERGER)]

    def ex_date(symbol: str, paid: int) -> int:
        stop = labels.searchsorted(paid, "right")
        rows = np.flatnonzero(panel.bars["dividend"][:stop, panel.column(symbol)])
        return labels.item(rows[-1]) if len(rows) else paid

    def in_words(codes: np.ndarray, kind: type[IntEnum]) -> list[str]:
        return list(map({code.value: display_name(code) for code in kind}.__getitem__, codes.tolist()))

    matcher = RoundTripMatcher(VENUES[panel.market], ex_date)
    symbols = [panel.symbols[column] for column in journal["column"].tolist()]
    quantities, prices, fees, cash = (journal[name].tolist() for name in ("quantity", "price", "fee", "cash"))
    events, kinds = in_words(journal["event"], Event), in_words(journal["kind"], OrderKind)
    causes = [cause or kind for cause, kind in zip(in_words(journal["cause"], Reason), kinds, strict=True)]
    times = labels[journal["row"]].tolist()
    matcher.add(zip(times, symbols, events, quantities, prices, fees, cash, causes, strict=True))

    final = replay.holdings
    values = np.nan_to_num(final["quantity"] * panel.bars["mark"][-1] * (1 - final["written_down"]))
    amounts = (
        final["quantity"].tolist(),
        values.tolist(),
        final["receivable"].tolist(),
        final["accrued_borrow"].tolist(),
    )
    matcher.mark_to_market(labels.item(-1), map(Holding, panel.symbols, *amounts))

    traded = set(symbols)
    return Trades(
        account=agent,
        market=panel.market,
        interval=panel.interval,
        currency=replay.currency,
        decimals=currency_of(panel.market, panel.symbols).decimals,
        last_bar=labels.item(-1),
        interest=float(replay.totals["interest"] + replay.totals["accrued_interest"]),
        trips=matcher.trips,
        names={each.symbol: each.name for each in panel.securities if each.name and each.symbol in traded},
    )
