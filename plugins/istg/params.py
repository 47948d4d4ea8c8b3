"""The parameters of the ISTG agent."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from paperdesk import LearningAgent, Range
from paperdesk.broker.terms import Fraction
from paperdesk.learning.settings import DQNSettings, EpisodeLength
from paperdesk.portfolio import PORTFOLIO_KEYS, PortfolioParams

Scaling = Literal["range", "standard"]
Share = Annotated[float, Field(ge=0, le=1)]
Width = Annotated[int, Field(ge=1, le=1_024)]

_TRADING_KEYS = (*PORTFOLIO_KEYS, "breadth", "picky", "max_rise", "skip_st", "stop_loss", "take_profit", "cool_off")
_OPTIMIZED_ONLY = ("max_turnover", "max_active_weight", "industry_limit", "size_limit", "half_life")

# Few stocks give too little data for more features, and too few choices for a tight limit on turnover.
_MIN_WIDE_UNIVERSE = 100
_NARROW_UNIVERSE = {"anomalies": False, "max_turnover": 120.0}

# The paper's base variant, under the paper's name for it.
_EV_TQ = {
    "account": True, "labels": True, "macro": True, "context": False, "anomalies": False, "scaling": "range",
    "frames": 4, "days": 20, "channels": (32, 64, 64), "hidden": (512,), "head": "plain",
    "sizing": "lots", "mask": False,
    "reward": "value", "reward_unit": 0.01, "hedge": 0, "fee": 0.001, "unfilled_penalty": 0.003, "timing_penalty": 0.01,
    "horizon": 1, "episode": None, "start_held": 0, "no_ops": 20, "loss_limit": 0.1, "validation_stocks": 64,
    "portfolio": "equal", "top": 10, "breadth": 1, "max_weight": 0.1, "buffer": 0,
    "stop_loss": 0.1, "take_profit": 0.3, "picky": False, "skip_st": False,
    # A step is 40 transitions and 8 updates, which is the paper's ratio; its counts are scaled to match.
    "accounts": 40, "updates": 8, "warm_up": 1_250, "epsilon_steps": 25_000, "target_every": 2_000, "averaging": None,
    "epsilon": 0.1, "memory": 1_000_000, "batch": 32, "discount": 0.95, "learning_rate": 0.00025, "weight_decay": 0,
    "double": True, "loss": "squared", "rounds": 15, "patience": 15,
}  # fmt: skip


class IstgParams(LearningAgent.Params, DQNSettings, PortfolioParams):
    """The ISTG agent's features, network, actions, rewards, episodes, portfolio rules and learning settings."""

    # What the network sees, beside the quotes and indicators.
    account: bool = False  # the network sees the account's cash, position and value
    labels: bool = False  # the network sees the stock's number, and the month
    macro: bool = False  # the network sees the macro series
    context: bool = True  # returns, volatility and volume over more spans than the paper's
    anomalies: bool = True  # measures of reversal, volatility, lottery-like moves and illiquidity; off for few stocks
    scaling: Scaling = "standard"  # of the features: to 0-1 (range), or to z-scores (standard)
    frames: int = Field(1, ge=1, le=16)  # overlapping frames of days that the network sees
    days: int = Field(1, ge=1, le=100)  # days in a frame

    channels: tuple[Width, Width, Width] | None = None  # the three convolutions' widths; None omits them
    hidden: tuple[Width, ...] = Field((64, 32), min_length=1, max_length=8)  # the dense layers' widths
    head: Literal["holding", "plain"] = "holding"  # the holding head, or one output for each action

    # An action trades up to ten steps.
    sizing: Literal["cap", "lots"] = "cap"  # a step is a tenth of the whole position (cap), or one `lot`
    lot: PositiveInt = 100  # shares in a step, with sizing=lots
    mask: bool = True  # rule out the actions that cannot fill

    # The reward.
    reward: Literal["return", "value", "trade"] = "return"  # the next change in return, value or traded shares
    reward_unit: PositiveFloat | None = None  # as a return; a stock's usual move, unless it is given
    hedge: Share = 0.8  # how much of the market's part in a move is left out of the reward
    fee: Share | None = None  # of an order's value, instead of the broker's costs
    unfilled_penalty: Share = 0.0  # taken off the reward, as a share of the value that did not fill
    timing_penalty: Share = 0.0  # for buying before a fall, or selling before a rise
    known_values: bool = False  # every action's target comes from the next prices, not from a target network

    # Episodes.
    accounts: int = Field(512, ge=1, le=4_096)  # simulated accounts that each seed trains on at once
    horizon: int = Field(5, ge=1, le=60)  # days from one decision to the next, in training
    episode: EpisodeLength | None = 100  # decisions, from a random day; without it, from the stock's first day on
    start_held: Share | Literal["random"] = "random"  # the share of cash that is in the stock as an episode begins
    no_ops: int = Field(0, ge=0, le=250)  # the most idle decisions at an episode's start
    loss_limit: Fraction | None = None  # the loss that ends an episode
    good_episodes: int = Field(0, ge=0, le=20)  # random rounds, whose best quarter prefills the replay buffer
    demonstrations: Path | None = None  # a `scripted` file of trades that prefill it
    validation_share: float = Field(0.125, ge=0, lt=1)  # the last part of the span, which chooses the best round
    validation_stocks: PositiveInt = 1_024  # the most stocks on which a round is validated

    # The portfolio, beside the keys of PortfolioParams. Under `equal`, one that is None takes that rule's default.
    breadth: float | None = Field(None, gt=0, le=1)  # it holds at most this share of the universe
    buffer: NonNegativeFloat | None = None  # pyright: ignore[reportIncompatibleVariableOverride]
    """The lead in score with which a stock replaces one that is held."""
    picky: bool = True  # keep cash rather than a stock that is not worth its costs, where scores can tell
    max_rise: PositiveFloat | None = 0.07  # no purchase after a day's rise of more
    skip_st: bool = True  # it buys no ST stock
    stop_loss: Fraction | None = None  # the loss at which the broker closes a position
    take_profit: PositiveFloat | None = None  # the gain at which the broker closes a position
    cool_off: int = Field(5, ge=0)  # days after a stop-loss or take-profit before the stock is bought again

    loss: Literal["squared", "log-cosh"] = "log-cosh"  # log-cosh keeps a few wild days from deciding the fit
    learning_rate: PositiveFloat = 0.002
    batch: int = Field(512, ge=1, le=8_192)
    discount: float = Field(0.8, ge=0, lt=1)
    epsilon: float = Field(0.8, ge=0, le=1)
    averaging: PositiveInt | None = 300
    weight_decay: float = Field(0.1, ge=0, le=10)
    warm_up: int = Field(20, ge=0)
    rounds: PositiveInt = 30

    free: ClassVar[tuple[str, ...]] = ("seed", *_TRADING_KEYS)
    renamed: ClassVar[Any] = {"position_cap": "max_weight", "order_cap": "max_participation"}
    adjustable: ClassVar[tuple[str, ...]] = (
        *DQNSettings.adjustable, "unfilled_penalty", "timing_penalty", "start_held", "no_ops", "loss_limit",
        *PORTFOLIO_KEYS, "breadth",
    )  # fmt: skip
    quick_training: ClassVar[Any] = {"rounds": 2, "accounts": 32, "batch": 64}
    ranges: ClassVar[Any] = {
        "learning_rate": Range(2e-4, 1e-2, log=True),
        "discount": Range(0.5, 0.95),
        "hedge": Range(0.0, 1.0),
        "top": [None, 5, 10, 20, 40],
        "buffer": [None, 0.002, 0.01, 0.05],
    }
    presets: ClassVar[Any] = {
        "paper": _EV_TQ,
        "ev_tq": _EV_TQ,
        "ev_tqh": _EV_TQ | {"start_held": 0.5},
        "ev_mq": _EV_TQ | {"reward": "trade", "loss": "log-cosh", "known_values": True},
    }

    @classmethod
    def migrated(cls, stored: dict[str, Any]) -> dict[str, Any]:
        return {"portfolio": "equal", "rebalance": "daily", "anomalies": False} | super().migrated(stored)

    def for_training(self, symbols: int) -> Self:
        """Return the parameters to train with. Under 100 symbols, `anomalies` and `max_turnover` default otherwise."""
        if symbols >= _MIN_WIDE_UNIVERSE:
            return self
        unset = {key: value for key, value in _NARROW_UNIVERSE.items() if key not in self.model_fields_set}
        return self.model_copy(update=unset)

    @property
    def is_optimized(self) -> bool:
        return self.portfolio == "optimized"

    @property
    def span(self) -> int:
        """The number of days that the network's overlapping input frames cover together."""
        return self.days + self.frames - 1

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.horizon > 1 and self.account and self.span > 1:
            raise ValueError("frames of the account need a decision on every day. Set horizon=1, or account=false.")
        if self.known_values and (self.sizing, self.reward, self.horizon) != ("lots", "trade", 1):
            raise ValueError("known_values needs sizing=lots, reward=trade and horizon=1. Use preset=ev_mq.")
        if self.dueling and self.head == "holding":
            raise ValueError("the holding head has no dueling form. Set head=plain, or leave out dueling.")
        for key in () if self.is_optimized else _OPTIMIZED_ONLY:
            default = type(self).model_fields[key].default
            # A model stores a narrow universe's default, and must still be able to switch to portfolio=equal.
            if getattr(self, key) not in (default, _NARROW_UNIVERSE.get(key, default)):
                raise ValueError(f"{key} does not apply to portfolio=equal. Set portfolio=optimized, or leave it out.")
        return self
