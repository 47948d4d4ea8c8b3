"""The simulated broker: market rules, fills, accounting and risk limits, compiled for one account or thousands.

`broker.Broker` is the Python interface, and `engine` runs each bar: `corporate` actions, then fills, then `risk`.

A request, which fills at the open, is kept in its position's record, and `fills` turns it into a trade.
A waiting order has a record of its own, and passes through these places:

1. `order_book` writes a `paperdesk.Order` into a record. The ledger stores its fields of `dtypes.ORDER_STATE`.
2. `order_life` checks it, adjusts it for splits and dividends, trails its stop and ends it.
3. `order_prices` says at which price a bar reaches it, and `order_fills` when it trades among the bar's other orders.

For both, `order_checks` applies the market's rules, and `costs` gives the price after costs and the fees.
"""
