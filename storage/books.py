"""A trader's books and its agent's state, to the ledger and back."""

import json
from operator import itemgetter
from typing import Any

from paperdesk.broker.dtypes import ACCOUNT, ACCOUNT_STATE, POSITION, POSITION_STATE
from paperdesk.broker.enums import Event, Reason, display_name
from paperdesk.step import Trader

from .ledger import RawConnection, Row
from .state import PackedState, to_json, unpack_state
from .tables import Books, Entry, Position, RuleChange

_account_state = itemgetter(*(n for n, name in enumerate(ACCOUNT.names or ()) if name in ACCOUNT_STATE))
_position_state = itemgetter(*(n for n, name in enumerate(POSITION.names or ()) if name in POSITION_STATE))

_WHOSE = "WHERE account_id = ? AND is_benchmark = ?"


def held_symbols(ledger: RawConnection, account_id: int) -> tuple[list[str], list[str]]:
    """Those with a position, a request or a dividend due: the account's own, and its benchmark's."""
    own, benchmark = (
        [symbol for (symbol,) in ledger.execute(f"SELECT symbol FROM position {_WHOSE}", account_id, is_benchmark)]
        for is_benchmark in (False, True)
    )
    return own, benchmark


def restore_books(ledger: RawConnection, change: RuleChange) -> None:
    """Write an account's books and positions as they were when the rules changed."""
    for books in change.books:
        arrays = None if books["is_benchmark"] else change.agent_arrays
        ledger.insert(Books, [[(books | {"agent_arrays": arrays})[name] for name in Books.model_fields]])
    ledger.insert(Position, [[position[name] for name in Position.model_fields] for position in change.positions])


class Bookkeeper:
    """Restores a trader from the ledger, and then saves what each step changes."""

    def __init__(self, ledger: RawConnection, account_id: int, is_benchmark: bool, trader: Trader) -> None:
        self._ledger, self._key, self._trader = ledger, (account_id, is_benchmark), trader
        self._restore()
        self._saved = self._snapshot()

    def save(self, next_close: int, state: PackedState) -> list[Row]:
        """Returns the new entries of the journal, which the benchmark does not keep."""
        broker, ledger = self._trader.sync_broker(), self._ledger
        totals = to_json(dict(zip(ACCOUNT_STATE, _account_state(broker.accounts[0].item()), strict=True)))
        ledger.insert(Books, [(*self._key, next_close, totals, *state)], "REPLACE")
        if (positions := self._snapshot()) != self._saved:
            self._save_positions(positions)
        if not broker.accounts[0]["entries"]:
            return []
        journal = broker.take_journal().tolist()
        entries = [] if self._key[1] else [self._entry(fields) for fields in journal]
        ledger.insert(Entry, entries)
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
                self._ledger.execute(f"DELETE FROM position {_WHOSE} AND symbol = ?", *self._key, symbol)
        self._saved = snapshot

    def _entry(self, fields: tuple[Any, ...]) -> Row:
        row, column, event, reason, cause, *amounts = fields
        panel = self._trader.broker.panel
        words = display_name(Event(event)), display_name(Reason(reason)), display_name(Reason(cause))
        return None, self._key[0], panel.clock[row].item()[0], panel.symbols[column], *words, *amounts

    def _restore(self) -> None:
        broker, ledger = self._trader.broker, self._ledger
        stored = ledger.execute(f"SELECT totals, agent_state, agent_arrays FROM books {_WHOSE}", *self._key)
        for totals, values, arrays in stored:
            for name, value in json.loads(totals).items():
                broker.accounts[name] = value
            self._trader.agent.state = unpack_state(values, arrays)
        fields = ", ".join(POSITION_STATE)
        for symbol, lots, *state in ledger.execute(
            f"SELECT symbol, tax_lots, {fields} FROM position {_WHOSE}", *self._key
        ):
            slot, lots = broker.panel.column(symbol), [tuple(lot) for lot in json.loads(lots)]
            broker.positions[[*POSITION_STATE, "lots"]][0, slot] = (*state, len(lots))
            broker.lots[0, slot, : len(lots)] = lots
