"""The policy's inputs and the classifiers' labels. All are price ratios, so none depends on where a span begins."""

from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from paperdesk import Panel
from paperdesk.learning.device import upload
from paperdesk.market.venues import VENUES

Array = TypeVar("Array", np.ndarray, Tensor)

DELAY = 2  # weights chosen at one close are bought at the next open, and held until the open after that


class PolicyInputs(NamedTuple, Generic[Array]):
    """The arrays, each of bars × symbols, from which the policy chooses its weights and computes its rewards."""

    ratios: Array  # × 3: the previous close, the high and the low, each divided by the close
    relatives: Array  # see `price_relatives`
    ready: Array  # see `ready_mask`
    signal: Array  # × the signal's width
    spread: Array  # this and `impact` are from `Costs.slippage`
    impact: Array


def policy_inputs(
    panel: Panel, window: int, signal: np.ndarray, slippage: tuple[np.ndarray, np.ndarray]
) -> PolicyInputs[np.ndarray]:
    rounded = (values.astype(np.float32) for values in (signal, *slippage))
    return PolicyInputs(_price_ratios(panel), price_relatives(panel), ready_mask(panel, window), *rounded)


def padded(inputs: PolicyInputs[np.ndarray], length: int) -> PolicyInputs[np.ndarray]:
    """Return the inputs with enough flat, untradable bars in front to make `length` bars."""
    return inputs._make(
        np.concatenate([np.full((length - len(values), *values.shape[1:]), blank, values.dtype), values])
        for values, blank in zip(inputs, (1, 1, False, 0, 0, 0), strict=True)
    )


def as_tensors(inputs: PolicyInputs[np.ndarray], device: torch.device) -> PolicyInputs[Tensor]:
    return PolicyInputs(*(upload(values, device) for values in inputs))


def rows_of(table: Tensor, rows: Tensor) -> Tensor:
    """Return `table[rows]`, by an operation that is several times as fast on a CPU."""
    return table.index_select(0, rows.view(-1)).view(*rows.shape, *table.shape[1:])


def _price_ratios(panel: Panel) -> np.ndarray:
    closes, bars = panel.adjusted(), panel.bars
    ratios = np.stack([_lag(closes) / closes, bars["high"] / bars["mark"], bars["low"] / bars["mark"]], axis=-1)
    return np.nan_to_num(ratios, nan=1.0).astype(np.float32)


def price_relatives(panel: Panel) -> np.ndarray:
    """Return bars × symbols of each open over the previous open, or 1 where that one could not be bought."""
    bars = panel.bars
    traded = (bars["open"] > 0) & ~(bars["volume"] <= 0) & ~bars["stale"] & ~bars["stale_open"]
    opens = np.where(traded, panel.adjusted("open"), _lag(panel.adjusted()))
    locked = (bars["high"] == bars["low"]) & (bars["open"] > bars["reference"]) & VENUES[panel.market].has_price_limits
    # Without this mask, the policy would learn to buy at stale or limit-locked prices.
    return np.nan_to_num(opens / _lag(np.where(traded & ~locked, opens, np.nan)), nan=1.0).astype(np.float32)


def ready_mask(panel: Panel, window: int) -> np.ndarray:
    """Return a bars × symbols mask of the members that have a bar, and had a price `window` - 1 bars before."""
    return panel.bars["member"] & (panel.bars["close"] > 0) & (_lag(panel.bars["mark"], window - 1) > 0)


def log_returns(panel: Panel) -> np.ndarray:
    return -np.log(_price_ratios(panel)[..., 0].astype(float))


def future_returns(panel: Panel, labels: str) -> np.ndarray:
    """Return each bar's log return between the next two opens if `labels` is "fills", or else to the next close."""
    ahead = DELAY if labels == "fills" else 1
    returns = np.log(price_relatives(panel).astype(float)) if labels == "fills" else log_returns(panel)
    return np.pad(returns, ((0, ahead), (0, 0)))[ahead:]


def robust_volatility(panel: Panel) -> float:
    """Return twice the median size of a bar's nonzero log return, a volatility that bad prints do not distort."""
    sizes = np.abs(log_returns(panel))
    return 2 * float(np.median(sizes[sizes > 0])) if sizes.any() else 1.0


def _lag(values: np.ndarray, bars: int = 1) -> np.ndarray:
    return np.pad(values, ((bars, 0), (0, 0)), constant_values=np.nan)[: len(values)]
