"""The validation of a policy in training, which trades held-out bars through the broker as the agent would."""

from copy import deepcopy

import numpy as np
import torch

from paperdesk import Panel, Terms
from paperdesk.broker.broker import Broker
from paperdesk.broker.enums import RequestKind
from paperdesk.learning.device import CPU
from paperdesk.learning.networks import for_inference

from .features import PolicyInputs, as_tensors
from .network import Eiie
from .trading import min_trade_values, min_weight_change, rebalance


class Validation:
    """Trades `rows` with each of a network's seeds in its own account of `broker`."""

    def __init__(
        self,
        panel: Panel,
        terms: Terms,
        rows: range,
        seeds: int,
        inputs: PolicyInputs[np.ndarray],
        band_ratios: np.ndarray,
        min_trade: float,
    ) -> None:
        self.broker = Broker(panel, terms, np.tile(np.arange(len(panel.symbols)), (seeds, 1)), recorded=False)
        self._rows, self._inputs, self._band_ratios = rows, as_tensors(inputs, CPU), band_ratios
        self._prices = np.nan_to_num(panel.bars["mark"][rows.start : rows.stop])
        self._min_values = min_trade_values(panel, inputs.ready, self.broker.fee_rates()[2])
        self._min_changes = [min_weight_change(min_trade, inputs.ready[row]) for row in rows]

    def log_returns(self, network: Eiie) -> np.ndarray:
        """Trade the rows afresh, and return bars × seeds of the accounts' log returns."""
        network, broker, rows = for_inference(deepcopy(network).cpu()), self.broker, self._rows
        broker.restart(slice(None), rows.start)
        broker.accounts["unlevered"] = True
        equity, quantities = broker.accounts["equity"][:, None], broker.positions["quantity"]
        curves = np.empty((len(rows), len(equity)))
        scores = network.score_span(self._inputs, rows).split(1, dim=1)
        for bar, (row, ready) in enumerate(zip(rows, self._inputs.ready[rows.start :], strict=False)):
            broker.advance()
            curves[bar] = equity[:, 0]
            held = quantities * self._prices[bar] / equity
            wanted = network.weights(scores[bar], torch.from_numpy(held[:, None]), ready).numpy()[:, 0, 1:].copy()
            min_trades = self._min_values[row] / equity
            targets = rebalance(wanted, held, self._band_ratios[row], min_trades, self._min_changes[bar])
            broker.place_many((targets >= 0) * RequestKind.WEIGHT, np.fmax(targets, 0))
        return np.diff(np.log(np.maximum(curves, 1e-12)), axis=0)


def lower_bound(excess: np.ndarray, errors: float) -> np.ndarray:
    """Return the sum of each column of excess returns, less so many of its standard errors."""
    return excess.sum(axis=0) - errors * excess.std(axis=0) * len(excess) ** 0.5
