"""Saving and restoring an account's books (its cash, totals, positions and orders) and its agent's state.

The state is stored as JSON and safetensors, and a value that would not come back unchanged is refused.
"""

import json
from operator import itemgetter
from typing import Any

import numpy as np
import safetensors.numpy

from paperdesk.broker.dtypes import ACCOUNT, ACCOUNT_STATE, POSITION, POSITION_STATE
from paperdesk.broker.enums import Event, OrderKind, Reason, display_name
from paperdesk.hooks import check_state, check_state_size
from paperdesk.step import Trader

from .ledger import RawConnection
from .steps import JournalRow
from .tables import Books, JournalEntry, Position, RuleChange
from .waiting import OrderKeeper

_account_state = itemgetter(*(n for n, name in enumerate(ACCOUNT.names or ()) if name in ACCOUNT_STATE))
_position_state = itemgetter(*(n for n, name in enumerate(POSITION.names or ()) if name in POSITION_STATE))
_EVENTS, _REASONS, _KINDS = ({code.value: display_name(code) for code in codes} for codes in (Event, Reason, OrderKind))

_OF_ACCOUNT = "WHERE account_id = ? AND is_benchmark = ?"
PackedState = tuple[str, bytes | None]  # JSON, and the safetensors of any arrays
_TAG = "$"  # {"$": [type, content]} stands for a value of a type that JSON lacks


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be stored. Use numbers, text, lists, dicts or numpy arrays")


to_json = json.JSONEncoder(separators=(",", ":"), default=_plain).encode


def pack_state(state: dict[str, Any]) -> PackedState:
    """Return an agent's state as JSON, and safetensors if it has arrays, else None. Raise TypeError if unstorable."""
    check_state(state)
    arrays: dict[str, np.ndarray] = {}

    def packed(value: Any) -> Any:
        value_type = type(value)
        if value is None or isinstance(value, str | int | float | np.number | np.bool):
            return value
        if value_type is np.ndarray:
            name = str(len(arrays))
            arrays[name] = np.asarray(value, order="C")
            return {_TAG: ["array", name]}
        if value_type is dict and all(type(key) is str for key in value) and _TAG not in value:
            return {key: packed(item) for key, item in value.items()}
        if value_type in (list, tuple, set, dict):
            items = [packed(item) for item in (value.items() if value_type is dict else value)]
            return items if value_type is list else {_TAG: [value_type.__name__, items]}
        return _plain(value)

    values = to_json(packed(state))
    check_state_size(len(values) + sum(array.nbytes for array in arrays.values()))
    return values, safetensors.numpy.save(arrays) if arrays else None


def unpack_state(values: str, packed_arrays: bytes | None) -> dict[str, Any]:
    arrays = safetensors.numpy.load(packed_arrays) if packed_arrays else {}
    builders = {"array": lambda name: arrays[name].copy(), "tuple": tuple, "set": set, "dict": dict}

    def untag(item: dict[str, Any]) -> Any:
        if _TAG not in item:
            return item
        type_name, content = item[_TAG]
        return builders[type_name](content)

    return json.loads(values, object_hook=untag)


def held_symbols(ledger: RawConnection, account_id: int, with_benchmark: bool = False) -> list[str]:
    """Return the symbols in which an account has a position, a request, a waiting order or a dividend due."""
    query = """SELECT symbol FROM position WHERE account_id = ?1 AND (?2 OR NOT is_benchmark)
        UNION SELECT symbol FROM waiting WHERE account_id = ?1 ORDER BY symbol"""
    return [symbol for (symbol,) in ledger.execute(query, account_id, with_benchmark)]


def restore_books(ledger: RawConnection, change: RuleChange) -> None:
    """Write an account's books and positions as they stood when a release changed the broker's rules."""
    for books in change.books:
        arrays = None if books["is_benchmark"] else change.agent_arrays
        fields = books | {"agent_arrays": arrays}
        ledger.insert(Books, [[fields[name] for name in Books.model_fields]])
    ledger.insert(Position, [[position[name] for name in Position.model_fields] for position in change.positions])


