"""Each seed trading a span through the broker, all at once."""

import numpy as np
import torch

from paperdesk import Panel, Terms
from paperdesk.broker.broker import Broker
from paperdesk.broker.enums import RequestKind
from paperdesk.learning.training import account_metrics

from .costs import Costs
from .inputs import PolicyInputs
from .network import Eiie
from .orders import band_of, least_trades, rebalance


class ValidationBacktest:
    def __init__(
        self, panel: Panel, tape: PolicyInputs, rows: range, terms: Terms, min_trade: float, seeds: int
    ) -> None:
        self._tape, self._rows, self._min_trade = tape, rows, min_trade
        self._prices = np.nan_to_num(panel.bars["mark"])
        self._broker = Broker(panel, terms, np.tile(np.arange(len(panel.symbols)), (seeds, 1)), recorded=False)
        self._least = least_trades(panel, tape.ready, Costs.fees_of(self._broker).least_fee)

    @torch.no_grad()
    def play(self, network: Eiie) -> dict[str, list[float]]:
        """Trade the validation span with each seed, and return the manifest's metrics for it."""
        broker, scores = self._broker, network.score_span(self._tape, self._rows)
        broker.restart(slice(None), self._rows.start)
        broker.accounts["unlevered"] = True
        equity, quantities = broker.accounts["equity"][:, None], broker.positions["quantity"]
        for row, score in zip(self._rows, scores.split(1, dim=1), strict=True):
            broker.advance()
            held, ready = quantities * self._prices[row] / equity, self._tape.ready[row]
            wanted = network.weights(score, torch.from_numpy(held[:, None]), ready).numpy()
            targets = rebalance(
                wanted[:, 0, 1:].copy(), held, self._least[row] / equity, band_of(self._min_trade, ready)
            )
            broker.place_many((targets >= 0) * RequestKind.WEIGHT, np.fmax(targets, 0))
        return account_metrics("validation", broker)
