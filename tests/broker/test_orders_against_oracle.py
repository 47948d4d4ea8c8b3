"""Waiting orders in the compiled broker against the Decimal oracle, on random markets."""

from collections import Counter

import pytest

from paperdesk import Order
from paperdesk.broker.broker import Broker
from paperdesk.broker.enums import Reason, display_name

from .oracle_orders import OrderOracle
from .scenarios import Scenario
from .test_against_oracle import MARKETS, assert_agree

SEEDS = 25
OF_ORDERS = {display_name(reason) for reason in Reason if reason >= Reason.BAD_PRICE} - {"filled", "too many orders"}
UNNAMED = {
    *(f"order filled at its {moment}" for moment in ("open", "stop", "limit")),
    *("order rescaled", "stop limit waits", "exit in the entry's bar", "exit may have come first", "wild high or low"),
}


class OrderScenario(Scenario):
    """A scenario whose bars have highs and lows of their own, and whose agent also places and cancels orders."""

    def _bar(self, price, reference, decimals, limit):
        bar = super()._bar(price, reference, decimals, limit)
        if bar.high == bar.low:
            return bar
        up, down = self.random.choices([0, 0.01, 0.03, 0.4], [8, 8, 8, 1], k=2)
        high, low = round(bar.high * (1 + up), decimals), round(bar.low * (1 - down), decimals)
        return bar._replace(high=high, low=low)

    def act(self, row, broker, oracle):
        if self._chance(0.3):
            super().act(row, broker, oracle)
        if oracle.flattened:
            return
        if self._chance(0.25):
            number = self.random.randint(max(oracle.last_id - 6, 0), oracle.last_id + 1)
            broker.orders.cancel(number)
            oracle.cancel(number)
        for symbol in self.random.choices(self.symbols, k=self.random.choice([0, 1, 1, 3])):
            terms = self._order(self.prices[row][symbol], float(oracle.holdings[symbol].quantity))
            broker.orders.place(self.symbols.index(symbol), Order(**terms))
            oracle.place_order(symbol, **terms)
        if broker.orders.has_changes:
            broker.advance(0)
            oracle.settle()

    def _order(self, price, held):
        random, quantity = self.random, self._amount("order", price, held)
        side = -1 if quantity < 0 else 1

        def away(direction, base=price):
            """Return a price that mostly lies in this direction, and now and then is off the tick or no price."""
            distance = random.choices([0, 0.004, 0.015, 0.03, 0.15, -0.02, 1.5], [3, 9, 9, 6, 2, 3, 0.3])[0]
            return round(base * (1 + direction * distance), random.choice([2, 2, 2, 3]))

        stop = away(side)
        terms = random.choice(
            [
                {},
                *[{"limit": away(-side)}] * 3,
                {"stop": stop},
                {"stop": stop, "limit": away(side, stop)},
                {"trail": 0.03},
                {"trail_amount": round(price / 40 + 0.001, 3)},
            ]
        )
        if self._chance(0.1):
            quantity, terms, side = None, {}, -1 if held < 0 else 1
        if quantity is None or self._chance(0.5):
            base = terms.get("limit") or terms.get("stop") or price
            exits = {"stop_loss": away(-side, base), "take_profit": away(side, base), "trailing_stop": 0.04}
            terms |= {name: exits[name] for name in random.sample(list(exits), random.choice([1, 2, 2]))}
        elif self._chance(0.2):
            terms["reduce_only"] = True
        return {"quantity": quantity, "valid": random.choice([None, "bar", "day", "gtc", "gtc"]), **terms}


def compare(market, seed):
    """Run one scenario through both, restoring the broker's orders as the ledger would, and count what it met."""
    scenario = OrderScenario(market, seed)
    broker, met = Broker(scenario.panel, scenario.terms), Counter()
    oracle = OrderOracle(market, scenario.symbols, listings=scenario.listings, **scenario.keys)
    for row in range(len(scenario.times)):
        where = f"{market} seed {seed}, bar {row}"
        broker.advance()
        scenario.step(oracle, row)
        scenario.act(row, broker, oracle)
        entries = broker.take_journal()
        assert_agree(broker, oracle, entries, where)
        assert entries["order"].tolist() == [entry.order for entry in oracle.journal], where
        waiting = broker.orders.waiting(scenario.panel.symbols)
        assert [(each.id, abs(each.quantity), each.limit, each.stop, each.triggered) for each in waiting] == [
            (
                each.id,
                float(each.size),
                each.limit and float(each.limit),
                each.stop and float(each.stop),
                each.triggered,
            )
            for each in oracle.orders
        ], where
        if row % 3 == 0:
            broker.orders.restore(broker.orders.states(), broker.orders.last_id)
        met.update(entry.reason for entry in oracle.journal if entry.order)
        oracle.journal.clear()
    return met + oracle.met


@pytest.mark.parametrize("market", MARKETS)
def test_waiting_orders_agree_with_the_oracle_and_meet_each_rule(market):
    met = sum((compare(market, seed) for seed in range(SEEDS)), Counter())
    own = {"cn": {"T+1", "price limit", "cash"}, "us": {"margin", "short restriction"}, "crypto": {"min notional"}}
    expected = OF_ORDERS | UNNAMED | own[market] | {"volume", "lot size", "delisted", "flatten", "stale price"}
    assert expected - set(met) == (set() if market == "cn" else {"outside price limits"})


@pytest.mark.slow
@pytest.mark.parametrize("market", MARKETS)
def test_waiting_orders_agree_with_the_oracle_on_many_more_markets(market):
    for seed in range(SEEDS, 300):
        compare(market, seed)
