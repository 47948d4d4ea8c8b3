"""Seeded random markets, terms and requests that are meant to run into every rule."""

from datetime import date, datetime, time, timedelta
from decimal import ROUND_DOWN, ROUND_HALF_UP, ROUND_UP, Decimal
from math import isnan
from random import Random

from paperdesk.broker.enums import Reason, Request, RequestKind
from paperdesk.broker.terms import Terms
from paperdesk.market.calendar import calendar_of

from .oracle import WRITE_DOWN_DAYS, Action, Bar, Estimates, Listing, Oracle
from .oracle_boards import board_of, board_rules, is_fund
from .oracle_rates import SEC_A_MILLION, TAF
from .panels import panel_of

EPOCH = date(1970, 1, 1)
SYMBOLS = {
    "cn": [
        *("600000.SH", "000001.SZ", "601001.SH", "300001.SZ", "688001.SH", "830001.BJ", "920001.BJ"),
        *("510300.SH", "588000.SH", "159915.SZ", "518880.SH", "159934.SZ"),
    ],
    "us": ["A", "B", "C", "D", "E"],
    "crypto": ["A/USDT", "B/USDT", "C/USDT", "D/USDT"],
}
BOARDS = ("main", "chinext", "star", "beijing", "fund", "star-fund", "chinext-fund", "t0-fund")
PRICE_LEVELS = (1, 2, 6, 30, 400)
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


def rounded(price, factor, decimals, rounding=ROUND_HALF_UP):
    exact = Decimal(str(price)) * Decimal(str(round(factor, 6)))
    return max(float(exact.quantize(Decimal(10) ** -decimals, rounding)), 0.05)


def estimates_of(panel):
    """Return a {symbol: Estimates} for each of the panel's rows."""

    def read(half_spread, volatility, daily_value, open_, *flags):
        daily_value = None if isnan(daily_value) else daily_value
        return Estimates(half_spread, volatility, daily_value, *flags, isnan(open_), panel.interval == 86_400)

    fields = ["half_spread", "volatility", "daily_value", "open", "stale", "stale_open", "one_price", "wild_open"]
    rows = panel.bars[fields].tolist()
    return [{symbol: read(*bar) for symbol, bar in zip(panel.symbols, row, strict=True)} for row in rows]


