"""One account in plain `Decimal` arithmetic, by docs/markets.md. It imports nothing from paperdesk.

oracle = Oracle("us", ["A", "B"], cash=10_000)
oracle.step(date(2024, 3, 4), {"A": Bar(10, 11, 9, 10.5, volume=5_000)})
oracle.place({"A": 100})
"""

from calendar import monthrange
from collections import deque
from dataclasses import dataclass, field
from datetime import date
from decimal import ROUND_DOWN, ROUND_HALF_UP, ROUND_UP, Decimal
from typing import NamedTuple

ZERO, ONE, CENT = Decimal(0), Decimal(1), Decimal("0.01")


def exact(number):
    """A float means its shortest decimal."""
    return None if number is None else Decimal(str(number))


def dated(text):
    """A table of `first-day rate` pairs."""
    pairs = (pair.split() for pair in text.split(";"))
    return [(date.fromisoformat(day), Decimal(rate)) for day, rate in pairs]


def rate_on(day, table):
    return next((rate for since, rate in reversed(table) if since <= day), ZERO)


STAMP_BUY = dated("1900-01-01 0.001; 2007-05-30 0.003; 2008-04-24 0.001; 2008-09-19 0")
STAMP_SELL = dated("1900-01-01 0.001; 2007-05-30 0.003; 2008-04-24 0.001; 2023-08-28 0.0005")
TRANSFER = dated("1900-01-01 0.00002; 2022-04-29 0.00001")
SEC_A_MILLION = dated(
    """1900-01-01 25.70; 2010-01-15 12.70; 2010-04-01 16.90; 2011-01-21 19.20; 2012-02-21 18.00;
    2012-04-01 22.40; 2013-05-25 17.40; 2014-03-18 22.10; 2015-02-14 18.40; 2016-02-16 21.80;
    2017-07-04 23.10; 2018-05-22 13.00; 2019-04-16 20.70; 2020-02-18 22.10; 2021-02-25 5.10;
    2022-05-14 22.90; 2023-02-27 8.00; 2024-05-22 27.80; 2025-05-14 0; 2026-04-04 20.60"""
)
TAF = dated(
    """1900-01-01 0.000075; 2011-07-01 0.000090; 2012-03-01 0.000095; 2012-07-01 0.000119;
    2022-01-01 0.000130; 2023-01-01 0.000145; 2024-01-01 0.000166; 2026-01-01 0.000195; 2026-10-01 0;
    2027-01-01 0.000232"""
)
TAF_CAP = dated(
    """1900-01-01 3.75; 2011-07-01 4.50; 2012-03-01 4.75; 2012-07-01 5.95; 2022-01-01 6.49;
    2023-01-01 7.27; 2024-01-01 8.30; 2026-01-01 9.79; 2027-01-01 11.61"""
)
COMMISSION, LEAST_COMMISSION = Decimal("0.00025"), Decimal(5)
TAKER, BORROW = Decimal("0.001"), Decimal("0.003")
SLIPPAGE = {"cn": 5, "us": 1, "crypto": 2}
CHINEXT_REFORM, MAIN_REFORM = date(2020, 8, 24), date(2023, 4, 10)

# Refusals that waiting cannot cure, so that a target counts as reached.
FINAL = {None, "lot size", "min notional", "no shorting", "delisted", "position cap", "gross exposure"}


class Bar(NamedTuple):
    open: float
    high: float
    low: float
    close: float
    volume: float | None = None
    pre_close: float | None = None
    is_st: bool | None = None
    limit_up: float | None = None
    limit_down: float | None = None


class Action(NamedTuple):
    dividend: float = 0
    split: float = 1
    pay_date: date | None = None


class Listing(NamedTuple):
    listed: date | None = None
    delisted: date | None = None
    merged_into: str | None = None
    merge_ratio: float | None = None
    step: float | None = None
    min_notional: float | None = None


class Entry(NamedTuple):
    event: str
    symbol: str | None
    quantity: Decimal = ZERO
    price: Decimal = ZERO
    fee: Decimal = ZERO
    cash: Decimal = ZERO
    reason: str | None = None
    cause: str | None = None


@dataclass
class Lot:
    bought: date
    quantity: Decimal
    dividends: Decimal = ZERO  # a share


