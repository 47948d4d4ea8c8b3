"""The factors agent's settings."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, PositiveInt, field_validator

from paperdesk import LearningAgent, Range
from paperdesk.formulas.language import WINDOWS
from paperdesk.formulas.parser import is_field_name
from paperdesk.learning.settings import GradientSettings
from paperdesk.settings import Names

_Window = Annotated[int, Field(ge=1, le=250)]


class FactorsParams(LearningAgent.Params, GradientSettings):
    """The settings of the factors agent: its formulas and labels, its pool, its search and its portfolio."""

    # The formulas, and what they should predict.
    windows: tuple[_Window, ...] = Field((1, 3, 5, 10, 20, 40, 60), min_length=1, max_length=32)
    fields: Names = Field((), max_length=100)  # the user's own columns that formulas may read
    reach: int = Field(100, ge=1, le=500)  # the most bars that a formula may look back
    lenient: bool = True  # a window need only be over half full
    ranked: bool = True  # compare daily ranks of factors and returns, instead of z-scores
    horizon: int = Field(20, ge=1, le=120)  # bars of forward return
    stride: int = Field(6, ge=1, le=60)  # bars between the days on which formulas are evaluated
    validation_share: float = Field(0.25, ge=0, lt=1)
    refit: bool = True  # once validated, fit the weights again on the whole span

    # The pool.
    pool: int = Field(50, ge=1, le=200)
    steadiness: float = Field(100, ge=0, le=10_000)  # the penalty on the variance of the pool's IC
    swing: int = Field(2, ge=1, le=120)  # bars of the short returns from which that variance is estimated
    ridge: float = Field(0.05, ge=1e-6, le=100)
    sparsity: float = Field(0, ge=0, le=0.1)  # the penalty on absolute weights
    evict: Literal["least useful", "lightest"] = "least useful"

    # The search.
    search: Literal["random", "genetic", "trpo", "ppo", "a2c", "sac", "trees"] = "random"
    steps: PositiveInt = 150_000  # tokens written by each seed; a formula has about 13
    rollout: int = Field(128, ge=2, le=4_096)  # formulas in a round
    guided: bool = True  # write only what can be finished, and at first use all operators alike
    reward: Literal["gain", "pool"] = "gain"  # what a formula added to the pool, or the pool's IC after it
    encoder: Literal["lstm", "gru", "transformer", "linear"] = "lstm"
    width: int = Field(128, ge=4, le=1_024, multiple_of=4)
    layers: int = Field(2, ge=1, le=8)
    batch: PositiveInt = 32  # formulas
    population: int = Field(1_000, ge=2, le=100_000)  # of the genetic search

    # The portfolio.
    top: PositiveInt | None = None  # how many stocks to hold; without it, the best tenth
    buffer: float = Field(0.0, ge=0, le=1_000)  # a holding stays while it ranks within (1 + buffer) × that many
    smallest: float | None = Field(None, ge=1e-8)  # the least value of a holding; by default 5,000 yuan, or 200 dollars

    free: ClassVar[tuple[str, ...]] = ("seed", "top", "buffer", "smallest")
    adjustable: ClassVar[tuple[str, ...]] = free  # none of them changes what is mined
    quick_training: ClassVar[Any] = {"steps": 1_000, "pool": 5}
    ranges: ClassVar[Any] = {
        "pool": Range(10, 100, log=True),
        "steadiness": Range(10.0, 1_000.0, log=True),
        "ridge": Range(0.005, 0.5, log=True),
        "buffer": Range(0.0, 2.0),
    }
    presets: ClassVar[Any] = {
        "paper": {
            "windows": WINDOWS,
            "lenient": False,
            "ranked": False,
            "stride": 1,
            "refit": False,
            "pool": 20,
            "steadiness": 0,
            "ridge": 1e-6,
            "sparsity": 0.005,
            "evict": "lightest",
            "search": "trpo",
            "steps": 300_000,
            "guided": False,
            "reward": "pool",
            "batch": 8,
        }
    }

    @field_validator("fields")
    @classmethod
    def _check_fields(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if not is_field_name(name):
                raise ValueError(f"{name!r} cannot name a field in a formula. Write a column's name like market_cap.")
        return tuple(dict.fromkeys(names))
