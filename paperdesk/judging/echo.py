"""The trades of a replay, made again one bar later."""

import pandas as pd

from ..agent import Agent
from ..broker.enums import Event
from ..broker.journal import position_changes
from ..decisions import Decision, Positions
from ..market.view import MarketView
from ..replay import Replay
from ..step import AccountView


class Echo(Agent):
    """At each close it asks for what the original held by then, in the symbols that the original traded."""

    def __init__(self, original: Replay) -> None:
        super().__init__()
        journal, symbols = original.journal, original.panel.symbols
        traded = (journal["event"] == Event.TRADE) & (journal["quantity"] != 0)
        changes = position_changes(journal["quantity"], journal["price"], journal["fee"], original.panel.market)
        held = pd.Series(changes).groupby(journal["column"]).cumsum().to_numpy().round(8)
        self._targets: dict[int, dict[str, float]] = {}
        rows, columns = journal["row"][traded].tolist(), journal["column"][traded].tolist()
        for row, column, quantity in zip(rows, columns, held[traded].tolist(), strict=True):
            self._targets.setdefault(row, {})[symbols[column]] = quantity

    @property
    def history(self) -> int:
        return 1

    def decide(self, market: MarketView, account: AccountView) -> Decision | None:
        targets = self._targets.get(account.age)
        return Positions(targets) if targets else None
