"""The simulated broker: market rules, fills, accounting and risk limits, compiled for one account or thousands.

`broker.Broker` is the Python interface, and `engine` runs each bar: `corporate` actions, then `fills`, then `risk`.
A request passes through these places, so a new order type, such as a limit order, goes in the same ones:

1. `paperdesk.decisions` builds an `enums.Request`, and `Broker.place` copies it into the position's record.
2. `dtypes.POSITION_STATE` holds it until it fills. The ledger stores these fields, so a new one needs a migration.
3. `fills` turns it into a quantity and decides when it expires. `corporate` rescales it in a split.
4. `order_checks.rejection_reason` says whether a bar can fill it, and `costs.execution_price` at what price.
"""