class Bookkeeper:
    """Loads a trader's books and agent state from the ledger, and then saves what each step changes in them."""

    def __init__(self, ledger: RawConnection, account_id: int, is_benchmark: bool, trader: Trader) -> None:
        self._ledger, self._trader = ledger, trader
        self._key = self._account_id, self._is_benchmark = account_id, is_benchmark
        self._restore()
        self._saved = self._snapshot()
        self._orders = None if is_benchmark else OrderKeeper(ledger, account_id, trader.broker)

    def save(self, next_close: int, state: PackedState) -> list[JournalRow]:
        """Write the books, the agent's `state` and new journal entries. Return those entries, or [] for a benchmark."""
        broker = self._trader.sync_broker()
        totals = dict(zip(ACCOUNT_STATE, _account_state(broker.accounts[0].item()), strict=True))
        if self._orders and broker.orders.last_id:  # an account that never placed an order has nothing more to store
            totals["last_order_id"] = broker.orders.last_id
            self._orders.save()
        self._ledger.insert(Books, [(*self._key, next_close, to_json(totals), *state)], "REPLACE")
        if (positions := self._snapshot()) != self._saved:
            self._save_positions(positions)
        if not broker.accounts[0]["entries"]:
            return []
        journal = broker.take_journal().tolist()
        entries = [] if self._is_benchmark else [self._journal_row(fields) for fields in journal]
        self._ledger.insert(JournalEntry, entries)
        return entries

    def save_order_digest(self, bar: int) -> None:
        """Record the saved waiting orders with the step of this bar, if they have changed."""
        if self._orders:
            self._orders.save_digest(bar)

    def _snapshot(self) -> bytes:
        return self._trader.broker.positions.tobytes()

    def _save_positions(self, snapshot: bytes) -> None:
        broker, size = self._trader.broker, POSITION.itemsize
        for slot, symbol in enumerate(broker.panel.symbols):
            if snapshot[slot * size : (slot + 1) * size] == self._saved[slot * size : (slot + 1) * size]:
                continue
            position = broker.positions[0, slot]
            if any(state := _position_state(position.item())):
                lots = to_json(broker.lots[0, slot, : position["lots"]].tolist())
                self._ledger.insert(Position, [(*self._key, symbol, *state, lots)], "REPLACE")
            else:
                self._ledger.execute(f"DELETE FROM position {_OF_ACCOUNT} AND symbol = ?", *self._key, symbol)
        self._saved = snapshot

    def _journal_row(self, fields: tuple[Any, ...]) -> JournalRow:
        row, column, event, reason, cause, *amounts, order, kind, limit, stop, left = fields
        panel = self._trader.broker.panel
        place = self._account_id, panel.clock[row].item()[0], panel.symbols[column] if column >= 0 else ""
        words = _EVENTS[event], _REASONS[reason], _REASONS[cause]
        return JournalRow(None, *place, *words, *amounts, order, _KINDS[kind], limit, stop, left)

    def _restore(self) -> None:
        broker, ledger = self._trader.broker, self._ledger
        stored = ledger.execute(f"SELECT totals, agent_state, agent_arrays FROM books {_OF_ACCOUNT}", *self._key)
        for totals, values, arrays in stored:
            for name, value in json.loads(totals).items():
                broker.accounts[name] = value
            self._trader.agent.state = unpack_state(values, arrays)
        positions = f"SELECT symbol, tax_lots, {', '.join(POSITION_STATE)} FROM position {_OF_ACCOUNT}"
        for symbol, lots_json, *state in ledger.execute(positions, *self._key):
            slot = broker.panel.column(symbol)
            lots = [tuple(lot) for lot in json.loads(lots_json)]
            broker.positions[[*POSITION_STATE, "lots"]][0, slot] = (*state, len(lots))
            broker.lots[0, slot, : len(lots)] = lots
