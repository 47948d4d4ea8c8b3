"""An agent that places and cancels every kind of order at random, bad ones included, for the tests of the daemon."""

import math
import random

from paperdesk import AccountView, Agent, Cancel, Decision, MarketView, Order, Orders, Positions, Weights

_IDLE_BARS = 5  # `benchmarks.kills` puts the first days through a format that has no orders


class EveryOrder(Agent):
    def decide(self, market: MarketView, account: AccountView) -> Decision | None:
        draw = random.Random(account.age)
        symbol = draw.choice(sorted(market.symbols))
        close = market.last_close.item(-1, market.column(symbol))
        if account.age < _IDLE_BARS or not close > 0:
            return None
        waiting = account.orders
        note = " ".join(map(str, waiting))  # so that the record shows what the agent saw
        size, side = draw.choice([100, 200, 500]), draw.choice([1, 1, -1])

        def away(most: float) -> float:
            """A price on the side at which a stop lies, or with a negative distance a limit. Some are off the tick."""
            return round(close * (1 + side * most * draw.uniform(0.1, 1)), draw.choice([2, 2, 2, 4]))

        own = {"quantity": side * size, "valid": draw.choice(["bar", "day", "gtc", "gtc"])}
        exits = {"stop_loss": away(-0.06), "take_profit": away(0.06)}
        orders = [
            Order(**own),
            Order(**own, limit=away(-0.03)),
            Order(side * size, limit=away(-0.3), valid="gtc"),
            Order(**own, stop=away(0.03)),
            Order(**own, stop=(stop := away(0.03)), limit=round(stop * (1 + side * 0.002), 2)),
            Order(side * size, trail=0.03),
            Order(side * size, trail_amount=round(close * 0.04, 2), reduce_only=draw.random() < 0.5),
            Order(**own, **exits),
            Order(**own, limit=away(-0.005), trailing_stop=0.04, take_profit=away(0.08)),
            Order(**exits),
            Order(**own, stop=away(-0.05)),  # on the wrong side
            Order(**own, limit=draw.choice([math.nan, math.inf, -1, 0, 10**400])),
        ]
        cancelled = [*(order for order in waiting if draw.random() < 0.08), draw.randint(1, 3 * account.age)]
        return draw.choices(
            [
                Orders({symbol: draw.sample(orders, 2)}, note),
                Orders({symbol: draw.choice(orders)}, note, cancel=cancelled),
                Positions({symbol: size}, note, orders={symbol: Order(trailing_stop=0.05)}),
                Weights({symbol: 0.2}, note, keep_others=account.age < 60),  # so that orders wait for a split first
                Cancel(symbol, note),
                None,
            ],
            [20, 10, 3, 0.5, 1, 6],
        )[0]
