"""Saving and restoring the orders that wait at an account's broker."""

from typing import Any

from paperdesk.broker.broker import Broker
from paperdesk.broker.dtypes import ORDER_STATE

from .format10.chain import waiting_digest
from .ledger import RawConnection
from .tables import OrderDigest, StoredOrder

_COLUMNS = ", ".join(f'"{name}"' for name in ORDER_STATE)


class OrderKeeper:
    """Loads an account's waiting orders into its broker, whose totals are restored, and then saves their changes."""

    def __init__(self, ledger: RawConnection, account_id: int, broker: Broker) -> None:
        self._ledger, self._account_id, self._broker = ledger, account_id, broker
        stored = ledger.execute(f"SELECT symbol, {_COLUMNS} FROM waiting WHERE account_id = ? ORDER BY id", account_id)
        states = [(broker.panel.column(symbol), *state) for symbol, *state in stored]
        broker.orders.restore(states, broker.orders.last_id)
        self._saved, self._saved_last_id = self._states(), broker.orders.last_id
        self._needs_digest = False

    def save(self) -> None:
        """Write the orders that are new or have changed, and delete those that have ended."""
        states, last_id = self._states(), self._broker.orders.last_id
        if states == self._saved and last_id == self._saved_last_id:
            return
        symbols = self._broker.panel.symbols
        changed = (state for number, state in states.items() if state != self._saved.get(number))
        rows = [(self._account_id, symbols[slot], *state) for slot, *state in changed]
        self._ledger.insert(StoredOrder, rows, "REPLACE")
        ended = [(self._account_id, number) for number in self._saved.keys() - states.keys()]
        self._ledger.connection.executemany("DELETE FROM waiting WHERE account_id = ? AND id = ?", ended)
        self._saved, self._saved_last_id, self._needs_digest = states, last_id, True

    def save_digest(self, bar: int) -> None:
        """Record with the step of this bar what waits now, if that has changed, so that the step's hash covers it."""
        if self._needs_digest:
            digest = waiting_digest(self._ledger.connection, self._account_id)
            self._ledger.insert(OrderDigest, [(self._account_id, bar, self._saved_last_id, digest)])
            self._needs_digest = False

    def _states(self) -> dict[int, tuple[Any, ...]]:
        """Map each waiting order's id to its slot and state."""
        orders = self._broker.orders
        return {state[1]: state for state in orders.states()} if len(orders) else {}
