"""Seeded random markets, terms and requests that are meant to run into every rule."""

from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Decimal
from random import Random

from paperdesk.broker.codes import Reason, Request
from paperdesk.broker.terms import Terms
from paperdesk.market.calendar import calendar_of

from .oracle import SEC_A_MILLION, TAF, Action, Bar, Listing, Oracle
from .panels import panel_of

EPOCH = date(1970, 1, 1)
SYMBOLS = {
    "cn": ["600000.SH", "000001.SZ", "300001.SZ", "688001.SH", "830001.BJ"],
    "us": ["A", "B", "C", "D", "E"],
    "crypto": ["A/USDT", "B/USDT", "C/USDT", "D/USDT"],
}
RULE_CHANGES = {
    "cn": [
        *(date(2007, 5, 30), date(2008, 4, 24), date(2008, 9, 19), date(2014, 1, 1), date(2015, 9, 8)),
        *(date(2020, 8, 24), date(2022, 4, 29), date(2023, 4, 10), date(2023, 8, 28), date(2026, 7, 6)),
    ],
    "us": [date(2004, 11, 1), date(2026, 6, 4), *(day for day, _ in SEC_A_MILLION[1:] + TAF[1:])],
    "crypto": [date(2024, 3, 1)],
}
RISK_LIMITS = {
    "stop_loss": (0.03, 0.1),
    "take_profit": (0.04, 0.15),
    "position_cap": (0.1, 0.4),
    "gross_exposure": (0.5, 1.2),
    "drawdown_halt": (0.05, 0.2),
}


def in_cents(price, factor=1):
    exact = Decimal(str(price)) * Decimal(str(round(factor, 6)))
    return max(float(exact.quantize(Decimal("0.01"), ROUND_HALF_UP)), 0.05)


