"""These are the oracle's slippage, fees, taxes and charges."""

from calendar import monthrange
from datetime import date
from decimal import ROUND_UP, Decimal
from typing import NamedTuple

from . import oracle_rates as rates
from .oracle_boards import is_fund, tick_of
from .oracle_decimals import CENT, ONE, ZERO, exact, to_unit
from .oracle_rates import rate_on

MAX_SLIPPAGE = Decimal("0.5")


class Slippage(NamedTuple):
    """Each part is a share of the price."""

    spread: Decimal = ZERO
    impact: Decimal = ZERO
    fixed: Decimal = ZERO


def months_later(day, months):
    year, month = divmod(day.year * 12 + day.month - 1 + months, 12)
    return date(year, month + 1, min(day.day, monthrange(year, month + 1)[1]))


def first_given(*numbers):
    return exact(next(number for number in numbers if number is not None))


class Costs:
    """The arguments are the account's keys of the same names."""

    def __init__(
        self, market, costs="market", slippage=None, impact=0.5, cost_multiplier=1, delisting_haircut=None, rates=None
    ):
        self.market, self.charged = market, costs == "market"
        self.unit = Decimal("1e-8") if market == "crypto" else CENT
        self.multiplier = exact(cost_multiplier) if self.charged else ZERO
        self.fixed = None if slippage is None else exact(slippage) * exact(cost_multiplier) / 10_000
        self.impact = exact(impact)
        self.haircut = first_given(delisting_haircut, 0.55 if self.charged else 0)
        taker = (rates or {}).get("taker")
        self.own_taker = None if taker is None else exact(taker) * exact(cost_multiplier)

    def slippage(self, holding, quantity, price):
        if self.fixed is not None:
            return Slippage(fixed=min(self.fixed, MAX_SLIPPAGE))
        estimates, value, impact = holding.estimates, abs(quantity) * price, ZERO
        spread = max(exact(estimates.half_spread), self._tick(holding, price) / 2 / price)
        spread = min(spread * self.multiplier, MAX_SLIPPAGE)
        if estimates.daily_value and value:
            before = holding.traded_today[quantity > 0]
            after = before + value
            root = (after * after.sqrt() - before * before.sqrt()) / value
            impact = self.impact * exact(estimates.volatility) * root / exact(estimates.daily_value).sqrt()
        return Slippage(spread, min(impact * self.multiplier, MAX_SLIPPAGE - spread))

    def _tick(self, holding, price):
        if holding.listing.tick:
            return exact(holding.listing.tick)
        if self.market == "us":
            return CENT if price >= 1 else Decimal("0.0001")
        return tick_of(holding.board) if self.market == "cn" else ZERO

    def taker(self, holding):
        return first_given(self.own_taker, first_given(holding.listing.taker_fee, rates.TAKER) * self.multiplier)

    def purchase_rate(self, holding, day):
        """Return the fee rates that a purchase pays in cash."""
        if self.market != "cn":
            return ZERO
        return (rates.COMMISSION + sum(self._duties(holding, day, ONE))) * self.multiplier

    def _duties(self, holding, day, quantity):
        if is_fund(holding.board):
            return []
        return [rate_on(day, rates.STAMP_BUY if quantity > 0 else rates.STAMP_SELL), rate_on(day, rates.TRANSFER)]

    def fee(self, holding, day, quantity, price):
        value = abs(quantity) * price
        if self.market == "crypto":
            return to_unit(value * self.taker(holding), self.unit)
        if self.market == "cn":
            fees = [max(value * rates.COMMISSION, rates.MIN_COMMISSION)]
            fees += [value * rate for rate in self._duties(holding, day, quantity)]
            return sum(to_unit(fee * self.multiplier, CENT) for fee in fees)
        if quantity > 0:
            return ZERO
        sec = value * rate_on(day, rates.SEC_A_MILLION) / 1_000_000
        taf = min(-quantity * rate_on(day, rates.TAF), rate_on(day, rates.TAF_CAP))
        return sum(to_unit(fee * self.multiplier, CENT, ROUND_UP) for fee in (sec, taf))

    def borrow_rate(self, holding):
        return first_given(holding.listing.borrow_fee, rates.BORROW) * self.multiplier

    def interest_rate(self, day):
        if not self.charged or self.market != "us":
            return ZERO
        return rate_on(day, rates.FED_TARGET_PERCENT) / 100 + rates.MARGIN_MARKUP * self.multiplier

    def dividend_tax(self, holding, day, sold):
        if not self.charged or is_fund(holding.board) or day < date(2015, 9, 8):
            return ZERO
        tax = ZERO
        for lot in holding.lots:
            part = max(min(sold, lot.quantity), ZERO)
            if day <= months_later(lot.bought, 1):
                tax += part * lot.dividends * Decimal("0.2")
            elif day <= months_later(lot.bought, 12):
                tax += part * lot.dividends * Decimal("0.1")
            sold -= part
        return to_unit(tax, CENT)