@dataclass
class Holding:
    symbol: str
    listing: Listing
    board: str
    least: Decimal
    step: Decimal
    min_notional: Decimal
    quantity: Decimal = ZERO
    cost: Decimal = ZERO  # a share, less its dividends
    opened_today: Decimal = ZERO
    borrow: Decimal = ZERO
    receivable: Decimal = ZERO
    pay_date: date = date.min
    lots: list = field(default_factory=list)
    request: str | None = None
    amount: Decimal = ZERO
    refused: str | None = None
    forced: str | None = None
    bar: Bar | None = None
    mark: Decimal | None = None
    reference: Decimal | None = None
    sessions_listed: int = 0  # stays 0 for a listing that is older than the data
    fell_today: bool = False
    fell_yesterday: bool = False

    @property
    def value(self):
        return self.quantity * self.mark if self.quantity else ZERO

    @property
    def tradable(self):
        bar = self.bar
        return bar is not None and bar.low <= bar.open <= bar.high and bar.volume != 0

    @property
    def open_price(self):
        return self.bar.open if self.tradable else self.mark


@dataclass
class Trade:
    holding: Holding
    wanted: Decimal
    quantity: Decimal
    reason: str | None = None
    ends: bool = False  # because another leg did

    @property
    def is_last(self):
        return self.ends or self.holding.request == "order" or self.reason in FINAL

    def limit(self, most, reason):
        if abs(self.quantity) > tidy(most):
            self.quantity, self.reason = max(tidy(most), ZERO).copy_sign(self.wanted), reason

    @property
    def closing(self):
        """How much of it would only reduce the position."""
        held = self.holding.quantity
        return abs(held) if held * self.wanted < 0 else ZERO


def months_later(day, months):
    year, month = divmod(day.year * 12 + day.month - 1 + months, 12)
    return date(year, month + 1, min(day.day, monthrange(year, month + 1)[1]))


def weekday_number(day):
    weeks, weekday = divmod(day.toordinal() - 1, 7)
    return weeks * 5 + min(weekday, 5)


def tidy(quantity):
    """Quantities have eight decimals."""
    return round(quantity, 8)


def round_down(quantity, step):
    return (tidy(quantity) / step).to_integral_value(ROUND_DOWN) * step


def board_of(symbol):
    if symbol.endswith(".BJ"):
        return "beijing"
    return "star" if symbol[:3] in ("688", "689") else "chinext" if symbol[:2] == "30" else "main"


