"""The pairs agent, which trades either a book of pairs or a single one."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from paperdesk import AccountView, Decision, InputError, LearningAgent, MarketView, Panel, Risk
from paperdesk.agent import Finding
from paperdesk.errors import join_names
from paperdesk.learning.model import Model, read_facts
from paperdesk.learning.training import Training
from paperdesk.market.venues import Market, require_shorts

from .book.orders import book_size
from .book.trader import BookTrader
from .env import RISK
from .features import history_bars
from .params import PairsParams, StepFacts
from .single import SingleTrader

if TYPE_CHECKING:
    from paperdesk.replay import Replay


class Pairs(LearningAgent):
    """A DQN that opens, holds and closes cointegrated pairs of stocks, with no fixed thresholds (Huang, 2021)."""

    Params = PairsParams
    params: PairsParams
    baselines = ("ggr",)

    @classmethod
    def check_market(cls, market: Market) -> None:
        require_shorts(market, "pairs")

    @classmethod
    def check_training(cls, params: PairsParams, market: Market, symbols: tuple[str, ...]) -> None:
        cls.check_market(market)
        if len(symbols) == 1:
            raise InputError(f"pairs has only {join_names(symbols)} to choose from. Give it two symbols or more.")

    @classmethod
    def training_series(cls, params: PairsParams) -> tuple[str, ...]:
        return params.macro

    @classmethod
    def training_history(cls, params: PairsParams) -> int:
        return max(super().training_history(params), params.formation + 1)

    @classmethod
    def training_params(cls, params: PairsParams, symbols: tuple[str, ...]) -> PairsParams:
        return params.for_training(len(symbols))

    @classmethod
    def train(cls, params: PairsParams, training: Training) -> Model:
        # These need statsmodels, which is slow to import, and trading does without it.
        from .book.train import train_book
        from .train import train_single

        params = cls.training_params(params, training.panel.symbols)
        return train_book(params, training) if params.is_book else train_single(params, training)

    @cached_property
    def _every(self) -> int:
        return read_facts(self.model, StepFacts).every

    @property
    def history(self) -> int:
        params, every = self.params, self._every
        if not params.is_book:
            return history_bars(params, every)
        return max(params.formation, max(params.windows) + 1) * every + 1

    @property
    def series(self) -> tuple[str, ...]:
        return self.params.macro

    @property
    def risk(self) -> Risk:
        return RISK

    def prepare(self, market: Market, interval: int, symbols: tuple[str, ...]) -> None:
        self.check_market(market)
        super().prepare(market, interval, symbols)
        params, model = self.params, self.model
        if params.is_book:
            self.check_training(params, market, symbols)
        self._trader = BookTrader(params, model) if params.is_book else SingleTrader(params, model, symbols)

    def describe(self) -> str:
        return self._trader.describe()

    def features(self, panel: Panel) -> dict[str, np.ndarray]:
        return self._trader.features(panel)

    def decide(self, market: MarketView, account: AccountView) -> Decision:
        return self._trader.decide(market, account, self.state)

    def baseline_params(self, name: str, panel: Panel) -> Mapping[str, Any]:
        """Return the parameters of a GGR book of the same size and gross exposure, with its periods in steps."""
        if not self.params.is_book:
            return {}
        return {
            "top": book_size(self.params, panel),
            "gross": self.params.gross,
            "together": False,  # or else one halted stock would hold up its whole book
            "formation": min(252 * self._every, 10_000),
            "trading": 126 * self._every,
        }

    def findings(self, replay: "Replay") -> Sequence[Finding]:
        return self._trader.findings(self.state)
