"""The parameters of the pairs agent."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from paperdesk import LearningAgent, Range
from paperdesk.learning.model import ManifestFacts
from paperdesk.learning.settings import DQNSettings
from paperdesk.settings import validated

MAX_EVERY = 2_000

# The keys that only a book reads, and those that only a single pair does.
_BOOK_KEYS = ("book", "watch", "formation", "reselect", "min_return_correlation", "hurdle")
_SINGLE_KEYS = ("pool", "mirror", "inputs", "macro", "see_position", "sizing", "shares")

# The defaults that differ for a single pair.
_SINGLE = {
    "selection": "strict",
    "validation_share": 0.2,
    "windows": (5, 200),
    "accounts": 32,
    "batch": 256,
    "memory": 50_000,
    "discount": 0.5,
    "learning_rate": 0.001,
    "weight_decay": 0.0,
    "averaging": None,
    "rounds": 24,
}


class StepFacts(ManifestFacts):
    """The fact that every model of this agent has."""

    every: int = Field(1, ge=1, le=MAX_EVERY)  # the bars from one decision to the next, which training chose


class PairsParams(LearningAgent.Params, DQNSettings):
    """How the pairs agent selects pairs, what it observes, how it sizes and stops its trades, and how it learns."""

    # Choosing the pairs.
    selection: Literal["book", "strict", "paper"] = "book"  # a book, chosen as it trades; or one pair, in training
    min_correlation: float = Field(0.8, ge=-1, le=1)  # the least correlation of a pair's closes
    max_p: float = Field(0.05, gt=0, le=1)  # the highest p-value of the cointegration test
    validation_share: float = Field(0.0, ge=0, lt=1)  # the last part of the span, which chooses the best round

    # A book.
    book: int = Field(20, ge=1, le=500)  # the most pairs that are open at once, each with an equal share of `gross`
    watch: int = Field(100, ge=1, le=2_000)  # the most pairs that a selection chooses, from which those are opened
    formation: int = Field(504, ge=20, le=5_000)  # the trailing steps that a selection reads; it needs a quarter
    reselect: int = Field(63, ge=2, le=2_000)  # steps between selections
    min_return_correlation: float = Field(0.3, ge=-1, le=1)  # the least correlation of a pair's returns
    hurdle: float = Field(0.01, ge=0, le=10)  # what an open pair must earn in a step, in its own volatility

    # A single pair.
    pool: int = Field(16, ge=1, le=64)  # how many of the best pairs the network learns from
    mirror: bool = True  # also learn from each pair with its legs swapped

    # The bars in a step, from one decision to the next. `windows`, `cool_off` and `episode` count steps.
    every: int | None = Field(None, ge=1, le=MAX_EVERY)  # by default 1 on daily bars, else by the spread's half-life

    # What the network sees.
    inputs: Literal["spread", "paper"] = "spread"  # the hedged log spread's z-scores, or the source's inputs
    windows: tuple[Annotated[int, Field(ge=3, le=5_000)], ...] = Field((20, 60), min_length=1)  # of the spread's means
    macro: tuple[str, ...] = ()  # the names of the series that the network also sees
    see_position: bool = True  # the network sees whether the pair is held long or short

    # How it trades.
    sizing: Literal["hedge", "shares"] = "hedge"  # split `gross` by the hedge ratio, or trade `shares` a leg
    gross: float = Field(1.0, gt=0, le=2)  # both legs' value over equity, with sizing=hedge
    shares: PositiveInt = 100  # of each leg for each action, with sizing=shares
    stop_loss: PositiveFloat | None = 0.05  # the open loss, over a pair's share of equity, at which both legs close
    cool_off: NonNegativeInt = 10  # steps without a new trade after a stop-loss or a break
    break_at: PositiveFloat | None = 4.0  # deviations from the spread's mean at which the pair is broken
    learn_daily: bool = False  # make one update after each decision while trading

    # How it learns.
    hidden: tuple[Annotated[int, Field(ge=1, le=1_024)], ...] = Field((16, 16), min_length=1, max_length=8)  # layers
    accounts: int = Field(128, ge=1, le=1_024)  # simulated accounts that each seed trains on at once
    episode: PositiveInt | None = 250  # steps; without it, each round is one pass over the training span
    double: bool = True
    dueling: bool = True
    batch: int = Field(512, ge=1, le=8_192)
    memory: int = Field(400_000, ge=1, le=5_000_000)
    learning_rate: PositiveFloat = 0.002
    weight_decay: float = Field(0.1, ge=0, le=10)
    averaging: PositiveInt | None = 500
    discount: float = Field(0.9, ge=0, lt=1)
    epsilon: float = Field(0.5, ge=0, le=1)
    rounds: PositiveInt = 12

    free: ClassVar[tuple[str, ...]] = (
        "seed", "learn_daily", "gross", "stop_loss", "cool_off", "break_at", "book", "watch", "reselect",
    )  # fmt: skip
    quick_training: ClassVar[Any] = {"rounds": 4, "accounts": 16, "batch": 64, "every": 1}
    ranges: ClassVar[Any] = {
        "learning_rate": Range(1e-4, 1e-2, log=True),
        "discount": Range(0.0, 0.95),
        "windows": [(20, 60), (5, 200), (10, 200), (5, 60), (20, 120)],
        "hidden": [(16, 16), (32, 32), (8,)],
    }
    presets: ClassVar[Any] = {
        "single": _SINGLE,
        "paper": _SINGLE
        | {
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
            "learn_daily": True,
        },
    }

    @classmethod
    def migrated(cls, stored: dict[str, Any]) -> dict[str, Any]:
        """Return stored parameters, with the single pair's value for each key that the model is too old to have."""
        return _SINGLE | super().migrated(stored)

    @property
    def is_book(self) -> bool:
        return self.selection == "book"

    def for_training(self, symbols: int) -> Self:
        """Return the parameters with `selection` settled. A single pair's keys, or two symbols, ask for one pair."""
        if "selection" in self.model_fields_set:
            is_book = self.is_book
        else:
            is_book = bool(self._changed(_BOOK_KEYS)) or not (symbols == 2 or self._changed(_SINGLE_KEYS))
        defaults = {"selection": "book"} if is_book else _SINGLE
        given = self.model_dump(exclude_unset=True)
        return validated(type(self), defaults | given, "The parameters of pairs")

    def _changed(self, keys: tuple[str, ...]) -> list[str]:
        return [key for key in keys if getattr(self, key) != type(self).model_fields[key].default]

    @model_validator(mode="after")
    def _refuse_unread_keys(self) -> Self:
        for_book, for_single = self._changed(_BOOK_KEYS), self._changed(_SINGLE_KEYS)
        if for_book and not self.is_book:
            raise ValueError(f"{for_book[0]} applies only to a book of pairs, and these settings trade a single pair")
        if for_single and self.is_book and (for_book or "selection" in self.model_fields_set):
            raise ValueError(f"{for_single[0]} applies only to a single pair, and these settings trade a book")
        return self
