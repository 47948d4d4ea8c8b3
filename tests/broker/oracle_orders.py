"""The oracle with waiting orders, by docs/orders.md. It imports nothing from paperdesk."""

from dataclasses import dataclass
from datetime import date
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from typing import NamedTuple

from .oracle import Holding, Oracle, Trade
from .oracle_boards import bands, lock, tick_of
from .oracle_costs import Slippage
from .oracle_decimals import ONE, ZERO, exact, tidy, to_unit

# An order goes on waiting after these, and ends after any other cut.
PASSING = {None, "volume", "T+1", "price limit", "short restriction"}


@dataclass(eq=False)
class Waiting:
    id: int
    holding: Holding
    side: int
    size: Decimal  # still to fill
    limit: Decimal | None = None
    stop: Decimal | None = None
    trail: Decimal = ZERO
    trail_amount: Decimal = ZERO
    valid: str = "gtc"
    reduce_only: bool = False
    is_exit: bool = False
    entry: "Waiting | None" = None
    group: int = 0
    placed: date | None = None
    began: date | None = None
    triggered: bool = False
    held_up: str | None = None
    ended: str | None = None
    entered_at: Decimal | None = None  # where its entry filled after this bar's open
    late: Decimal = ZERO

    @property
    def is_whole(self):
        return self.is_exit and not self.entry

    @property
    def trails(self):
        return bool(self.trail or self.trail_amount)

    @property
    def tradable(self):
        reducible = max(-self.side * self.holding.quantity, ZERO)
        return reducible if self.is_whole else min(self.size, reducible) if self.reduce_only else self.size


class Reach(NamedTuple):
    """How a bar reaches an order. Without a price, it only triggers the stop."""

    price: Decimal | None
    moment: str  # "open", "stop" or "limit"
    best: Decimal


