"""One account in plain `Decimal` arithmetic, by docs/markets.md. It imports nothing from paperdesk.

oracle = Oracle("us", ["A", "B"], cash=10_000)
oracle.step(date(2024, 3, 4), {"A": Bar(10, 11, 9, 10.5, volume=5_000)})
oracle.place({"A": 100})
"""

from collections import Counter, deque
from dataclasses import dataclass, field
from datetime import date
from decimal import ROUND_UP, Decimal
from typing import NamedTuple

from .oracle_boards import board_of, lock, lot_of
from .oracle_costs import MAX_SLIPPAGE, Costs
from .oracle_decimals import ONE, ZERO, exact, tidy, to_step, to_unit

# The idle days after which a write-down begins, and after which it reaches zero.
WRITE_DOWN_DAYS = {"cn": (180, 365), "us": (30, 180), "crypto": (30, 180)}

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


class Estimates(NamedTuple):
    """The oracle takes these as given for each bar, by docs/costs.md."""

    half_spread: float = 0
    volatility: float = 0
    daily_value: float | None = None
    stale: bool = False
    stale_open: bool = False
    one_price: bool = False
    wild_open: int = 0
    open_set_aside: bool = False
    is_daily: bool = True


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
    tick: float | None = None
    taker_fee: float | None = None
    borrow_fee: float | None = None
    half_spread_bps: float | None = None
    delisting_return: float | None = None
    rules: str | None = None


class Entry(NamedTuple):
    event: str
    symbol: str | None
    quantity: Decimal = ZERO
    price: Decimal = ZERO
    fee: Decimal = ZERO
    cash: Decimal = ZERO
    reason: str | None = None
    cause: str | None = None
    spread: Decimal = ZERO
    impact: Decimal = ZERO
    order: int = 0


@dataclass
class Lot:
    bought: date
    quantity: Decimal
    dividends: Decimal = ZERO  # a share


@dataclass
class Holding:
    symbol: str
    listing: Listing
    board: str | None
    least: Decimal
    step: Decimal
    min_notional: Decimal
    quantity: Decimal = ZERO
    cost: Decimal = ZERO  # a share, less its dividends
    opened_today: Decimal = ZERO
    traded_today: list = field(default_factory=lambda: [ZERO, ZERO])  # the values sold and bought
    borrow: Decimal = ZERO
    receivable: Decimal = ZERO
    pay_date: date = date.min
    lots: list = field(default_factory=list)
    request: str | None = None
    amount: Decimal = ZERO
    refused: str | None = None
    forced: str | None = None
    bar: Bar | None = None
    estimates: Estimates = field(default_factory=Estimates)
    mark: Decimal | None = None
    close: Decimal | None = None  # the one before this bar, divided by its split
    last_traded: date | None = None
    write_down: Decimal = ZERO  # a share of the price, at the last close
    written_off: Decimal = ZERO
    reference: Decimal | None = None
    sessions_listed: int = 0  # stays 0 for a listing that is older than the data
    fell_today: bool = False
    fell_yesterday: bool = False

    @property
    def value(self):
        if not self.quantity:
            return ZERO
        return self.quantity * self.mark * (1 - self.write_down if self.quantity > 0 else 1)

    @property
    def has_open(self):
        bar = self.bar
        return bar is not None and bar.low <= bar.open <= bar.high and not self.estimates.open_set_aside

    @property
    def has_trade(self):
        return self.bar is not None and self.bar.volume != 0 and not self.estimates.stale

    @property
    def is_to_be_closed(self):
        """Tell whether the broker is closing the position, or a request waits to sell or cover it."""
        against = self.amount * self.quantity < 0 or (self.request != "order" and not self.amount)
        return bool(self.forced or (self.request and against))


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

    @property
    def buys_a_weight(self):
        return self.holding.request == "weight" and self.wanted > 0 and not self.closing

    @property
    def is_weight_cut_for_cash(self):
        return self.holding.request == "weight" and self.reason == "cash" and self.quantity != 0

    def limit(self, most, reason):
        if abs(self.quantity) > tidy(most):
            self.quantity, self.reason = max(tidy(most), ZERO).copy_sign(self.wanted), reason

    @property
    def closing(self):
        """Return how much of it would only reduce the position."""
        held = self.holding.quantity
        return abs(held) if held * self.wanted < 0 else ZERO