class Scenario:
    def __init__(self, market, seed, length=60):
        self.market, self.random = market, Random(f"{market} {seed}")
        self.symbols = self.random.sample(SYMBOLS[market], self.random.randint(2, 4))
        self.times = self._times(length)
        self.days = sorted({moment.date() for moment in self.times})
        self.listings = {symbol: self._listing(symbol) for symbol in self.symbols}
        self.first_days, self.old_tickers = {}, {}
        if self._chance(0.15):
            self._change_ticker(*self.symbols[-2:])
        self.keys = self._keys()
        self.cash, self.terms = self.keys["cash"], Terms(**self.keys)

        self.has_volume, self.has_st, self.has_pre_close, self.has_limits = map(self._chance, (0.85, 0.5, 0.4, 0.1))
        # Coins have like prices, since a merger could otherwise make amounts too large to keep eight exact decimals.
        self.price_levels = [self.random.choice(PRICE_LEVELS)] if market == "crypto" else PRICE_LEVELS
        self.bars, self.actions, self.prices = [{} for _ in self.times], {}, [{} for _ in self.times]
        for symbol in self.symbols:
            self._walk(symbol)
        self.panel = panel_of(market, self.symbols, self.times, self.bars, self.actions, self.listings)
        self.estimates = estimates_of(self.panel)

    def oracle(self):
        return Oracle(self.market, self.symbols, listings=self.listings, **self.keys)

    def step(self, oracle, row):
        day = self.times[row].date()
        oracle.step(day, self.bars[row], self.actions.get(day) if day != oracle.day else None, self.estimates[row])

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
        if kind == "weight" and self._chance(0.35):
            amounts, flags = self._fully_invested(), (flags[0], True)
        request = RequestKind[kind.upper()]
        broker.place([(self.symbols.index(name), Request(request, amount)) for name, amount in amounts.items()], *flags)
        oracle.place(amounts, kind, *flags)

    def _chance(self, probability):
        return self.random.random() < probability

    def _keys(self):
        random, crypto = self.random, self.market == "crypto"
        return {
            "cash": random.choice([300, 2_000] if crypto else [3_000, 20_000, 100_000, 5_000_000]),
            "risk": {name: random.choice(limits) for name, limits in RISK_LIMITS.items() if self._chance(0.15)},
            "costs": "market" if self._chance(0.9) else "none",
            "slippage": random.choice([None, None, None, None, 0, 12.5]),
            "impact": random.choice([0.5, 0.5, 0.5, 0, 3, 40]),
            # A taker fee of more than three decimals would leave ties in a quantity's ninth.
            "cost_multiplier": random.choice([1, 1, 1, 2, 3 if crypto else 0.5]),
            "volume_cap": random.choice([0.25, 0.25, 0.1]),
            "delisting_haircut": random.choice([None, None, 0, 0.1]),
            "rates": {"taker": 0.005} if crypto and self._chance(0.25) else {},
        }

    def _fully_invested(self):
        """Return long weights that sum to 1, so that a higher open leaves too little cash."""
        chosen = self.random.sample(self.symbols, self.random.choice([1, 2, 2]))
        weights = [1] if len(chosen) == 1 else self.random.choice([(0.5, 0.5), (0.7, 0.3)])
        return dict.fromkeys(self.symbols, 0) | dict(zip(chosen, weights, strict=True))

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
        a_day, stride = self.random.choice([(1, 1), (1, 1), (1, 9), (1, 14), (4, 1), (6, 1)])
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
        if self._chance(0.5 if self.sparse else 0.35):
            facts["delisted"] = random.choice(self.days[middle:])
            facts["delisting_return"] = random.choice([-0.8, 0.1]) if self._chance(0.2) else None
            if self._chance(0.3 if self.sparse else 0.7):
                facts["merged_into"] = random.choice([*self.symbols * 2, "ELSEWHERE", "cash"])
                facts["merge_ratio"] = self._merge_ratio()
        if self._chance(0.15):
            facts["half_spread_bps"] = random.choice([0, 40])
        if self.market == "cn" and self._chance(0.1):
            facts["rules"] = random.choice(BOARDS)
        if self.market == "us":
            facts["borrow_fee"] = random.choice([None, None, 0, 0.25])
        if self.market == "crypto":
            facts |= {
                "step": random.choice([None, 0.001, 1, 10]),
                "min_notional": random.choice([None, 0, 20]),
                "tick": random.choice([None, 0.0001, 0.01]),
                "taker_fee": random.choice([None, None, 0, 0.012]),
            }
        return Listing(**facts)

    def _merge_ratio(self):
        return self.random.choice([None, 3, 3] if self.market == "crypto" else [None, 0.37, 1, 2.5])

    def _change_ticker(self, old, new):
        """Let the new symbol's bars begin on the day that the old one is delisted, or a little later."""
        index = self.random.randrange(len(self.days) // 3, len(self.days) - 3)
        ending = {"listed": None, "delisted": self.days[index], "merged_into": new, "merge_ratio": self._merge_ratio()}
        self.listings[old] = self.listings[old]._replace(**ending)
        self.listings[new] = self.listings[new]._replace(listed=None, delisted=None)
        self.old_tickers[new] = old
        self.first_days[new] = self.days[index + self.random.choice([0, 2])]

    def _walk(self, symbol):
        random, listing = self.random, self.listings[symbol]
        board = listing.rules or board_of(symbol) if self.market == "cn" else None
        # Adjusted prices lie between ticks.
        decimals = 4 if self._chance(0.25) else 3 if is_fund(board) else 2
        price = reference = rounded(random.choice(self.price_levels), random.uniform(0.7, 1.3), decimals)
        is_st, day = self._chance(0.3) and not is_fund(board) if self.has_st else None, None
        first_day = self.first_days.get(symbol) or listing.listed or date.min
        silences = self._silences(listing.delisted)
        for row, moment in enumerate(self.times):
            if day != moment.date():
                day = moment.date()
                if row and self._chance(0.15 if day == listing.delisted else 0.08):
                    price = rounded(self._act_on(symbol, day, price), 1, decimals)
                if day == self.first_days.get(symbol):
                    old = self.old_tickers[symbol]
                    price = rounded(self.prices[row][old], 1 / (self.listings[old].merge_ratio or 1), decimals)
                reference = price
            self.prices[row][symbol] = price
            if silences.get(row) == "no bar" or not first_day <= day < (listing.delisted or date.max):
                continue
            if row in silences:
                volume = 0 if silences[row] == "no volume" else 100
                bar = Bar(price, price, price, price, volume if self.has_volume else None)
            else:
                bar = self._bar(price, reference, decimals, board and self._limit(board, day, is_st))
            if self.market == "cn":
                bar = bar._replace(is_st=is_st, pre_close=reference if self.has_pre_close else None)
                if self.has_limits:
                    limits = {"limit_up": 1.05, "limit_down": 0.8}
                    bar = bar._replace(**{name: rounded(reference, factor, 2) for name, factor in limits.items()})
            if row and self._chance(0.05):
                bar = self._spoil(bar)
            self.bars[row][symbol] = bar
            idle = self.market == "cn" and bar.volume == 0
            price = bar.close if bar.open and bar.low <= bar.close <= bar.high and not idle else price

    def _silences(self, delisted):
        """Return, for each row without a trade, how the data shows it. Some last long enough for a write-off."""
        silences, random = {}, self.random
        for row in range(1, len(self.times)):
            if row not in silences and self._chance(0.05):
                length = random.randint(12, 35) if self.sparse and self._chance(0.4) else random.randint(1, 4)
                kind = random.choice(["no bar", "no bar", "no volume", "last print"])
                silences |= dict.fromkeys(range(row, row + length), kind)
        if delisted and self.sparse and self._chance(0.7):
            last = self.days.index(delisted)
            idle = WRITE_DOWN_DAYS[self.market][1] - random.randint(10, 60)
            silences |= {row: "no bar" for row in range(1, last) if (delisted - self.days[row]).days < idle}
        return silences

    def _spoil(self, bar):
        misprint = round(bar.open / 10, 2)
        flaws = [{"open": 0}, {"close": -1}, {"close": bar.high + 1}, {"open": bar.high + 1}]
        flaws += [{"open": misprint, "low": misprint}] + [{"volume": 0}] * 3 * self.has_volume
        return bar._replace(**self.random.choice(flaws))

    def _act_on(self, symbol, day, price):
        """Add a dividend or a split, and return the price after it."""
        random = self.random
        dividend = round(price * random.choice([0, 0.01, 0.04]), 3)
        # A coin's quantity has eight decimals, and a tie in the ninth may round either way.
        splits = [1, 2, 3] if self.market == "crypto" else [1, 1, 1.1, 1.3, 1.5, 2, 0.1]
        split = random.choice(splits) if price > 1 else 1
        pay_date = random.choice([None, day + timedelta(3), day + timedelta(20)])
        self.actions.setdefault(day, {})[symbol] = Action(dividend, split, pay_date)
        return (price - dividend) / split

    def _limit(self, board, day, is_st):
        """Return a limit that may apply to an A-share."""
        usual, special, _ = board_rules(board, day, date.min)
        return float(special if is_st or (is_st is None and self._chance(0.4)) else usual)

    def _bar(self, price, reference, decimals, limit):
        random = self.random
        volume = random.choice([40, 1_000, 30_000, 10**7, 10**7]) if self.has_volume else None
        open_ = rounded(price, random.gauss(1, 0.02), decimals)
        if self._chance(0.28 if limit else 0.06):
            move = random.choice([0.05, 0.1, 0.1, 0.2, 0.3, 0.44, 0.36])
            if limit and self._chance(0.75):
                move = limit * random.choice([1, 1, 1, 1, 0.88, 0.92, 0.97, 1.03, 1.12, 1.18])
            side = random.choice([1, -1])
            toward_reference = ROUND_DOWN if side > 0 else ROUND_UP
            rounding = toward_reference if self._chance(0.7 if limit == 0.3 else 0.2) else ROUND_HALF_UP
            open_ = rounded(reference, 1 + move * side, decimals, rounding)
            if self._chance(0.5):
                return Bar(open_, open_, open_, open_, volume)
        close = rounded(open_, random.gauss(1, 0.02), decimals)
        low = rounded(min(open_, close), random.choice([1, 0.99]), decimals)
        return Bar(open_, max(open_, close), low, close, volume)
