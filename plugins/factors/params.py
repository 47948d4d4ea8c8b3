"""The factors agent's settings."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from paperdesk import LearningAgent, Range
from paperdesk.formulas.language import BINARY, CROSS_SECTIONAL, OPERATORS, PAIRED, ROLLING, UNARY, WINDOWS
from paperdesk.formulas.parser import is_field_name
from paperdesk.learning.settings import GradientSettings
from paperdesk.market.tradability import YEAR_OF_BARS
from paperdesk.portfolio import PORTFOLIO_KEYS, PortfolioParams
from paperdesk.settings import Names

_Window = Annotated[int, Field(ge=1, le=250)]
_Width = Annotated[int, Field(ge=1, le=1_024)]
_SEARCHABLE = UNARY, BINARY, ROLLING, PAIRED, CROSS_SECTIONAL

# The source's design: its operators, a linear pool that predicts close-to-close returns, and a monthly top decile.
_SOURCE_DESIGN = {
    "language": "paper",
    "library": False,
    "combine": "linear",
    "entry": "close",
    "decay": False,
    "neutral": (),
    "portfolio": "equal",
    "rebalance": "monthly",
}


class FactorsParams(LearningAgent.Params, GradientSettings, PortfolioParams):
    """The settings of the factors agent: its formulas, labels, pool, search and combination, and its portfolio."""

    # The formulas.
    language: Literal["wide", "paper"] = "wide"  # the operators and terms that the search writes with
    operators: Names = ()  # if given, the search writes with these instead of the language's operators
    library: bool = True  # start from the built-in formulas, and search for what they miss
    windows: tuple[_Window, ...] = Field((1, 3, 5, 10, 20, 40, 60), min_length=1, max_length=32)  # in bars
    fields: Names = Field((), max_length=100)  # the user's own columns that formulas may read
    reach: int = Field(100, ge=1, le=500)  # the most bars that a mined formula may look back
    lenient: bool = True  # a window need only be over half full
    adjust_volume: bool = True  # `volume` is adjusted for splits and dividends, as prices are
    ranked: bool = True  # compare daily ranks of factors and returns, instead of z-scores

    # The label.
    horizon: int = Field(10, ge=1, le=120)  # bars of forward return
    entry: Literal["open", "close"] = "open"  # the return begins at the next open, or at the close that was seen
    decay: bool = True  # add the returns over a tenth, a fifth and half of the horizon, so that early days count more
    neutral: tuple[Literal["industry", "size"], ...] = ("industry", "size")  # taken out, where the data has them
    stride: int | None = Field(None, ge=1, le=60)  # bars between the days that it learns from; by default as few as fit
    validation_share: float = Field(0.25, ge=0, lt=1)  # the last part of the span, on which the result is judged
    refit: bool = True  # once validated, combine the formulas again on the whole span

    # The pool of mined formulas.
    pool: int = Field(20, ge=1, le=200)  # the most mined formulas that are kept
    steadiness: float = Field(100, ge=0, le=10_000)  # the penalty on the variance of the pool's IC
    swing: int = Field(2, ge=1, le=120)  # bars of the short returns from which that variance is estimated
    ridge: float = Field(0.05, ge=1e-6, le=100)  # the penalty on the pool's squared weights
    sparsity: float = Field(0, ge=0, le=0.1)  # the penalty on absolute weights
    evict: Literal["least useful", "lightest"] = "least useful"  # which formula leaves a full pool

    # The search.
    search: Literal["random", "genetic", "trpo", "ppo", "a2c", "sac", "trees"] = "ppo"  # how formulas are found
    steps: PositiveInt = 30_000  # tokens written by each seed; a formula has about 13
    rollout: int = Field(32, ge=2, le=4_096)  # formulas in a round
    guided: bool = True  # write only what can be finished, and at first use all operators alike
    reward: Literal["gain", "pool"] = "gain"  # what a formula added to the pool, or the pool's IC after it
    invalid: float = Field(0, ge=-1, le=0)  # the reward of a formula that is flat, in the pool, or beyond `reach`
    encoder: Literal["lstm", "gru", "transformer", "linear"] = "lstm"  # the network that writes formulas
    width: int = Field(64, ge=4, le=1_024, multiple_of=4)  # units in each of the encoder's layers
    layers: int = Field(1, ge=1, le=8)  # of the encoder
    batch: PositiveInt = 16  # formulas in one gradient step
    learning_rate: PositiveFloat = 0.003
    kl_limit: PositiveFloat = 0.03
    population: int = Field(200, ge=2, le=100_000)  # of the genetic search

    # How the formulas become one score.
    combine: Literal["network", "trees", "linear"] = "network"  # how the formulas become one score
    hidden: tuple[_Width, ...] = Field((96, 32), min_length=1, max_length=8)  # the network's layers
    passes: float = Field(5, gt=0, le=1_000)  # of the network over its examples
    shrinkage: float = Field(2.5, ge=0, le=100)  # the network's weight decay over a whole fit, given ample data

    free: ClassVar[tuple[str, ...]] = ("seed", *PORTFOLIO_KEYS)
    adjustable: ClassVar[tuple[str, ...]] = free  # none of them changes what is mined
    quick_training: ClassVar[Any] = {"steps": 1_000, "pool": 5}
    ranges: ClassVar[Any] = {
        "horizon": Range(5, 40, log=True),
        "pool": Range(5, 50, log=True),
        "shrinkage": Range(0.5, 10.0, log=True),
        "max_turnover": Range(6.0, 60.0, log=True),
    }
    presets: ClassVar[Any] = {
        "paper": {
            **_SOURCE_DESIGN,
            "windows": WINDOWS,
            "lenient": False,
            "ranked": False,
            "horizon": 20,
            "stride": 1,
            "refit": False,
            "steadiness": 0,
            "ridge": 1e-6,
            "sparsity": 0.005,
            "evict": "lightest",
            "search": "trpo",
            "steps": 300_000,
            "guided": False,
            "reward": "pool",
            "invalid": -1,
            "rollout": 128,
            "width": 128,
            "layers": 3,
            "batch": 8,
            "learning_rate": 0.001,
            "kl_limit": 0.01,
            "population": 1_000,
        }
    }

    @classmethod
    def migrated(cls, stored: dict[str, Any]) -> dict[str, Any]:
        """Return stored parameters, with the earlier value of each choice that the model predates."""
        stored = {"invalid": 0} | stored
        return stored if "combine" in stored else _SOURCE_DESIGN | {"adjust_volume": False} | stored

    @property
    def combination(self) -> str:
        """The way in which the formulas are combined. `search = trees` is trees on fixed formulas, without mining."""
        return "trees" if self.search == "trees" else self.combine

    @property
    def lookback(self) -> int:
        """The most bars that any of its formulas looks back, built-in ones included."""
        return max(self.reach, YEAR_OF_BARS) if self.library else self.reach

    @property
    def label_bars(self) -> int:
        """The number of bars after a close until its label is known."""
        return self.horizon + (self.entry == "open")

    @field_validator("operators")
    @classmethod
    def _check_operators(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        usable = [name for name, signature in OPERATORS.items() if signature in _SEARCHABLE]
        for name in names:
            if name not in usable:
                raise ValueError(f"The search cannot write {name!r}. Choose from {', '.join(usable)}.")
        # Without both, a search could begin a formula that no token continues.
        signatures = {OPERATORS[name] for name in names if name not in ("Greater", "Less")}
        if names and not signatures >= {BINARY, ROLLING}:
            raise ValueError("Include an arithmetic operator, such as Div, and one with a window, such as Mean.")
        return tuple(dict.fromkeys(names))

    @field_validator("fields")
    @classmethod
    def _check_fields(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if not is_field_name(name):
                raise ValueError(f"{name!r} cannot name a field in a formula. Write a column's name like market_cap.")
        return tuple(dict.fromkeys(names))
