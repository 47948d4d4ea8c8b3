"""The returns of the market and of its tilts, computed from the bars that an account has recorded."""

from typing import cast

import numpy as np

from paperdesk.broker.terms import Terms
from paperdesk.market.bars import CLOCK, blank_bars
from paperdesk.market.panel import Panel, Security
from paperdesk.market.times import parse_interval
from paperdesk.market.venues import Market
from paperdesk.metrics.factor_returns import AddSizes, FactorBuilder, FactorReturns

from .inputs import recorded_rows, recorded_symbols
from .ledger import RawConnection
from .tables import Account

_BARS_AT_ONCE = 100_000


def recorded_factors(
    ledger: RawConnection, account: Account, labels: list[int], terms: Terms, add_sizes: AddSizes
) -> FactorReturns:
    """Return the factors' returns over the account's steps, whose bars are `labels`. There must be at least one."""
    securities = tuple(map(Security, recorded_symbols(ledger, account.id)))
    market, interval = cast(Market, account.market), parse_interval(account.interval)
    like = Panel(market, interval, securities, np.empty(0, CLOCK), blank_bars(0, len(securities)))

    def read(start: int, stop: int) -> Panel:
        return recorded_rows(ledger, account.id, like, dict.fromkeys(labels[start:stop], np.inf))

    builder = FactorBuilder(read(0, 1), terms, add_sizes)
    rows = _BARS_AT_ONCE // len(securities) + 1
    for start in range(1, len(labels), rows):
        builder.add(read(start, start + rows))
    return builder.result()
