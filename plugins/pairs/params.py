"""The parameters of the pairs agent."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from paperdesk import LearningAgent, Range
from paperdesk.learning.settings import DQNSettings

MAX_EVERY = 2_000


class PairsParams(LearningAgent.Params, DQNSettings):
    """How the pairs agent selects a pair, what it observes, how it sizes and stops its trades, and how it learns."""

    # Choosing the pair.
    selection: Literal["strict", "paper"] = "strict"  # `strict` corrects p for the number of pairs, and validates
    min_correlation: float = Field(0.8, ge=-1, le=1)  # the least correlation of a pair's closes
    max_p: float = Field(0.05, gt=0, le=1)  # the highest p-value of the cointegration test
    validation_share: float = Field(0.2, ge=0, lt=1)  # the last part of the span, which chooses the best round
    pool: int = Field(16, ge=1, le=64)  # how many of the best pairs the network learns from
    mirror: bool = True  # also learn from each pair with its legs swapped

    # The bars in a step, from one decision to the next. `windows`, `cool_off` and `episode` count steps.
    every: int | None = Field(None, ge=1, le=MAX_EVERY)  # by default 1 on daily bars, else by the spread's half-life

    # What the network sees.
    inputs: Literal["spread", "paper"] = "spread"  # the hedged log spread's z-scores, or the source's inputs
    windows: tuple[Annotated[int, Field(ge=3, le=5_000)], ...] = Field((5, 200), min_length=1)  # of the z-scores
    macro: tuple[str, ...] = ()  # the names of the series that the network also sees
    see_position: bool = True  # the network sees whether the pair is held long or short

    # How it trades.
    sizing: Literal["hedge", "shares"] = "hedge"  # split `gross` by the hedge ratio, or trade `shares` a leg
    gross: float = Field(1.0, gt=0, le=2)  # both legs' value over equity, with sizing=hedge
    shares: PositiveInt = 100  # of each leg for each action, with sizing=shares
    stop_loss: PositiveFloat | None = 0.05  # the open loss, over equity, at which both legs close
    cool_off: NonNegativeInt = 10  # steps without a new trade after a stop-loss or a break
    break_at: PositiveFloat | None = 4.0  # training deviations from the spread's mean at which the pair is broken
    learn_daily: bool = False  # make one update after each decision while trading

    # How it learns.
    hidden: tuple[Annotated[int, Field(ge=1, le=1_024)], ...] = Field((16, 16), min_length=1, max_length=8)  # layers
    accounts: int = Field(32, ge=1, le=1_024)  # simulated accounts that each seed trains on at once
    episode: PositiveInt | None = 250  # steps; without it, each round is one pass over the training span
    double: bool = True
    dueling: bool = True
    batch: int = Field(256, ge=1, le=8_192)
    discount: float = Field(0.5, ge=0, lt=1)
    epsilon: float = Field(0.5, ge=0, le=1)
    rounds: PositiveInt = 24

    free: ClassVar[tuple[str, ...]] = ("seed", "learn_daily", "gross", "stop_loss", "cool_off", "break_at")
    quick_training: ClassVar[Any] = {"rounds": 4, "accounts": 16, "batch": 64, "every": 1}
    ranges: ClassVar[Any] = {
        "learning_rate": Range(1e-4, 1e-2, log=True),
        "discount": Range(0.0, 0.95),
        "windows": [(5, 200), (10, 200), (5, 60), (20, 120)],
        "hidden": [(16, 16), (32, 32), (8,)],
    }
    presets: ClassVar[Any] = {
        "paper": {
            "selection": "paper",
            "min_correlation": 0.95,
            "validation_share": 0.0,
            "pool": 1,
            "mirror": False,
            "inputs": "paper",
            "windows": (200,),
            "macro": ("SP500", "VIX", "US_FED_FUNDS"),
            "see_position": False,
            "sizing": "shares",
            "stop_loss": None,
            "break_at": None,
            "accounts": 1,
            "episode": None,
            "double": False,
            "dueling": False,
            "optimiser": "sgd",
            "learning_rate": 0.01,
            "discount": 0.9,
            "batch": 32,
            "memory": 2_000,
            "epsilon": 0.1,
            "rounds": 10,
        }
    }
