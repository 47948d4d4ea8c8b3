"""This module offers the trading simulator as a Gymnasium environment. It needs the `gym` extra."""

from collections.abc import Callable
from datetime import date
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .agent import Agent
from .broker.instruments import require_known_rules
from .broker.terms import Terms
from .decisions import Decision, Weights
from .errors import InputError
from .extras import import_extra
from .market.panel import Panel
from .market.venues import require_shorts
from .market.view import MarketView
from .step import AccountView, Trader

if TYPE_CHECKING:
    import gymnasium
else:
    gymnasium = import_extra("gymnasium", "gym", "paperdesk.gym")

Observer = Callable[[MarketView, AccountView], np.ndarray]
Actor = Callable[[Any, MarketView, AccountView], Decision | None]
_MAX_FLOAT = float(np.finfo(np.float32).max)
_RUIN = 1e-6  # a floor on equity and on its growth, so that a wiped-out account's reward is finite


def returns_and_weights(market: MarketView, account: AccountView) -> np.ndarray:
    """Return the default observation: each symbol's recent log returns, and then each symbol's share of equity.

    The returns are in per cent, oldest first. Unknown values are 0.
    """
    close = market.last_close
    weights = account.quantities * close[-1] / max(account.equity, _RUIN)
    logs = np.log(close)
    values = np.concatenate([100 * (logs[1:] - logs[:-1]).T, weights], axis=None)
    return (values if np.isfinite(values).all() else np.nan_to_num(values)).astype(np.float32)


def decision_of(action: np.ndarray, market: MarketView, shorts: bool = False) -> Weights:
    """Return `action` as Weights of gross exposure at most 1. Non-members get 0, as do negatives without `shorts`."""
    weights = np.asarray(action, float)
    if weights.shape != (len(market.symbols),) or not np.isfinite(weights).all():
        raise InputError(f"The action is {action}. Give a finite weight for each of the {len(market.symbols)} symbols.")
    weights = np.minimum(np.maximum(weights, -1.0 if shorts else 0.0), 1.0) * market.members  # quicker than `clip`
    weights /= max(np.abs(weights).sum(), 1)
    shares = weights.tolist()
    return Weights(dict(compress(zip(market.symbols, shares, strict=True), shares)))


class Setup(NamedTuple):
    """An environment's bars up to its last, the first row of its span, and what shapes its observations and actions."""

    panel: Panel
    first_row: int
    history: int
    shorts: bool
    observe: Observer
    act: Actor | None


class TradingEnv(gymnasium.Env):
    """An environment that trades one account on historical bars, with portfolio weights as its actions.

    An action fills at the next open, and its reward is that bar's log return after costs.
    """

    def __init__(
        self,
        panel: Panel,
        first: date | None = None,
        last: date | None = None,
        *,
        terms: Terms | None = None,
        history: int = 21,
        episode: int | None = None,
        shorts: bool = False,
        observe: Observer = returns_and_weights,
        act: Actor | None = None,
        action_space: gymnasium.Space | None = None,
    ) -> None:
        """An episode has `episode` steps from a random bar, or by default runs from `first` to `last`.

        `act` turns an action from `action_space` into any decision, such as one with limit orders.
        """
        require_known_rules(panel.market, panel.securities)
        self._panel = panel
        self._rows = panel.rows(first, last)
        self._terms = terms or Terms()
        self._steps = len(self._rows) - 1 if episode is None else episode
        if not 0 < self._steps < len(self._rows):
            raise InputError(
                f"An episode of {self._steps:,} steps does not fit the span's {len(self._rows):,} bars. "
                "Give a longer span, or an `episode` from 1 to one less than its bars."
            )
        if history < 1:
            raise InputError(f"history = {history} shows no bar. Give 1 or more.")
        if shorts:
            require_shorts(panel.market, "shorts=True")
        self._agent = _PlaceholderAgent(history)
        self._shorts, self._act = shorts, act
        self._observe = observe
        self._begin(self._rows.start)
        weights = gymnasium.spaces.Box(-1.0 if shorts else 0.0, 1.0, (len(panel.symbols),), np.float32)
        self.action_space = weights if action_space is None else action_space
        self.observation_space = gymnasium.spaces.Box(-_MAX_FLOAT, _MAX_FLOAT, self._observation().shape, np.float32)

    @property
    def setup(self) -> Setup:
        """What a policy that learns here depends on."""
        bars = self._panel[: self._rows.stop]
        return Setup(bars, self._rows.start, self._agent.history, self._shorts, self._observe, self._act)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._begin(self._rows[int(self.np_random.integers(len(self._rows) - self._steps))])
        return self._observation(), self._info()

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        trader = self._trader
        before = trader.account.equity
        if before <= 0 or trader.account.age >= self._steps:
            raise InputError("The episode has ended. Call reset() before the next step.")
        if self._act:
            decision = self._act(action, trader.market, trader.account)
        else:
            decision = decision_of(action, trader.market, self._shorts)
        if isinstance(decision, Decision):
            trader.submit(decision)
        elif decision is not None:
            raise InputError(f"`act` returned {decision!r:.80}. Return a decision, such as Orders or Weights, or None.")
        trader.step_without_agent()
        growth = trader.account.equity / before
        reward = float(np.log(max(growth, _RUIN)))
        return self._observation(), reward, growth <= 0, trader.account.age >= self._steps, self._info()

    def _begin(self, row: int) -> None:
        rows = range(row, row + self._steps + 1)
        self._trader = Trader.starting_at(self._agent, self._panel, rows, self._terms, recorded=False)
        self._trader.step_without_agent()

    def _observation(self) -> np.ndarray:
        return np.asarray(self._observe(self._trader.market, self._trader.account), np.float32)

    def _info(self) -> dict[str, Any]:
        account = self._trader.account
        return {"time": self._trader.market.time, "equity": account.equity, "cash": account.cash}


class _PlaceholderAgent(Agent):
    """A stand-in agent that only sets the look-back, since the environment's decisions come from outside."""

    def __init__(self, history: int) -> None:
        super().__init__()
        self._history = history

    @property
    def history(self) -> int:
        return self._history


gymnasium.register("paperdesk/Trading-v0", "paperdesk.gym:TradingEnv")