class Scenario:
    def __init__(self, market, seed, length=60):
        self.market, self.random = market, Random(f"{market} {seed}")
        random = self.random
        self.symbols = random.sample(SYMBOLS[market], random.randint(2, 4))
        self.times = self._times(length)
        self.days = sorted({moment.date() for moment in self.times})
        self.listings = {symbol: self._listing(symbol) for symbol in self.symbols}
        self.cash = random.choice([300, 2_000] if market == "crypto" else [3_000, 20_000, 100_000, 5_000_000])
        self.risk = {name: random.choice(limits) for name, limits in RISK_LIMITS.items() if self._chance(0.15)}
        self.costs, self.slippage = self._chance(0.9), random.choice([None, None, 0, 12.5])
        self.volume_cap, self.haircut = random.choice([0.25, 0.25, 0.1]), random.choice([0, 0.3])

        self.has_volume, self.has_st, self.has_pre_close, self.has_limits = map(self._chance, (0.9, 0.5, 0.4, 0.1))
        self.bars, self.actions, self.prices = [{} for _ in self.times], {}, [{} for _ in self.times]
        for symbol in self.symbols:
            self._walk(symbol)
        self.panel = panel_of(market, self.symbols, self.times, self.bars, self.actions, self.listings)
        self.terms = Terms(
            cash=self.cash,
            costs="market" if self.costs else "none",
            slippage=self.slippage,
            volume_cap=self.volume_cap,
            delisting_haircut=self.haircut,
            risk=self.risk,
        )

    def oracle(self):
        terms = self.costs, self.slippage, self.volume_cap, self.haircut, self.listings, self.risk
        return Oracle(self.market, self.symbols, self.cash, *terms)

    def step(self, oracle, row):
        day = self.times[row].date()
        oracle.step(day, self.bars[row], self.actions.get(day) if day != oracle.day else None)

    def act(self, row, broker, oracle):
        """Give the broker and the oracle the same random instruction."""
        random = self.random
        if self._chance(0.01):
            broker.halt(Reason.FLATTEN)
            oracle.halt("flatten")
        elif oracle.halted and self._chance(0.3):
            broker.resume()
            oracle.resume()
        if self._chance(0.35):
            return
        if self._chance(0.1):
            broker.clear()
            oracle.clear()
        kind = random.choice(["order", "order", "position", "weight"])
        amounts = {
            symbol: self._amount(kind, self.prices[row][symbol], float(oracle.holdings[symbol].quantity))
            for symbol in random.sample(self.symbols, random.randint(1, len(self.symbols)))
        }
        flags = self._chance(0.2), kind == "weight" and self._chance(0.5)
        request = Request[kind.upper()]
        broker.place([(self.symbols.index(name), request, amount) for name, amount in amounts.items()], *flags)
        oracle.place(amounts, kind, *flags)

    def _chance(self, probability):
        return self.random.random() < probability

    def _amount(self, kind, price, held):
        random = self.random
        share = random.choice([0.001, 0.05, 0.3, 0.5, 1, 2.5]) * random.choice([1, round(random.random(), 2)])
        share *= -1 if self._chance(0.45 if self.market == "us" or kind == "order" else 0.1) else 1
        if self._chance(0.25):
            return -held if kind == "order" else 0
        if kind == "weight":
            return round(share, 5)
        return round(share * self.cash / price, 6 if self.market == "crypto" else random.choice([0, 0, -2, 1]))

    def _times(self, length):
        """Daily or intraday bars around a change of rules. Some skip weeks, so that holdings grow old."""
        a_day, stride = self.random.choice([(1, 1), (1, 1), (1, 9), (4, 1), (6, 1)])
        sessions, count = calendar_of(self.market).sessions, length // a_day
        change = sessions.searchsorted((self.random.choice(RULE_CHANGES[self.market]) - EPOCH).days)
        first, sparse = change - stride * self.random.randrange(count), stride > 1
        days = [EPOCH + timedelta(int(day)) for day in sessions[first::stride][:count]]
        self.sparse, hour = sparse, 2 if self.market == "cn" else 15
        clock = [time(hour, 5 * n) for n in range(a_day)] if a_day > 1 else [time()]
        return [datetime.combine(day, moment) for day in days for moment in clock]

    def _listing(self, symbol):
        random, middle, facts = self.random, len(self.days) // 2, {}
        if symbol != self.symbols[0] and not self.sparse and self._chance(0.25):
            facts["listed"] = random.choice(self.days[:middle])
        if self._chance(0.25):
            facts["delisted"] = random.choice(self.days[middle:])
            if self._chance(0.6):
                facts["merged_into"] = random.choice([*self.symbols, "ELSEWHERE"])
                facts["merge_ratio"] = random.choice([3] if self.market == "crypto" else [0.37, 1, 2.5])
        if self.market == "crypto":
            facts |= {
                "step": random.choice([None, 0.001, 1, 10]),
                "min_notional": random.choice([None, 0, 20]),
            }
        return Listing(**facts)

    def _walk(self, symbol):
        random, listing = self.random, self.listings[symbol]
        price = reference = in_cents(random.choice([2, 6, 30, 400]), random.uniform(0.7, 1.3))
        is_st, day, absent = self._chance(0.3) if self.has_st else None, None, 0
        for row, moment in enumerate(self.times):
            if day != moment.date():
                day = moment.date()
                if row and self._chance(0.15 if day == listing.delisted else 0.08):
                    price = self._act_on(symbol, day, price)
                reference = price
            self.prices[row][symbol] = price
            absent = random.randint(1, 4) if row and self._chance(0.04) else max(absent - 1, 0)
            if absent or day < (listing.listed or day) or day >= (listing.delisted or date.max):
                continue
            bar = self._bar(price, reference)
            if self.market == "cn":
                bar = bar._replace(is_st=is_st, pre_close=reference if self.has_pre_close else None)
                if self.has_limits:
                    bar = bar._replace(limit_up=in_cents(reference, 1.05), limit_down=in_cents(reference, 0.8))
            if row and self._chance(0.05):
                flaws = {"open": 0}, {"close": -1}, {"close": bar.high + 1}, {"open": bar.high + 1}
                bar = bar._replace(**random.choice([*flaws, *[{"volume": 0}] * 3 * self.has_volume]))
            self.bars[row][symbol] = bar
            idle = self.market == "cn" and bar.volume == 0
            price = bar.close if bar.open and bar.low <= bar.close <= bar.high and not idle else price

    def _act_on(self, symbol, day, price):
        random = self.random
        dividend = round(price * random.choice([0, 0.01, 0.04]), 3)
        # A coin's quantity has eight decimals, and a tie in the ninth may round either way.
        splits = [1, 2, 3] if self.market == "crypto" else [1, 1, 1.1, 1.3, 1.5, 2, 0.1]
        split = random.choice(splits) if price > 1 else 1
        pay_date = random.choice([None, day + timedelta(3), day + timedelta(20)])
        self.actions.setdefault(day, {})[symbol] = Action(dividend, split, pay_date)
        return in_cents((price - dividend) / split)

    def _bar(self, price, reference):
        random = self.random
        volume = random.choice([40, 1_000, 30_000, 10**7, 10**7]) if self.has_volume else None
        open_ = in_cents(price, random.gauss(1, 0.02))
        if self._chance(0.25 if self.market == "cn" else 0.06):
            moves = [0.05, 0.1, 0.1, 0.2, 0.3, 0.44, 0.36]
            open_ = in_cents(reference, 1 + random.choice(moves) * random.choice([1, -1]))
            if self._chance(0.6):
                return Bar(open_, open_, open_, open_, volume)
        close = in_cents(open_, random.gauss(1, 0.02))
        return Bar(open_, max(open_, close), in_cents(min(open_, close), random.choice([1, 0.99])), close, volume)