class Oracle:
    def __init__(
        self,
        market,
        symbols,
        cash,
        costs=True,
        slippage=None,
        volume_cap=0.25,
        haircut=0,
        listings=None,
        risk=None,
    ):
        self.market, self.costs = market, costs
        self.unit = Decimal("1e-8") if market == "crypto" else CENT
        self.slip = exact((SLIPPAGE[market] if costs else 0) if slippage is None else slippage) / 10_000
        self.volume_cap, self.haircut = exact(volume_cap), exact(haircut)
        self.risk = {name: exact(limit) for name, limit in (risk or {}).items()}
        self.holdings = {name: self._holding(name, (listings or {}).get(name, Listing())) for name in symbols}
        self.cash = self.equity = self.peak = exact(cash)
        self.day = self.halted = None
        self.together = self.unlevered = False
        self.day_trades = deque(maxlen=3)
        self.journal = []

    def _holding(self, symbol, listing):
        board, least, step, min_notional = board_of(symbol), ONE, ONE, 0
        if self.market == "cn":
            least, step = map(Decimal, {"star": (200, 1), "beijing": (100, 1)}.get(board, (100, 100)))
        if self.market == "crypto":
            least = step = exact(listing.step or 0.00001)
            min_notional = 5 if listing.min_notional is None else listing.min_notional
        return Holding(symbol, listing, board, least, step, exact(min_notional))

    def place(self, amounts, kind="order", together=False, unlevered=False):
        """Queue an "order", a "position" or a "weight" for each symbol."""
        legs_wait = self.together and any(
            holding.request for symbol, holding in self.holdings.items() if symbol not in amounts
        )
        self.together, self.unlevered = together or legs_wait, unlevered
        for symbol, amount in amounts.items():
            holding = self.holdings[symbol]
            holding.request, holding.amount, holding.refused = kind, exact(amount), None

    def clear(self):
        self.together = False
        for holding in self.holdings.values():
            holding.request = "weight" if holding.quantity else None
            holding.amount, holding.refused = ZERO, None

    def halt(self, reason):
        self.halted = reason
        for holding in self.holdings.values():
            holding.forced = reason if holding.quantity else None
            holding.request = holding.refused = None

    def resume(self):
        if self.halted:
            self.halted, self.peak = None, self.equity

    def step(self, day, bars, actions=None):
        """Go through one bar. A symbol that is not in `bars` is suspended."""
        new_day = day != self.day
        if new_day:
            self._start_day(day)
        for symbol, holding in self.holdings.items():
            self._collect_dividend(holding)
            if actions and symbol in actions:
                self._apply_action(holding, actions[symbol])
            self._take_bar(holding, bars.get(symbol), new_day)
        for holding in self.holdings.values():
            if holding.quantity and self._is_delisted(holding):
                self._delist(holding)
        self._fill()
        self._mark()
        self._check_risk()

    def _money(self, amount, rounding=ROUND_HALF_UP):
        # Dividing by a split ratio can leave a tie short in its 28th digit.
        return round(amount, 15).quantize(self.unit, rounding)

    def _book(self, event, holding, **details):
        entry = Entry(event, holding.symbol if holding else None, **details)
        self.cash += entry.cash
        self.journal.append(entry)

    def _start_day(self, day):
        for holding in self.holdings.values():
            if holding.quantity < 0 and self.costs:
                holding.borrow += -holding.value * BORROW * (day - self.day).days / 360
            if self.day and (day.year, day.month) != (self.day.year, self.day.month):
                self._post_borrow(holding)
            holding.opened_today = ZERO
            holding.fell_yesterday, holding.fell_today = holding.fell_today, False
            if day == holding.listing.listed or holding.sessions_listed:
                holding.sessions_listed += 1
        self.day = day

    def _post_borrow(self, holding):
        if fee := self._money(holding.borrow):
            self._book("borrow fee", holding, cash=-fee)
        holding.borrow = ZERO

    def _apply_action(self, holding, action):
        dividend, split = exact(action.dividend), exact(action.split)
        if holding.mark:
            holding.mark = (holding.mark - dividend) / split
        if dividend and holding.quantity:
            holding.receivable += self._money(holding.quantity * dividend)
            holding.pay_date = max(holding.pay_date, action.pay_date or self.day)
            holding.cost -= dividend
            for lot in holding.lots:
                lot.dividends += dividend
        if split != 1:
            self._split(holding, split)
        self._collect_dividend(holding)

    def _collect_dividend(self, holding):
        if holding.receivable and holding.pay_date <= self.day:
            self._book("dividend", holding, cash=holding.receivable)
            holding.receivable = ZERO

    def _whole(self, quantity):
        return tidy(quantity) if self.market == "crypto" else round_down(quantity, ONE)

    def _split(self, holding, ratio):
        if holding.request in ("order", "position"):
            holding.amount = self._whole(holding.amount * ratio) or holding.amount * ratio
        if not holding.quantity:
            return
        scaled = tidy(holding.quantity * ratio)
        kept = self._whole(scaled)
        cash = ZERO if self.market == "cn" else self._money((scaled - kept) * holding.mark)
        self._book("split", holding, quantity=kept - holding.quantity, price=holding.mark, cash=cash)
        growth = kept / holding.quantity
        holding.lots = [Lot(lot.bought, lot.quantity * growth, lot.dividends / growth) for lot in holding.lots if kept]
        holding.quantity, holding.cost = kept, holding.cost / ratio

    def _is_delisted(self, holding):
        return holding.listing.delisted is not None and self.day >= holding.listing.delisted

    def _delist(self, holding):
        quantity, heir = holding.quantity, self.holdings.get(holding.listing.merged_into)
        self._tax_sale(holding, quantity)
        self._post_borrow(holding)
        if heir and holding.listing.merge_ratio and heir.mark and not self._is_delisted(heir):
            ratio = exact(holding.listing.merge_ratio)
            shares = self._whole(quantity * ratio)
            cash = self._money((tidy(quantity * ratio) - shares) * heir.mark)
            self._book("merger", holding, quantity=-quantity, price=holding.mark, cash=cash)
            self._book("merger", heir, quantity=shares, price=heir.mark)
            self._move(heir, shares, holding.cost / ratio)
        else:
            price = holding.mark * (1 - self.haircut if quantity > 0 else 1)
            self._book("delisting", holding, quantity=-quantity, price=price, cash=self._money(quantity * price))
        holding.quantity = ZERO

    def _move(self, holding, quantity, price):
        """Change a position and its average cost. Return how much was opened."""
        held = holding.quantity
        kept, opened = abs(held), abs(quantity)
        if held * quantity < 0:
            kept, opened = max(kept - opened, ZERO), max(opened - kept, ZERO)
        holding.quantity += quantity
        if opened:
            holding.cost = (kept * holding.cost + opened * price) / (kept + opened)
            if self.market == "cn":
                holding.lots.append(Lot(self.day, opened))
        return opened

    def _take_bar(self, holding, bar, new_day):
        if new_day:
            holding.reference = exact(bar.pre_close) if bar and bar.pre_close else holding.mark
        sound = bar and all(price > 0 for price in bar[:4]) and bar.low <= bar.close <= bar.high
        if not sound or (self.market == "cn" and bar.volume == 0):
            holding.bar = None
        else:
            holding.bar = Bar(*map(exact, bar[:6]), bar.is_st, exact(bar.limit_up), exact(bar.limit_down))

    def _fill(self):
        waiting = [holding for holding in self.holdings.values() if holding.request or holding.forced]
        if not waiting:
            return
        equity = self._worth(lambda holding: holding.open_price)
        trades, refused = [], False
        for holding in waiting:
            wanted = self._wanted(holding, equity) if holding.request else ZERO
            if holding.forced or self.halted:
                closes = holding.forced and abs(holding.quantity + wanted) < min(holding.step, 1)
                if wanted and not closes:
                    refused = True
                    self._book("trade", holding, reason=holding.forced or self.halted)
                holding.request, wanted = None, -holding.quantity if holding.forced else ZERO
            if wanted:
                trades.append(Trade(holding, wanted, wanted))
            else:
                holding.request = holding.forced = holding.refused = None
        trades.sort(key=lambda trade: not trade.closing)
        legs = [trade for trade in trades if self.together and trade.holding.request]
        self._plan(trades, legs, equity)
        self._tie(legs, refused)
        for trade in trades:
            self._execute(trade)

    def _worth(self, price_of):
        worth = self.cash
        for holding in self.holdings.values():
            worth += holding.receivable
            if holding.quantity:
                worth += holding.quantity * price_of(holding)
        return worth

    def _wanted(self, holding, equity):
        held = holding.quantity
        if holding.request == "order":
            return tidy(holding.amount)
        if holding.request == "position":
            return tidy(holding.amount - held)
        if not holding.open_price:
            return holding.amount.compare(ZERO)
        target = holding.amount * max(equity, ZERO) / holding.open_price
        if (purchase := target - max(held, ZERO)) > 0:
            rate = ZERO
            if self.market == "cn" and self.costs:
                rate = COMMISSION + rate_on(self.day, STAMP_BUY) + rate_on(self.day, TRANSFER)
            target += purchase / ((1 + self.slip) * (1 + rate)) - purchase
        trade = self._in_lots(holding, target - held)
        return trade if trade or held else tidy(target)

    def _in_lots(self, holding, quantity):
        size = tidy(abs(quantity))
        choices = [round_down(size, holding.step) if size >= holding.least else ZERO]
        if self.market == "cn" and quantity < 0:
            held = holding.quantity
            odd = held if held < holding.least else held % holding.step
            if 0 < odd <= size:
                choices.append(odd + round_down(size - odd, holding.step))
        return max(choices).copy_sign(quantity)

    def _plan(self, trades, legs, equity):
        """Cut each trade to what is allowed once those before it are made."""
        cash = self.cash
        gross = sum(abs(held.quantity) * held.open_price for held in self.holdings.values() if held.quantity)
        busy = [leg for leg in legs if leg.holding.bar and leg.holding.bar.volume]
        share = min((self.volume_cap * leg.holding.bar.volume / abs(leg.wanted) for leg in busy), default=ONE)
        for trade in trades:
            holding = trade.holding
            if barred := self._barred(trade):
                trade.limit(ZERO, barred)
                continue
            price = self._price(holding, trade.wanted)
            self._apply_market_rules(trade, equity)
            self._apply_means(trade, price, share if holding.request else ONE, cash, equity, gross)
            self._apply_lots(trade, price)
            if trade.quantity:
                cash += self._proceeds(trade.quantity, price) - self._tax(holding, -trade.quantity)
                gross += (abs(holding.quantity + trade.quantity) - abs(holding.quantity)) * holding.bar.open

    def _barred(self, trade):
        if self._is_delisted(trade.holding):
            return "delisted"
        if not trade.holding.tradable:
            return "suspension"
        if self.market == "cn" and self._is_locked(trade.holding, trade.wanted > 0):
            return "price limit"
        return None

    def _apply_market_rules(self, trade, equity):
        holding = trade.holding
        if trade.wanted < 0 and self.market != "us":
            trade.limit(holding.quantity, "no shorting")
        if trade.wanted < 0 and self.market == "cn":
            trade.limit(holding.quantity - holding.opened_today, "T+1")
        if self.market != "us":
            return
        falls = holding.reference and holding.bar.open <= holding.reference * Decimal("0.9")
        if trade.wanted < 0 and (falls or holding.fell_today or holding.fell_yesterday):
            trade.limit(trade.closing, "short restriction")
        frequent = len(self.day_trades) == 3 and weekday_number(self.day) - self.day_trades[0] < 5
        if frequent and equity < 25_000 and self.day < date(2026, 6, 4):
            trade.limit(trade.closing, "day trading")

    def _apply_means(self, trade, price, share, cash, equity, gross):
        holding, bar, closing = trade.holding, trade.holding.bar, trade.closing

        def cap(multiple, used, reason):
            if multiple:
                room = multiple * equity - (used - closing * bar.open)
                trade.limit(closing + max(room, ZERO) / price, reason)

        cap(self.risk.get("position_cap"), abs(holding.quantity) * bar.open, "position cap")
        cap(self.risk.get("gross_exposure"), gross, "gross exposure")
        if share < 1:
            trade.limit(share * abs(trade.wanted), "volume")
        elif bar.volume is not None:
            trade.limit(self.volume_cap * bar.volume, "volume")
        if self.market == "us":
            cap(2, gross, "margin")
        if trade.wanted > 0 and (self.market != "us" or self.unlevered):
            whole = round_down(trade.quantity, holding.step)
            size = min(whole, round_down(max(cash + self.unit, ZERO) / price, holding.step))
            while size and cash + self._proceeds(size, price) < 0:
                size -= holding.step
            if size < whole:
                trade.limit(max(size, closing), "cash")

    def _apply_lots(self, trade, price):
        whole = self._in_lots(trade.holding, trade.quantity)
        if whole != trade.quantity:
            trade.quantity, trade.reason = whole, trade.reason or "lot size"
        if 0 < abs(whole) * price < trade.holding.min_notional:
            trade.quantity = ZERO
            if trade.reason in (None, "lot size"):
                trade.reason = "min notional"

    def _tie(self, legs, refused):
        failed = [leg for leg in legs if not leg.quantity or leg.reason not in (None, "lot size", "volume")]
        if failed or refused:
            ends = refused or any(leg.is_last for leg in failed)
            for leg in legs:
                leg.reason = leg.reason if leg in failed else "other leg"
                leg.quantity, leg.ends = ZERO, ends

    def _execute(self, trade):
        holding, quantity = trade.holding, trade.quantity
        why = {"reason": trade.reason, "cause": holding.forced}
        if quantity:
            price = self._price(holding, quantity)
            fee, cash = self._fee(quantity, price), self._proceeds(quantity, price)
            self._book("trade", holding, quantity=quantity, price=price, fee=fee, cash=cash, **why)
            if trade.closing:
                self._close(holding, abs(quantity))
            if self.market == "crypto" and self.costs and quantity > 0:
                quantity = tidy(quantity * (1 - TAKER))
            holding.opened_today += self._move(holding, quantity, price)
        elif trade.reason != holding.refused:
            self._book("trade", holding, **why)
        holding.refused = None if quantity else trade.reason
        if trade.is_last:
            holding.request = holding.forced = holding.refused = None

    def _close(self, holding, size):
        self._tax_sale(holding, size)
        self._post_borrow(holding)
        if self.market == "us" and holding.opened_today:
            self.day_trades.append(weekday_number(self.day))
            holding.opened_today = ZERO

    def _price_limits(self, holding):
        """The band by the board's rules, or None on a side that has no limit."""
        bar = holding.bar
        usual, special, free_sessions = self._board_rules(holding)
        if not holding.reference or 0 < holding.sessions_listed <= free_sessions:
            return None, None
        reference = self._money(holding.reference)

        def band(down, up):
            return self._money(reference * (1 - Decimal(down))), self._money(reference * (1 + Decimal(up)))

        if holding.sessions_listed == 1:
            return band("0.36", "0.44") if self.day.year >= 2014 else (None, None)
        if bar.is_st or (bar.is_st is None and bar.high == bar.low and bar.open in band(special, special)):
            return band(special, special)
        return band(usual, usual)

    def _board_rules(self, holding):
        """The limit, the ST limit, and for how many sessions a new listing has none."""
        listed = holding.listing.listed or date.min
        if holding.board == "beijing":
            return "0.3", "0.3", 1
        if holding.board == "star":
            return "0.2", "0.2", 5
        if holding.board == "chinext":
            limits = ("0.2", "0.2") if self.day >= CHINEXT_REFORM else ("0.1", "0.05")
            return *limits, 5 if listed >= CHINEXT_REFORM else 0
        return "0.1", "0.1" if self.day >= date(2026, 7, 6) else "0.05", 5 if listed >= MAIN_REFORM else 0

    def _is_locked(self, holding, buying):
        bar, (down, up) = holding.bar, self._price_limits(holding)
        down, up = bar.limit_down or down, bar.limit_up or up
        if (up and bar.high > up) or (down and bar.low < down):
            return False
        return bar.open == (up if buying else down)

    def _price(self, holding, quantity):
        return holding.bar.open * (1 + self.slip if quantity > 0 else 1 - self.slip)

    def _fee(self, quantity, price):
        value = abs(quantity) * price
        if not self.costs or not quantity:
            return ZERO
        if self.market == "crypto":
            return self._money(value * TAKER)
        if self.market == "cn":
            stamp = rate_on(self.day, STAMP_BUY if quantity > 0 else STAMP_SELL)
            fees = (
                max(value * COMMISSION, LEAST_COMMISSION),
                value * stamp,
                value * rate_on(self.day, TRANSFER),
            )
            return sum(map(self._money, fees))
        if quantity > 0:
            return ZERO
        sec = value * rate_on(self.day, SEC_A_MILLION) / 1_000_000
        taf = min(-quantity * rate_on(self.day, TAF), rate_on(self.day, TAF_CAP))
        return self._money(sec, ROUND_UP) + self._money(taf, ROUND_UP)

    def _proceeds(self, quantity, price):
        in_kind = self.market == "crypto" and quantity > 0
        return self._money(-quantity * price) - (ZERO if in_kind else self._fee(quantity, price))

    def _tax(self, holding, sold):
        if not self.costs or self.day < date(2015, 9, 8):
            return ZERO
        tax = ZERO
        for lot in holding.lots:
            part = max(min(sold, lot.quantity), ZERO)
            if self.day <= months_later(lot.bought, 1):
                tax += part * lot.dividends * Decimal("0.2")
            elif self.day <= months_later(lot.bought, 12):
                tax += part * lot.dividends * Decimal("0.1")
            sold -= part
        return self._money(tax)

    def _tax_sale(self, holding, sold):
        if tax := self._tax(holding, sold):
            self._book("dividend tax", holding, cash=-tax)
        for lot in holding.lots:
            part = min(sold, lot.quantity)
            lot.quantity, sold = lot.quantity - part, sold - part
        holding.lots = [lot for lot in holding.lots if tidy(lot.quantity)]

    def _mark(self):
        for holding in self.holdings.values():
            if bar := holding.bar:
                holding.mark = bar.close
                sound = bar.low <= bar.open <= bar.high
                if sound and holding.reference and bar.low <= holding.reference * Decimal("0.9"):
                    holding.fell_today = True
        self.equity = self._money(self._worth(lambda holding: holding.mark))
        self.peak = max(self.peak, self.equity)

    def _maintenance(self, holding):
        if holding.quantity >= 0:
            return holding.value / 4
        if holding.mark >= 5:
            return -holding.quantity * max(holding.mark * Decimal("0.3"), 5)
        return -holding.quantity * max(holding.mark, Decimal("2.5"))

    def _check_risk(self):
        held = [holding for holding in self.holdings.values() if holding.quantity]
        halt, stop, take = map(self.risk.get, ("drawdown_halt", "stop_loss", "take_profit"))
        if halt and not self.halted and self.peak > 0 and self.equity <= self.peak * (1 - halt):
            self.halted = "drawdown halt"
            self._book("halt", None)
        margin_call = self.market == "us" and self.equity < sum(map(self._maintenance, held))
        for holding in held:
            if holding.forced:
                continue
            gain = (holding.mark / holding.cost - 1) * holding.quantity.compare(ZERO) if holding.cost > 0 else 0
            if stop and gain <= -stop:
                self._force(holding, "stop loss")
            elif take and gain >= take:
                self._force(holding, "take profit")
            elif self.halted or margin_call:
                self._force(holding, self.halted or "margin call")

    def _force(self, holding, reason):
        size = abs(self._in_lots(holding, -holding.quantity))
        if size and size * holding.mark >= holding.min_notional:
            holding.forced, holding.refused = reason, None
