"""Saving and restoring an account's books (its cash, totals and positions) and its agent's state."""

import json
from operator import itemgetter
from typing import Any

from paperdesk.broker.dtypes import ACCOUNT, ACCOUNT_STATE, POSITION, POSITION_STATE
from paperdesk.broker.enums import Event, Reason, display_name
from paperdesk.step import Trader

from .ledger import RawConnection
from .state import PackedState, to_json, unpack_state
from .steps import JournalRow
from .tables import Books, JournalEntry, Position, RuleChange

_account_state = itemgetter(*(n for n, name in enumerate(ACCOUNT.names or ()) if name in ACCOUNT_STATE))
_position_state = itemgetter(*(n for n, name in enumerate(POSITION.names or ()) if name in POSITION_STATE))

_OF_ACCOUNT = "WHERE account_id = ? AND is_benchmark = ?"


def held_symbols(ledger: RawConnection, account_id: int, with_benchmark: bool = False) -> list[str]:
    """Return the symbols in which an account has a position, a pending request or a dividend due."""
    query = "SELECT symbol FROM position WHERE account_id = ? AND (? OR NOT is_benchmark) ORDER BY symbol"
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

    def save(self, next_close: int, state: PackedState) -> list[JournalRow]:
        """Write the books, the agent's state and the new journal entries. Return the entries; a benchmark has none."""
        broker = self._trader.sync_broker()
        totals = to_json(dict(zip(ACCOUNT_STATE, _account_state(broker.accounts[0].item()), strict=True)))
        self._ledger.insert(Books, [(*self._key, next_close, totals, *state)], "REPLACE")
        if (positions := self._snapshot()) != self._saved:
            self._save_positions(positions)
        if not broker.accounts[0]["entries"]:
            return []
        journal = broker.take_journal().tolist()
        entries = [] if self._is_benchmark else [self._journal_row(fields) for fields in journal]
        self._ledger.insert(JournalEntry, entries)
        return entries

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
        row, column, event, reason, cause, *amounts = fields
        panel = self._trader.broker.panel
        words = display_name(Event(event)), display_name(Reason(reason)), display_name(Reason(cause))
        return JournalRow(None, self._account_id, panel.clock[row].item()[0], panel.symbols[column], *words, *amounts)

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
