"""The terms on which an account trades."""

from datetime import date
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat

from ..errors import InputError, suggest
from ..market.venues import Market
from ..strict import Strict
from .rates import ALWAYS, COSTS, LIMITS, Dated

Fraction = Annotated[float, Field(gt=0, lt=1)]
_Table = Annotated[
    dict[date, NonNegativeFloat],
    BeforeValidator(lambda rate: rate if isinstance(rate, dict) else {ALWAYS: rate}),
]


class Risk(Strict):
    """Limits that the broker enforces, as fractions. Each is off unless it is set."""

    stop_loss: Fraction | None = None
    take_profit: PositiveFloat | None = None
    position_cap: PositiveFloat | None = None
    gross_exposure: PositiveFloat | None = None
    drawdown_halt: Fraction | None = None

    def __and__(self, other: "Risk") -> "Risk":
        """The tighter of each limit."""
        tighter: dict[str, Any] = {
            name: min(filter(None, (limit, getattr(other, name))), default=None) for name, limit in self
        }
        return Risk(**tighter)


class Terms(Strict):
    cash: Annotated[float, Field(gt=0, le=1e12)] | None = None
    costs: Literal["market", "none"] = "market"
    slippage: Annotated[float, Field(ge=0, le=1_000)] | None = None  # basis points
    volume_cap: Annotated[float, Field(gt=0, le=1)] = 0.25
    delisting_haircut: Annotated[float, Field(ge=0, le=1)] = 0.0
    rates: dict[str, _Table] = Field(default_factory=dict)
    risk: Risk = Field(default_factory=Risk)

    def with_risk(self, risk: Risk) -> "Terms":
        return self.model_copy(update={"risk": self.risk & risk})

    def dated_rates(self, market: Market) -> dict[str, Dated]:
        """The market's tables, with the user's own taking over from their first date."""
        tables = {name: table if self.costs == "market" else {} for name, table in COSTS[market].items()}
        tables |= LIMITS[market]
        for name, given in self.rates.items():
            if name not in tables:
                raise InputError(f"The {market} market has no rate {name!r}. {suggest(name, tables)}")
            own = {day.isoformat(): rate for day, rate in given.items()}
            tables[name] = {day: rate for day, rate in tables[name].items() if day < min(own, default="9")} | own
        return tables
