"""The settings of the portfolio builder."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from ..settings import StrictModel, match_case

WEIGHTINGS = ("equal", "cap")  # the benchmarks that are no series or symbol
_PERIODS = ("daily", "weekly", "monthly")

_Share = Annotated[float, Field(gt=0, le=1)]


class PortfolioParams(StrictModel):
    """The settings of a portfolio, for an agent's parameters to inherit. None of them needs a new training.

    A limit that is None takes its default where the data and the account's size allow one, and is otherwise off.
    """

    portfolio: Literal["optimized", "equal"] = "optimized"  # weigh risk and costs, or hold the best equally
    rebalance: Literal["daily", "weekly", "monthly"] | int = "daily"  # how often it trades, or every so many bars
    top: int | None = Field(None, ge=1, le=1_000_000)  # the most holdings; `equal` holds the best tenth without it
    smallest: float | None = Field(None, ge=1e-8)  # the least value of a holding; by default 5,000 yuan, or 200 dollars
    buffer: float = Field(0.0, ge=0, le=1_000)  # under `equal`, a holding stays within (1 + buffer) × `top` ranks

    # The rest apply to `optimized`.
    benchmark: str = Field("equal", min_length=1, max_length=100)  # equal, cap, or the name of a series or symbol
    max_turnover: float = Field(30.0, gt=0, le=1e6)  # purchases plus sales in a year, as a multiple of equity
    max_weight: _Share | None = None  # of one holding, in equity
    max_active_weight: _Share | None = None  # of one holding, above the benchmark's; by default 0.03 or more
    industry_limit: float | None = Field(None, ge=0, le=1)  # on an industry's active weight; by default 0.03 or more
    size_limit: float | None = Field(None, ge=0, le=100)  # on log size, in deviations; by default 0.3 or more
    max_participation: _Share | None = None  # of one trade, in the symbol's usual daily value; by default 0.1
    ic: float = Field(0.04, gt=0, le=1)  # the assumed correlation of scores with the next ten days' returns
    risk_aversion: float | None = Field(None, ge=0.1, le=10_000)  # by default it grows with the number of stocks
    half_life: float = Field(0.0, ge=0, le=1_000)  # in days, of the moving average of each symbol's scores

    @field_validator("rebalance", mode="before")
    @classmethod
    def _check_rebalance(cls, value: Any) -> Any:
        if isinstance(value, str) and value.isdecimal():
            value = int(value)
        if value not in _PERIODS and not (type(value) is int and 1 <= value <= 1_000_000):
            raise ValueError(f"{value!r} is no frequency. Use daily, weekly, monthly, or a number of bars such as 5.")
        return value

    @field_validator("benchmark", mode="before")
    @classmethod
    def _spell_benchmark(cls, value: Any) -> Any:
        # An A-share code is often typed as a number.
        return f"{value:06}" if type(value) is int else match_case(value, WEIGHTINGS)


PORTFOLIO_KEYS = tuple(PortfolioParams.model_fields)  # for an agent's `free` and `adjustable`
# The keys that `equal` ignores, but for `benchmark`, which a replay sets without being asked to.
OPTIMIZED_KEYS = PORTFOLIO_KEYS[PORTFOLIO_KEYS.index("benchmark") + 1 :]
