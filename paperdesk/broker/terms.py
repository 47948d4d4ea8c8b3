"""The terms on which an account trades: its opening cash, its costs and its risk limits."""

import math
from datetime import date
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat

from ..errors import InputError, suggest
from ..market.rules import ALWAYS, Currency, DatedRates
from ..market.venues import VENUES, Market, currency_of, short_rates
from ..settings import StrictModel

if TYPE_CHECKING:
    from ..market.panel import Panel

BENCHMARK_CASH = 1e11
MAX_SLIPPAGE = 0.5  # as a share of the price, so that a sale's price stays positive
DELISTING_HAIRCUT = 0.55  # what Nasdaq stocks lost after their last quote (Shumway and Warther, 1999)

Fraction = Annotated[float, Field(gt=0, lt=1)]
_Table = Annotated[
    dict[date, NonNegativeFloat],
    BeforeValidator(lambda rate: rate if isinstance(rate, dict) else {ALWAYS: rate}),
]


class Risk(StrictModel):
    """The risk limits that the broker enforces, as fractions. Each is off unless it is set."""

    stop_loss: Fraction | None = None  # close a position that has lost this much of its average cost
    take_profit: PositiveFloat | None = None  # close a position that has gained this much
    position_cap: PositiveFloat | None = None  # the largest value of one position, over equity
    gross_exposure: PositiveFloat | None = None  # the largest value of longs plus shorts, over equity
    drawdown_halt: Fraction | None = None  # close everything and halt once equity is this far below its peak

    def __and__(self, other: "Risk") -> "Risk":
        tighter = {name: min(filter(None, (limit, getattr(other, name))), default=None) for name, limit in self}
        return Risk.model_validate(tighter)


class Terms(StrictModel):
    """An account's opening cash, trading costs and risk limits."""

    cash: Annotated[float, Field(gt=0, le=1e12)] | None = None
    costs: Literal["market", "none"] = "market"
    slippage: Annotated[float, Field(ge=0, le=1_000)] | None = None  # basis points, in place of spread and impact
    impact: Annotated[float, Field(ge=0, le=100)] = 0.5  # the coefficient of the square-root law
    cost_multiplier: Annotated[float, Field(ge=0, le=100)] = 1.0
    volume_cap: Annotated[float, Field(gt=0, le=1)] = 0.25  # the largest fill, as a fraction of the bar's volume
    delisting_haircut: Annotated[float, Field(ge=0, le=1)] | None = None
    rates: dict[str, _Table] = Field(default_factory=dict)
    risk: Risk = Field(default_factory=Risk)

    @property
    def estimates_slippage(self) -> bool:
        return self.costs == "market" and self.slippage is None

    @property
    def haircut(self) -> float:
        """The fraction of its last close that a long position loses in a delisting that is not a known merger."""
        if self.delisting_haircut is not None:
            return self.delisting_haircut
        return DELISTING_HAIRCUT if self.costs == "market" else 0.0

    @property
    def max_invested(self) -> float:
        """The largest share of equity that bears the short rate. With costs, a margin loan pays it already."""
        return 1.0 if self.costs == "market" else math.inf

    def opening_cash(self, currency: Currency) -> float:
        cash = round(self.cash or currency.default_cash, currency.decimals)
        if not cash:
            raise InputError(f"cash = {self.cash} is less than the smallest unit of {currency.name}. Give more.")
        return cash

    def for_benchmark(self, panel: "Panel") -> "Terms":
        """Return the terms for the benchmark: an account so large that lot sizes do not matter, to be scaled down.

        At the real account's size, equal parts of many stocks would be less than a lot each, and stay in cash.
        The benchmark still pays only the market impact that the real account would.
        """
        real_cash = self.opening_cash(currency_of(panel.market, panel.symbols))
        impact = self.impact * math.sqrt(real_cash / BENCHMARK_CASH)
        changes = {"cash": BENCHMARK_CASH, "impact": impact, "volume_cap": math.inf, "risk": Risk()}
        return self.model_copy(update=changes)

    def without_costs(self) -> "Terms":
        limits = {name for venue in VENUES.values() for name in venue.limits}
        rates = {name: table for name, table in self.rates.items() if name in limits}
        return self.model_copy(update={"costs": "none", "slippage": None, "rates": rates})

    def with_double_costs(self) -> "Terms":
        return self.model_copy(update={"cost_multiplier": 2 * self.cost_multiplier})

    def with_risk(self, risk: Risk) -> "Terms":
        return self.model_copy(update={"risk": self.risk & risk})

    def dated_rates(self, market: Market) -> dict[str, DatedRates]:
        """Return the market's tables of fees and limits, each replaced by the user's rates from their first date on."""
        venue = VENUES[market]
        tables = {name: table if self.costs == "market" else {} for name, table in venue.costs.items()}
        tables |= venue.limits
        for name, user_table in self.rates.items():
            if name not in tables:
                raise InputError(f"The {market} market has no rate {name!r}. {suggest(name, tables)}")
            tables[name] = _overridden(tables[name], user_table)
        return tables

    def risk_free_rates(self, currency: Currency) -> DatedRates:
        """Return the short rates that results are measured against, which apply with or without costs."""
        return _overridden(short_rates(currency.name), self.rates.get("short_rate", {}))


def _overridden(table: DatedRates, user_table: dict[date, float]) -> DatedRates:
    overrides = {day.isoformat(): rate for day, rate in user_table.items()}
    first_day = min(overrides, default=date.max.isoformat())
    return {day: rate for day, rate in table.items() if day < first_day} | overrides
