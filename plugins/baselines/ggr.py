"""The `ggr` agent: pairs trading by the distance method of Gatev, Goetzmann and Rouwenhorst (2006)."""

from typing import Any, ClassVar

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt
from scipy.spatial.distance import pdist

from paperdesk import AccountView, Agent, Decision, InputError, MarketView, Range, Wait, Weights
from paperdesk.market.venues import Market, require_shorts


class DistancePairs(Agent):
    """An agent that picks the pairs whose prices moved most alike, and bets on a gap between them closing."""

    class Params(Agent.Params):
        formation: int = Field(252, ge=3, le=10_000)  # bars on which pairs are chosen
        trading: PositiveInt = 126  # bars until all are closed and chosen again
        threshold: PositiveFloat = 2.0  # standard deviations of the gap at which to open
        top: PositiveInt = 1  # how many of the closest pairs it trades
        gross: float = Field(1.0, gt=0, le=2)  # all legs' value over equity, while every pair is open
        together: bool = True  # a bar's trades all fill or none does, so that one halted stock holds up every pair

        ranges: ClassVar[Any] = {
            "formation": Range(60, 500, log=True),
            "trading": Range(20, 250, log=True),
            "threshold": Range(0.5, 3.0),
        }

    @property
    def history(self) -> int:
        return self.params.formation + self.params.trading

    @classmethod
    def check_market(cls, market: Market) -> None:
        require_shorts(market, "ggr")

    def prepare(self, market: Market, interval: int, symbols: tuple[str, ...]) -> None:
        self.check_market(market)
        if len(symbols) < 2:
            raise InputError("ggr trades pairs, but has only one symbol. Give it two or more.")

    def decide(self, market: MarketView, account: AccountView) -> Decision:
        formed = self.state.get("formed")
        ended = formed is not None and account.age - formed >= self.params.trading
        if formed is None or ended:
            self.state = self._form_pairs(market, account.age)
        pairs = self.state.get("pairs", [])
        bars_traded = account.age - self.state.get("formed", account.age)
        close = market.last_close[-self.params.formation - bars_traded :]

        gaps = {}
        moved = set()
        for pair in pairs:
            a, b = (close[-1, column] / close[0, column] for column in map(market.column, pair["legs"]))
            gap = gaps["/".join(pair["legs"])] = round((a - b) / pair["deviation"], 9)
            if pair["side"] * gap >= 0 and pair["side"]:  # the prices have crossed
                pair["side"] = 0
                moved.update(pair["legs"])
            elif not pair["side"] and abs(gap) > self.params.threshold:
                pair["side"] = -1 if gap > 0 else 1
                moved.update(pair["legs"])

        because = {"gap in deviations": gaps}
        if not (moved or ended):
            idle = "no gap has opened or closed" if pairs else f"it needs {self.params.formation} bars of history"
            return Wait(idle, because)
        weights = dict.fromkeys(sorted(moved), 0.0)
        for pair in pairs:
            for symbol, sign in zip(pair["legs"], (1, -1), strict=True):
                if symbol in moved:
                    weights[symbol] += self.params.gross * sign * pair["side"] / (2 * len(pairs))
        note = "a new period begins" if ended else "a gap opened or closed"
        return Weights(weights, note, because, together=self.params.together and not ended, keep_others=not ended)

    def _form_pairs(self, market: MarketView, age: int) -> dict:
        """Choose the pairs with the closest normalised prices, and return the state for a new trading period."""
        close = market.last_close[-self.params.formation :]
        columns = np.flatnonzero(market.members & np.isfinite(close[0]))
        paths = (close[:, columns] / close[0, columns]).T
        firsts, seconds = np.triu_indices(len(columns), 1)
        distances = np.round(pdist(paths, "sqeuclidean"), 12) if len(columns) > 1 else np.empty(0)
        ranked = distances.argsort(kind="stable")
        closest = ranked[distances[ranked] > 0][: self.params.top]
        pairs = [
            {
                "legs": [market.symbols[columns[a]], market.symbols[columns[b]]],
                "deviation": float(np.std(paths[a] - paths[b], ddof=1)),
                "side": 0,
            }
            for a, b in zip(firsts[closest], seconds[closest], strict=True)
        ]
        return {"formed": age, "pairs": pairs} if pairs else {}