def weekday_number(day):
    weeks, weekday = divmod(day.toordinal() - 1, 7)
    return weeks * 5 + min(weekday, 5)


class Oracle:
    """The keywords are the account's keys. `met` counts the rules that acted but that the journal does not name."""

    def __init__(self, market, symbols, cash, listings=None, volume_cap=0.25, risk=None, **costs):
        self.market, self.costs = market, Costs(market, **costs)
        self.volume_cap = exact(volume_cap)
        self.risk = {name: exact(limit) for name, limit in (risk or {}).items()}
        self.holdings = {name: self._holding(name, (listings or {}).get(name, Listing())) for name in symbols}
        self.cash = self.equity = self.peak = exact(cash)
        self.interest = self.slippage = ZERO
        self.day = self.halted = None
        self.together = self.unlevered = False
        self.day_trades = deque(maxlen=3)
        self.journal, self.met = [], Counter()

    def _holding(self, symbol, listing):
        board, least, step, min_notional = None, ONE, ONE, 0
        if self.market == "cn":
            board = listing.rules or board_of(symbol)
            least, step = lot_of(board)
        if self.market == "crypto":
            least = step = exact(listing.step or 0.00001)
            min_notional = 5 if listing.min_notional is None else listing.min_notional
        return Holding(symbol, listing, board, least, step, exact(min_notional))

    @property
    def borrow(self):
        return sum(holding.borrow for holding in self.holdings.values())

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

    def step(self, day, bars, actions=None, estimates=None):
        """Go through one bar. A symbol that is not in `bars` is suspended."""
        new_day = day != self.day
        if new_day:
            self._start_day(day)
        for symbol, holding in self.holdings.items():
            holding.close = holding.mark
            holding.estimates = estimates[symbol] if estimates else Estimates()
            self._collect_dividend(holding)
            if actions and symbol in actions:
                self._apply_action(holding, actions[symbol])
            self._take_bar(holding, bars.get(symbol), new_day)
            if holding.written_off and (holding.has_trade or self._is_delisted(holding)):
                self._write_back(holding)
        for holding in self.holdings.values():
            if holding.quantity and self._is_delisted(holding):
                self._delist(holding)
            if holding.quantity and holding.is_to_be_closed and self._write_down(holding) == 1:
                self._write_off(holding)
        self._fill()
        self._mark()
        self._check_risk()

    def _money(self, amount):
        return to_unit(amount, self.costs.unit)

    def _book(self, event, holding, **details):
        entry = Entry(event, holding.symbol if holding else None, **details)
        self.cash += entry.cash
        self.journal.append(entry)

    def _note(self, rule, acted=True):
        if acted:
            self.met[rule] += 1

    def _start_day(self, day):
        if self.day:
            self._accrue(day)
        for holding in self.holdings.values():
            holding.opened_today, holding.traded_today = ZERO, [ZERO, ZERO]
            holding.fell_yesterday, holding.fell_today = holding.fell_today, False
            if day == holding.listing.listed or holding.sessions_listed:
                holding.sessions_listed += 1
        self.day = day

    def _accrue(self, day):
        days = (day - self.day).days
        shorts = [holding for holding in self.holdings.values() if holding.quantity < 0]
        for holding in shorts:
            holding.borrow += -holding.value * self.costs.borrow_rate(holding) * days / 360
            self._note("symbol's borrow fee", holding.borrow and holding.listing.borrow_fee)
        if (loan := -sum(holding.value for holding in shorts) - self.cash) > 0:
            self.interest += loan * self.costs.interest_rate(day) * days / 360
        if (day.year, day.month) != (self.day.year, self.day.month):
            for holding in self.holdings.values():
                self._post_borrow(holding)
            if interest := self._money(self.interest):
                self._book("interest", None, cash=-interest)
            self.interest = ZERO

    def _post_borrow(self, holding):
        if fee := self._money(holding.borrow):
            self._book("borrow fee", holding, cash=-fee)
        holding.borrow = ZERO

    def _apply_action(self, holding, action):
        dividend, split = exact(action.dividend), exact(action.split)
        if holding.mark:
            holding.mark, holding.close = (holding.mark - dividend) / split, holding.close / split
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
        return tidy(quantity) if self.market == "crypto" else to_step(quantity, ONE)

    def _split(self, holding, ratio):
        if holding.request in ("order", "position"):
            holding.amount = self._whole(holding.amount * ratio) or holding.amount * ratio
        holding.written_off = self._whole(holding.written_off * ratio)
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
        listing, heir = holding.listing, self.holdings.get(holding.listing.merged_into)
        has_heir = heir and not self._is_delisted(heir)
        if has_heir and not heir.mark:
            self._note("change of ticker" if heir.bar else "wait for a new ticker")
            if heir.bar:
                ratio = exact(listing.merge_ratio or 1)
                self._merge(holding, heir, ratio, holding.mark / ratio)
        elif has_heir and listing.merge_ratio:
            self._note("merger for shares")
            self._merge(holding, heir, exact(listing.merge_ratio), heir.mark)
        elif has_heir and abs(heir.mark / holding.mark - 1) < Decimal("0.01"):
            self._merge(holding, heir, ONE, heir.mark)
        elif listing.delisting_return is not None:
            self._note("delisting return")
            self._pay_out("delisting", holding, holding.mark * (1 + exact(listing.delisting_return)))
        elif listing.merged_into or holding.quantity < 0:
            self._note("merger for cash" if listing.merged_into else "delisted short")
            self._pay_out("delisting", holding, holding.mark)
        else:
            loss = max(holding.write_down, self.costs.haircut)
            self._note("delisting haircut" if loss == self.costs.haircut else "delisting after a write-down", loss)
            self._pay_out("delisting", holding, holding.mark * (1 - loss))

    def _merge(self, holding, heir, ratio, price):
        quantity = self._end_position(holding)
        shares = self._whole(quantity * ratio)
        cash = self._money((tidy(quantity * ratio) - shares) * price)
        self._book("merger", holding, quantity=-quantity, price=holding.mark, cash=cash)
        self._book("merger", heir, quantity=shares, price=price)
        if not heir.quantity:
            heir.last_traded, heir.write_down = self.day, ZERO
        heir.close = heir.close if heir.mark else price
        self._move(heir, shares, holding.cost / ratio)

    def _write_off(self, holding):
        self._note("long written off" if holding.quantity > 0 else "short written off")
        holding.written_off += max(holding.quantity, ZERO)
        self._pay_out("write off", holding, ZERO if holding.quantity > 0 else holding.mark)

    def _write_back(self, holding):
        shares, holding.written_off = holding.written_off, ZERO
        self._book("write back", holding, quantity=shares)
        self._move(holding, shares, holding.mark)
        holding.write_down, holding.forced, holding.refused = ONE, "written off", None

    def _pay_out(self, event, holding, price):
        quantity = self._end_position(holding)
        self._book(event, holding, quantity=-quantity, price=price, cash=self._money(quantity * price))

    def _end_position(self, holding):
        """Post what is due on the whole position, and return its quantity."""
        quantity, holding.quantity = holding.quantity, ZERO
        self._tax_sale(holding, quantity)
        self._post_borrow(holding)
        return quantity

    def _write_down(self, holding):
        """Return the share of its value that a long position has lost by this bar's close."""
        if holding.has_trade or not holding.last_traded:
            return ZERO
        first, last = WRITE_DOWN_DAYS[self.market]
        idle = (self.day - holding.last_traded).days
        return min(max(Decimal(idle - first) / (last - first), ZERO), ONE)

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
        trades, refused = [], False
        for holding in self.holdings.values():
            wanted = self._wanted(holding) if holding.request else ZERO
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
        if not trades:
            return
        trades.sort(key=lambda trade: not trade.closing)
        legs = [trade for trade in trades if self.together and trade.holding.request]
        self._plan(trades, legs)
        self._tie(legs, refused)
        self._end_weights(trades)
        for trade in trades:
            self._execute(trade)

    def _wanted(self, holding):
        held = holding.quantity
        if holding.request == "order":
            return tidy(holding.amount)
        if holding.request == "position":
            return tidy(holding.amount - held)
        if not holding.close:
            return holding.amount.compare(ZERO) if holding.amount else -held
        target = holding.amount * max(self.equity, ZERO) / holding.close
        if (purchase := target - max(held, ZERO)) > 0:
            slippage = sum(self.costs.slippage(holding, purchase, holding.close))
            target += purchase / ((1 + slippage) * (1 + self.costs.purchase_rate(holding, self.day))) - purchase
        trade = self._in_lots(holding, target - held)
        return trade if trade or held else tidy(target)

    def _in_lots(self, holding, quantity):
        held, size = holding.quantity, tidy(abs(quantity))
        choices = [to_step(size, holding.step) if size >= holding.least else ZERO]
        if held * quantity < 0 and size >= abs(held):
            choices.append(abs(held))
        if self.market == "cn" and quantity < 0:
            odd = held if held < holding.least else held % holding.step
            if 0 < odd <= size:
                choices.append(odd + to_step(size - odd, holding.step))
        return max(choices).copy_sign(quantity)

    def _plan(self, trades, legs):
        """Cut each trade to what is allowed once those before it are made."""
        cash, cash_share = self.cash, None
        gross = sum(self._exposure(holding, holding.quantity) for holding in self.holdings.values())
        busy = [leg for leg in legs if leg.holding.bar and leg.holding.bar.volume]
        share = min((self.volume_cap * leg.holding.bar.volume / abs(leg.wanted) for leg in busy), default=ONE)
        for trade in trades:
            holding = trade.holding
            if cash_share is None and not trade.closing:
                cash_share = self._cash_share(trades, cash)
            if barred := self._barred(trade):
                trade.limit(ZERO, barred)
                continue
            self._apply_market_rules(trade)
            self._apply_limits(trade, share if holding.request else ONE, gross)
            if trade.wanted > 0 and self._never_borrows:
                self._apply_cash(trade, cash, cash_share)
            self._apply_lots(trade)
            if trade.quantity:
                cash += self._proceeds(holding, trade.quantity)
                cash -= self.costs.dividend_tax(holding, self.day, -trade.quantity)
                closed = min(abs(trade.quantity), trade.closing)
                gross += (abs(trade.quantity) - closed) * (holding.close or holding.bar.open)
                gross -= self._exposure(holding, closed.copy_sign(holding.quantity))

    @property
    def _never_borrows(self):
        return self.market != "us" or self.unlevered

    def _exposure(self, holding, quantity):
        """Return what a position of this quantity counts for under the limits and margin."""
        if not quantity:
            return ZERO
        price = holding.close or holding.bar.open
        return abs(quantity) * price * (1 - holding.write_down if quantity > 0 else 1)

    def _cash_share(self, trades, cash):
        """Return the share of the weights' purchases that the cash covers."""
        cost = ZERO
        for trade in trades:
            if trade.buys_a_weight and not self._barred(trade):
                volume = trade.holding.bar.volume
                size = trade.wanted if volume is None else min(trade.wanted, self.volume_cap * volume)
                cost -= self._proceeds(trade.holding, size)
        return max(cash, ZERO) / cost if cost else ONE

    def _barred(self, trade):
        holding = trade.holding
        if self._is_delisted(holding):
            return "delisted"
        wild = holding.estimates.wild_open
        if wild and (not holding.has_open or (wild < 0) == (trade.wanted > 0)):
            return "misprint"
        cannot_be_sized = holding.request == "weight" and holding.amount and not holding.close
        if not holding.has_open or holding.bar.volume == 0 or cannot_be_sized:
            return "suspension"
        if holding.estimates.stale or holding.estimates.stale_open:
            return "stale price"
        if self.market == "cn" and (rule := lock(holding, self.day, trade.wanted > 0)):
            self.met.update([rule, f"price limit on {holding.board}"])
            return "price limit"
        return None

    def _apply_market_rules(self, trade):
        holding = trade.holding
        if trade.wanted < 0 and self.market != "us":
            trade.limit(holding.quantity, "no shorting")
        if trade.wanted < 0 and holding.board == "t0-fund":
            self._note("fund sold on the day", -trade.quantity > holding.quantity - holding.opened_today >= 0)
        elif trade.wanted < 0 and self.market == "cn":
            trade.limit(holding.quantity - holding.opened_today, "T+1")
        if self.market != "us":
            return
        falls = holding.reference and holding.bar.open <= holding.reference * Decimal("0.9")
        if trade.wanted < 0 and (falls or holding.fell_today or holding.fell_yesterday):
            trade.limit(trade.closing, "short restriction")
        frequent = len(self.day_trades) == 3 and weekday_number(self.day) - self.day_trades[0] < 5
        if frequent and self.equity < 25_000 and self.day < date(2026, 6, 4):
            trade.limit(trade.closing, "day trading")

    def _apply_limits(self, trade, share, gross):
        holding, bar, closing = trade.holding, trade.holding.bar, trade.closing
        own = self._exposure(holding, holding.quantity)

        def cap(multiple, used, price, reason):
            if multiple:
                room = multiple * self.equity - (used - own if closing else used)
                trade.limit(closing + max(room, ZERO) / price, reason)

        if position_cap := self.risk.get("position_cap"):
            price = holding.close or bar.open
            room = position_cap * self.equity - (abs(holding.quantity) - closing) * price
            trade.limit(closing + max(room, ZERO) / price, "position cap")
        cap(self.risk.get("gross_exposure"), gross, holding.close or bar.open, "gross exposure")
        if share < 1:
            trade.limit(share * abs(trade.wanted), "volume")
        elif bar.volume is not None:
            trade.limit(self.volume_cap * bar.volume, "volume")
        if self.market == "us":
            cap(2, gross, self._price(holding, trade.wanted), "margin")

    def _apply_cash(self, trade, cash, share):
        holding, step = trade.holding, trade.holding.step
        if trade.buys_a_weight and share < 1:
            trade.limit(max(to_step(share * trade.wanted, step, ROUND_UP), holding.least), "cash")
        whole = to_step(trade.quantity, step)
        if not whole or cash + self._proceeds(holding, whole) >= 0:
            return
        covered, too_many = 0, int(whole / step)
        while too_many - covered > 1:
            steps = (covered + too_many) // 2
            if cash + self._proceeds(holding, steps * step) >= 0:
                covered = steps
            else:
                too_many = steps
        trade.limit(max(covered * step, trade.closing), "cash")

    def _apply_lots(self, trade):
        holding = trade.holding
        if trade.quantity == -holding.quantity:
            return
        whole = self._in_lots(holding, trade.quantity)
        if whole != trade.quantity:
            trade.quantity, trade.reason = whole, trade.reason or "lot size"
        if 0 < abs(whole) * holding.bar.open < holding.min_notional:
            trade.quantity = ZERO
            if trade.reason in (None, "lot size"):
                trade.reason = "min notional"

    def _tie(self, legs, refused):
        def has_failed(leg):
            return not leg.quantity or not (leg.reason in (None, "lot size", "volume") or leg.is_weight_cut_for_cash)

        failed = list(filter(has_failed, legs))
        if failed or refused:
            ends = refused or any(leg.is_last for leg in failed)
            for leg in legs:
                leg.reason = leg.reason if leg in failed else "other leg"
                leg.quantity, leg.ends = ZERO, ends

    def _end_weights(self, trades):
        """End the weights that were partly filled for cash, unless a waiting sale may yet pay for the rest."""
        cut = [trade for trade in trades if trade.buys_a_weight and trade.is_weight_cut_for_cash]
        sale_waits = any(trade.closing and not trade.is_last for trade in trades)
        self._note("weights share the cash", len(cut) > 1)
        for trade in cut:
            self._note("weight waits for cash" if sale_waits else "weight ends for cash")
            trade.ends = not sale_waits

    def _execute(self, trade):
        holding = trade.holding
        why = {"reason": trade.reason, "cause": holding.forced}
        if trade.quantity:
            self._trade(holding, trade.quantity, why)
        elif trade.reason != holding.refused:
            self._book("trade", holding, **why)
        holding.refused = None if trade.quantity else trade.reason
        if trade.is_last:
            holding.request = holding.forced = holding.refused = None

    def _trade(self, holding, quantity, why):
        buying, value = quantity > 0, abs(quantity) * holding.bar.open
        slippage, price = self._slippage(holding, quantity), self._price(holding, quantity)
        fee, cash = self.costs.fee(holding, self.day, quantity, price), self._proceeds(holding, quantity)
        parts = {"spread": value * slippage.spread, "impact": value * slippage.impact}
        self._book("trade", holding, quantity=quantity, price=price, fee=fee, cash=cash, **parts, **why)
        self._note_fill(holding, quantity, slippage)
        self.slippage += value * sum(slippage)
        holding.traded_today[buying] += value
        holding.traded_today[not buying] = max(holding.traded_today[not buying] - value, ZERO)
        if holding.quantity * quantity < 0:
            self._close(holding, abs(quantity))
        if self.market == "crypto" and buying:
            quantity = tidy(quantity * (1 - self.costs.taker(holding)))
        holding.opened_today += self._move(holding, quantity, price)

    def _note_fill(self, holding, quantity, slippage):
        self._note(f"fill on {holding.board}", holding.board)
        self._note("fixed slippage", slippage.fixed)
        self._note("half a tick", slippage.spread > exact(holding.estimates.half_spread) * self.costs.multiplier)
        self._note("most slippage", sum(slippage) == MAX_SLIPPAGE)
        self._note("impact continued", slippage.impact and holding.traded_today[quantity > 0])
        self._note("impact reversed", slippage.impact and holding.traded_today[quantity < 0])
        if self.market == "crypto":
            has_own_taker = self.costs.own_taker is not None
            self._note("account's taker fee" if has_own_taker else "symbol's taker fee", holding.listing.taker_fee)
            if quantity == -holding.quantity:
                self._note("odd holding closed", quantity % holding.step)
                self._note("small holding closed", -quantity * holding.bar.open < holding.min_notional)

    def _close(self, holding, size):
        self._tax_sale(holding, size)
        self._post_borrow(holding)
        if self.market == "us" and holding.opened_today:
            self.day_trades.append(weekday_number(self.day))
            holding.opened_today = ZERO

    def _slippage(self, holding, quantity):
        return self.costs.slippage(holding, quantity, holding.bar.open)

    def _price(self, holding, quantity):
        slippage = sum(self._slippage(holding, quantity))
        return holding.bar.open * (1 + slippage if quantity > 0 else 1 - slippage)

    def _proceeds(self, holding, quantity):
        price, in_kind = self._price(holding, quantity), self.market == "crypto" and quantity > 0
        return self._money(-quantity * price) - (
            ZERO if in_kind else self.costs.fee(holding, self.day, quantity, price)
        )

    def _tax_sale(self, holding, sold):
        if tax := self.costs.dividend_tax(holding, self.day, sold):
            self._book("dividend tax", holding, cash=-tax)
        for lot in holding.lots:
            part = min(sold, lot.quantity)
            lot.quantity, sold = lot.quantity - part, sold - part
        holding.lots = [lot for lot in holding.lots if tidy(lot.quantity)]

    def _mark(self):
        worth = self.cash - self.interest - self.borrow
        for holding in self.holdings.values():
            if bar := holding.bar:
                holding.mark = bar.close
                if holding.has_open and holding.reference and bar.low <= holding.reference * Decimal("0.9"):
                    holding.fell_today = True
            if holding.has_trade:
                holding.last_traded = self.day
            if holding.quantity > 0 and holding.write_down:
                self._note("value regained" if holding.has_trade else "write-down")
            holding.write_down = self._write_down(holding)
            worth += holding.value + holding.receivable
        self.equity = self._money(worth)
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
        holding.forced, holding.refused = reason, None