class OrderOracle(Oracle):
    def __init__(self, *arguments, **keywords):
        super().__init__(*arguments, **keywords)
        self.orders, self.last_id, self.flattened, self.limit = [], 0, None, None

    # What an agent or the user does

    def place_order(self, symbol, quantity=None, valid=None, reduce_only=False, **prices):
        holding, prices = self.holdings[symbol], {name: exact(price) for name, price in prices.items()}
        fractions = [prices[name] for name in ("trail", "trailing_stop") if name in prices]
        is_bad = any(price <= 0 for price in prices.values()) or any(share >= 1 for share in fractions)
        first, entry, group = self.last_id + 1, None, []
        if quantity is None:
            coming = holding.amount + holding.quantity * (holding.request == "order") if holding.request else ZERO
            side = -1 if (coming or holding.quantity) < 0 else 1
        else:
            own = {name: prices[name] for name in ("limit", "stop", "trail", "trail_amount") if name in prices}
            side, default = -1 if quantity < 0 else 1, "gtc" if {"trail", "trail_amount"} & set(own) else "day"
            entry = Waiting(first, holding, side, abs(tidy(exact(quantity))), valid=valid or default, **own)
            entry.reduce_only = reduce_only
            group.append(entry)
        exits = [{"stop": prices.get("stop_loss"), "trail": prices.get("trailing_stop", ZERO)}]
        exits += [{"limit": prices.get("take_profit")}]
        for own in exits:
            if any(name in prices for name in (("take_profit",) if "limit" in own else ("stop_loss", "trailing_stop"))):
                terms = {"valid": "gtc" if entry else valid or "gtc", "reduce_only": True, "is_exit": True}
                group.append(Waiting(first + len(group), holding, -side, ZERO, entry=entry, **terms, **own))
        self.last_id += len(group)
        refusal = "bad price" if is_bad else self.halted or holding.forced or self._accept(group)
        for order in group:
            order.group, order.placed, order.ended = first, self.day, refusal
        if not (refusal or entry):
            for order in self.orders:
                if order.is_whole and order.holding is holding:
                    order.ended = order.ended or "replaced"
        self.orders += group

    def _accept(self, group):
        """Round a new group's prices, and return why it is refused, or None."""
        holding, rounded, wrong = group[0].holding, [], False
        for order in group:
            given = order.limit, order.stop
            if not self._put_on_ticks(order):
                return "bad price"
            moves = [abs(new - old) for new, old in zip((order.limit, order.stop), given, strict=True) if old]
            rounded += [order] * any(move > max(filter(None, given)) / 10**7 for move in moves)
            if order.entry and (level := order.entry.limit or order.entry.stop or holding.mark):
                wrong |= bool(order.stop) and order.side * (order.stop - level) <= 0
                wrong |= bool(order.limit) and order.side * (order.limit - level) >= 0
            elif not order.entry and holding.mark:
                wrong |= bool(order.stop) and order.side * (order.stop - holding.mark) < 0
                wrong |= bool(order.is_exit and order.limit) and order.side * (order.limit - holding.mark) > 0
                self._trail(order, holding.mark)
                if order.trail_amount and not order.stop:
                    return "bad price"
        if not (group[0].is_exit or group[0].size):
            return "lot size"
        if wrong:
            return "wrong side"
        for order in rounded:
            self._tell(order, "rounded to tick")
        return None

    def cancel(self, number):
        order = next((order for order in self.orders if order.id == number), None)
        if order:
            order.ended = order.ended or "cancelled"
        else:
            reason = "already ended" if 0 < number <= self.last_id else "unknown order"
            self.orders.append(Waiting(number, None, 0, ZERO, ended=reason))

    def halt(self, reason):
        super().halt(reason)
        self.flattened = reason

    def settle(self):
        """Size the exits, and record and drop the orders that have ended."""
        for order in self.orders:
            has_entry = order.entry and not order.entry.ended
            if order.reduce_only and not order.ended:
                if order.is_exit and (order.tradable or has_entry or order.is_whole):
                    order.size = order.tradable
                if not (order.tradable or has_entry or (order.holding.request and not order.entry)):
                    order.ended = "no position"
            never_active = order.entry and not order.size and not has_entry
            if order.ended not in (None, "filled") and not never_active:
                self._tell(order, order.ended)
        self.orders = [order for order in self.orders if not order.ended]

    def _tell(self, order, reason):
        self._book("trade", order.holding, reason=reason, order=order.id)

    def _hold_up(self, order, reason):
        if order.held_up != reason:
            self._tell(order, reason)
        order.held_up = reason

    # Prices

    def _on_tick(self, holding, price, direction):
        tick = self.costs._tick(holding, price) or Decimal("1e-8" if price >= 1 else "1e-12")
        ticks = price / tick
        if abs(ticks - round(ticks)) <= min(ticks / 10**7, Decimal("0.01")):
            return round(ticks) * tick
        return max(ticks.to_integral_value(ROUND_CEILING if direction > 0 else ROUND_FLOOR), 0) * tick

    def _put_on_ticks(self, order, change=lambda price: price):
        order.limit = order.limit and self._on_tick(order.holding, change(order.limit), -order.side)
        order.stop = order.stop and self._on_tick(order.holding, change(order.stop), order.side)
        return order.limit != 0 and order.stop != 0

    def _trail(self, order, price):
        level = self._on_tick(
            order.holding, price + order.side * (price * order.trail + order.trail_amount), order.side
        )
        if order.trails and level:
            order.stop = (min if order.side > 0 else max)(level, order.stop or level)

    def _extreme(self, holding, direction, trusted=True):
        bar, volatility = holding.bar, exact(holding.estimates.volatility)
        extreme, body = (bar.high, max(bar.open, bar.close)) if direction > 0 else (bar.low, min(bar.open, bar.close))
        gap = (
            max(8 * volatility, Decimal("0.12")) if holding.estimates.is_daily else max(2 * volatility, Decimal("0.04"))
        )
        return body if trusted and abs(extreme - body) > min(gap, Decimal("0.2")) * body else extreme

    def _is_through(self, order, price):
        size = min(order.tradable, self._volume_left(order.holding)) or order.tradable
        spread, impact, _ = self.costs.slippage(order.holding, order.side * size, price)
        return order.side * (order.limit - price * (1 + order.side * (spread + impact))) > Decimal("1e-15")

    def _reach(self, order):
        holding, side = order.holding, order.side
        price, moment = order.entered_at or holding.bar.open, "stop" if order.entered_at else "open"
        best, triggers = self._extreme(holding, -side), (order.stop or order.trails) and not order.triggered
        if triggers:
            if not order.stop or side * (self._extreme(holding, side, trusted=False) - order.stop) < 0:
                return None
            if side * (price - order.stop) < 0:
                price, moment, best = order.stop, "stop", holding.bar.close
        if not order.limit or self._is_through(order, price):
            return Reach(price, moment, best)
        if self._is_through(order, best):
            return Reach(order.limit, "limit", best)
        return Reach(None, "stop", best) if triggers else None

    def _slippage(self, holding, quantity):
        slippage = super()._slippage(holding, quantity)
        price = holding.bar.open * (1 + sum(slippage) * quantity.compare(ZERO))
        if self.limit and quantity * (price - self.limit) > 0:
            return Slippage(fixed=abs(self.limit / holding.bar.open - 1))
        return slippage

    def _price(self, holding, quantity):
        price = super()._price(holding, quantity)
        return self.limit if self.limit and abs(price - self.limit) < Decimal("1e-20") else price

    # One bar

    def step(self, day, bars, actions=None, estimates=None):
        self.actions, self.volume, self.late = actions or {}, dict.fromkeys(self.holdings, ZERO), {}
        super().step(day, bars, actions, estimates)
        for order in self.orders:
            holding = order.holding
            is_over = order.valid == "bar" or (order.valid == "day" and holding.estimates.is_daily)
            order.ended = order.ended or self.halted or holding.forced or ("expired" if is_over else None)
            if order.trails and order.tradable and not (order.ended or order.triggered or self._no_trade(order)):
                self._trail(order, holding.bar.close if order.late else self._extreme(holding, -order.side))
        self.settle()

    def _fill(self):
        for order in self.orders:
            self._begin_bar(order)
        self.flattened = None
        super()._fill()
        live = [order for order in self.orders if not order.ended and self._may_trade(order)]
        unlevered, self.unlevered, self.gross = self.unlevered, False, None
        while reached := [
            (self._turn(order, reach), order.id, order, reach)
            for order in live
            if not order.ended and order.tradable and (reach := self._reach(order))
        ]:
            *_, order, reach = min(reached)
            # An order that the bar had not reached by then is out, unless it is an exit.
            live = [each for each in live if each is not order and (each.is_exit or self._stays(each))]
            self._act_on(order, reach)
        self.unlevered = unlevered

    def _stays(self, order):
        return not order.tradable or self._reach(order)

    def _begin_bar(self, order):
        holding, order.entered_at, order.late = order.holding, None, ZERO
        if action := self.actions.get(holding.symbol):
            is_lowered = order.side < 0 if order.stop else order.side > 0
            dividend, split = exact(action.dividend) * is_lowered, exact(action.split)
            if (action.dividend or split != 1) and not self._put_on_ticks(order, lambda at: (at - dividend) / split):
                order.ended = "bad price"
            if split != 1:
                self._note("order rescaled")
                order.trail_amount, order.size = order.trail_amount / split, self._whole(order.size * split)
                order.ended = order.ended if order.size or order.is_exit else "lot size"
        if self._is_delisted(holding):
            order.ended = "delisted"
        elif self.flattened or holding.forced:
            order.ended = self.flattened or holding.forced
        elif order.valid == "day" and order.began not in (None, self.day):
            order.ended = "expired"
        elif not order.began and (holding.has_open or self.day != order.placed):
            order.began = self.day
            if self.market == "cn" and not (order.is_exit or order.ended):
                self._check_band(order)

    def _check_band(self, order):
        holding, bar = order.holding, order.holding.bar
        if not holding.has_open:
            return
        tick = tick_of(holding.board)
        reference = to_unit(holding.reference or ZERO, tick)
        (down, up), _ = bands(holding, self.day, reference)
        down, up = bar.limit_down or down or -ONE, bar.limit_up or up or Decimal("Infinity")
        slack = tick + (tick + reference * Decimal("0.003") if bar.open % tick or holding.estimates.one_price else ZERO)
        if bar.high > up + slack or bar.low < down - slack:
            return
        if any(price and not down <= price <= up for price in (order.limit, order.stop)):
            overbids = order.limit and not order.stop and (order.limit > up if order.side > 0 else order.limit < down)
            if order.valid == "gtc" and not overbids:
                self._hold_up(order, "outside price limits")
            else:
                order.ended = "outside price limits"

    def _no_trade(self, order):
        holding, wild = order.holding, order.holding.estimates.wild_open
        if wild and (not holding.has_open or wild == -order.side):
            return "misprint"
        if not holding.has_open or holding.bar.volume == 0:
            return "suspension"
        return "stale price" if holding.estimates.stale or holding.estimates.stale_open else None

    def _may_trade(self, order):
        reason = self._no_trade(order)
        if not reason and order.limit and (order.triggered or not order.stop):
            printed, trusted = (self._extreme(order.holding, -order.side, flag) for flag in (False, True))
            if order.side * (order.limit - printed) > 0 >= order.side * (order.limit - trusted):
                self._note("wild high or low")
                reason = "misprint"
        if reason and order.size:
            self._hold_up(order, reason)
        return not reason

    def _can_open(self, order):
        return not order.reduce_only and (order.side > 0 or self.market == "us")

    def _turn(self, order, reach):
        """Return a key that sorts the orders as the bar takes them."""
        bar, reduces = order.holding.bar, order.side * order.holding.quantity < 0
        adds = self._can_open(order) and not reduces
        if reach.moment == "open":
            return 0, not reduces, not adds, 0
        if reach.moment == "limit":
            return 1, not adds, 1, tidy(order.side * (bar.close / reach.price - 1))
        return 1, not adds, 0, tidy(abs((reach.price or order.stop) / bar.open - 1))

    def _volume_left(self, holding):
        if holding.bar.volume is None:
            return Decimal("Infinity")
        return max(self.volume_cap * holding.bar.volume - self.volume[holding.symbol], ZERO)

    def _trade(self, holding, quantity, why):
        self.volume[holding.symbol] += abs(quantity)
        holding.write_down *= bool(holding.quantity)  # a new position has lost nothing
        super()._trade(holding, quantity, why)

    def _end_group(self, order, exits):
        for other in self.orders:
            if other.group == order.group and other is not order and not other.ended and (exits or not other.is_exit):
                other.ended = "other exit" if other.is_exit else "exit reached"

    def _surely_held(self, order, reach):
        """Return how much an order may trade, when a limit order has opened shares at an unknown moment of the bar."""
        holding, late = order.holding, self.late.get(order.holding.symbol)
        if not late or self._can_open(order):
            return order.tradable
        if order.limit:
            came_later = reach.moment == "limit" and self._is_through(order, holding.bar.close)
        else:
            came_later = order.entry or all(order.side * (price - reach.price) <= 0 for price, _ in late)
        self._note("exit in the entry's bar" if came_later else "exit may have come first")
        earlier = min(order.tradable - order.late, abs(holding.quantity) - sum(size for _, size in late))
        return order.tradable if came_later else max(earlier, ZERO)

    def _act_on(self, order, reach):
        holding, bar = order.holding, order.holding.bar
        if self.gross is None:
            self.gross = sum(self._exposure(each, each.quantity) for each in self.holdings.values())
        if order.is_exit:
            order.size = order.tradable
        if order.stop:
            order.triggered = True
            if order.is_exit:
                self._end_group(order, exits=True)
        size = reach.price and self._surely_held(order, reach)
        if not size:
            self._note("stop limit waits", not reach.price)
            return
        # Every rule is applied as if the bar had opened at the order's price, with the volume that is left.
        volume = None if bar.volume is None else self._volume_left(holding) / self.volume_cap
        holding.bar, self.limit, fell = bar._replace(open=reach.price, volume=volume), order.limit, holding.fell_today
        holding.fell_today |= bool(holding.reference) and bar.open <= holding.reference * Decimal("0.9")
        trade = self._allowed(order, reach, size)
        order.size -= abs(trade.quantity)
        if not order.size or trade.reason not in PASSING:
            order.ended = "filled" if trade.quantity else trade.reason
        if trade.quantity:
            self._fill_order(order, reach, trade)
        elif not order.ended:
            self._hold_up(order, trade.reason)
        holding.bar, self.limit, holding.fell_today = bar, None, fell

    def _allowed(self, order, reach, size):
        holding = order.holding
        trade = Trade(holding, order.side * size, order.side * size)
        leaves_lock = order.limit and order.side * (reach.price - reach.best) > 0
        if self.market == "cn" and not leaves_lock and lock(holding, self.day, order.side > 0):
            trade.limit(ZERO, "price limit")
            return trade
        self._apply_market_rules(trade)
        self._apply_limits(trade, ONE, self.gross)
        if order.side > 0 and self._never_borrows:
            self._apply_cash(trade, self.cash, ONE)
        self._apply_lots(trade)
        return trade

    def _fill_order(self, order, reach, trade):
        holding, size = order.holding, abs(trade.quantity)
        closed, before = min(size, trade.closing), max(order.side * holding.quantity, ZERO)
        self.gross += (size - closed) * (holding.close or reach.price)
        self.gross -= self._exposure(holding, closed.copy_sign(holding.quantity))
        self._note(f"order filled at its {reach.moment}")
        self._trade(holding, trade.quantity, {"reason": trade.reason, "order": order.id})
        order.held_up, opened = None, max(order.side * holding.quantity, ZERO) - before
        if opened and reach.moment == "limit":
            self.late.setdefault(holding.symbol, []).append((reach.price, opened))
        for other in self.orders:
            if other.group != order.group or other is order or not other.is_exit:
                continue
            if opened:
                other.size, other.late = other.size + opened, opened * (reach.moment == "limit")
                other.entered_at = None if reach.moment == "open" else reach.price
                self._trail(other, reach.price)
            elif order.is_exit and not order.ended:
                other.size = max(other.size - size, ZERO)
        if order.is_exit:
            self._end_group(order, exits=bool(order.ended))
