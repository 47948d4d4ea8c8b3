"""The classes that describe a market's rules and instruments. `venues.py` gives their values for each market."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import cached_property
from typing import Literal

DatedRates = dict[str, float]  # maps the first day of each rate, written as 2024-05-22, to that rate
ALWAYS = "1900-01-01"


@dataclass(frozen=True)
class Currency:
    """A currency in which an account keeps its books, with its precision and default amounts."""

    name: str
    decimals: int
    default_cash: float
    min_notional: float = 0.0
    dollars: float = 1.0  # the rough worth of one unit, good enough to tell a liquid symbol from a thin one


@dataclass(frozen=True)
class PriceLimit:
    """A board's daily price limits. `usual` and `special` name the dated rates in the venue's `limits`."""

    usual: str
    special: str  # for a stock under special treatment (ST)
    rounds_inward: bool = False
    has_first_day_limits: bool = True
    unlimited_sessions: int = 0  # a new listing trades this long without limits
    unlimited_since: date = date.min  # if it listed on or after this day


@dataclass(frozen=True)
class Board:
    """The lot size, tick, settlement and price limits of one kind of instrument, such as ChiNext stocks."""

    name: str
    pattern: str  # a regular expression for its whole symbols
    min_buy: float | None = None  # with None, the smallest purchase is one step
    step: float = 1
    tick: float = 0.0  # zero if it differs by symbol
    tick_below_one: float | None = None  # for prices below one unit of the currency, if those have a finer tick
    settles_next_day: bool = False  # a purchase cannot be sold until the next session (T+1)
    price_limit: PriceLimit | None = None
    exempt_from: tuple[str, ...] = ()  # names of the venue's `costs`


@dataclass(frozen=True)
class Liquidity:
    """A market's typical spreads and volatility, which are used where a symbol's own bars say too little."""

    spread_coefficient: float  # half the spread over the cube root of daily variance per dollar traded
    min_half_spread: float
    default_half_spread: float  # where the data has no volume
    default_volatility: float  # daily


@dataclass(frozen=True, kw_only=True)
class Venue:
    """The description of one market: its hours, instruments, trading rules, costs and data conventions."""

    # When it trades. Times of day are on the market's own clock.
    zone: str
    hours: tuple[tuple[timedelta, timedelta], ...]
    extended_hours: tuple[timedelta, timedelta] | None = None
    calendar: str | None  # its code in exchange-calendars, or None if it never closes
    extra_holidays: tuple[date, ...] = ()  # those that the library does not have yet
    days_a_year: int

    # What it trades.
    currency: Currency | None  # with None, each symbol names its own quote currency
    symbol_style: Literal["ticker", "code", "pair"]  # as in AAPL, 600519.SH and BTC/USDT
    boards: tuple[Board, ...]  # the first that matches a symbol applies
    unsupported: Mapping[str, str] = field(default_factory=dict)  # maps a pattern of symbols to what they are
    trades_shares: bool = True  # shares are whole and can split; coins are divisible and cannot

    # How it trades.
    allows_shorts: bool = False
    why_no_shorts: str = "only what is held can be sold"  # a clause for messages
    restricts_shorts_after_fall: bool = False
    lends_on_margin: bool = False
    takes_fee_in_kind: bool = False
    drops_bonus_fractions: bool = False
    write_down_days: tuple[int, int]  # without a trade, after which a holding begins to lose its value, and has none
    costs: Mapping[str, DatedRates]
    limits: Mapping[str, DatedRates] = field(default_factory=dict)  # these bind with `--costs none` too
    liquidity: Liquidity

    # How its data comes.
    language: Literal["en", "zh"] = "en"
    volume_often_in_lots: bool = False
    zero_volume_is_suspension: bool = False
    has_opening_auction_row: bool = False  # intraday files give the auction a row of its own

    @property
    def always_open(self) -> bool:
        return self.calendar is None

    @property
    def session_seconds(self) -> int:
        return sum(int((end - start).total_seconds()) for start, end in self.hours)

    @property
    def has_price_limits(self) -> bool:
        return any(board.price_limit for board in self.boards)

    @property
    def allows_same_day_sales(self) -> bool:
        return not any(board.settles_next_day for board in self.boards)

    @cached_property
    def _any_unsupported(self) -> re.Pattern[str]:
        return re.compile("|".join(f"(?:{pattern})" for pattern in self.unsupported))

    @cached_property
    def _any_board(self) -> re.Pattern[str]:
        return re.compile("|".join(f"(?P<_{n}>{board.pattern})" for n, board in enumerate(self.boards)), re.DOTALL)

    def board_of(self, symbol: str, rules: str | None = None) -> Board | None:
        """Return the Board named `rules`, or without that the one whose pattern fits the symbol, or else None."""
        if rules:
            return next((board for board in self.boards if board.name == rules.strip().lower()), None)
        if self._any_unsupported.fullmatch(symbol):
            return None
        match = self._any_board.fullmatch(symbol)
        return match and self.boards[int(str(match.lastgroup).removeprefix("_"))]

    def unsupported_kind(self, symbol: str) -> str | None:
        """Return what the symbol is, such as "a future", if that kind cannot be traded here, or else None."""
        return next((kind for pattern, kind in self.unsupported.items() if re.fullmatch(pattern, symbol)), None)
