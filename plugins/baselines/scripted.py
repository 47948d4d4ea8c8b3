"""The `scripted` agent, which backtests signals that were made elsewhere."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from paperdesk import AccountView, Agent, Decision, Finding, InputError, MarketView, Order, Wait
from paperdesk.broker.enums import Request, RequestKind
from paperdesk.errors import join_names, suggest
from paperdesk.files.order_files import read_order_file
from paperdesk.files.order_terms import TERMS
from paperdesk.hooks import order_fault
from paperdesk.market.bars import seconds_of
from paperdesk.market.checks.listings import ticker_successors
from paperdesk.market.symbols import canonical_symbol
from paperdesk.market.times import DAY, label_text
from paperdesk.market.venues import Market
from paperdesk.replay import Replay

_NOTHING = Wait("the script has nothing for this bar")
_EXITS = {"stop_loss", "take_profit", "trailing_stop"}


class _Step(NamedTuple):
    """What the script's rows for one bar ask for."""

    requests: dict[str, Request]
    orders: dict[str, list[Order]]
    cancel: list[str]

    def add(self, place: str, symbol: str, quantity: float, weight: float, terms: dict[str, Any]) -> None:
        """Add a row, whose `terms` are the ones that it sets. `place` names the row in an error."""
        cancels = terms.pop("cancel", False)
        has_quantity, has_weight = not math.isnan(quantity), not math.isnan(weight)
        if (has_quantity and has_weight) or not (has_quantity or has_weight or cancels or _EXITS & terms.keys()):
            raise InputError(f"{place} needs a quantity or a weight, and not both.")
        if cancels:
            self.cancel.append(symbol)
        if has_weight:
            self._request(place, symbol, Request(RequestKind.WEIGHT, weight))
        if terms.keys() - {"valid"} or (has_quantity and terms):
            order = Order(quantity if has_quantity else None, **terms)
            if fix := order_fault(order):
                raise InputError(f"{place} is no order that the broker takes. {fix}")
            self.orders[symbol].append(order)
        elif has_quantity:
            self._request(place, symbol, Request(RequestKind.ORDER, quantity))

    def _request(self, place: str, symbol: str, request: Request) -> None:
        earlier = self.requests.get(symbol)
        if earlier and RequestKind.WEIGHT in (earlier.kind, request.kind):
            raise InputError(f"{place}: {symbol} has another row at this time. Keep one weight for each bar.")
        self.requests[symbol] = request._replace(amount=earlier.amount + request.amount) if earlier else request


class Scripted(Agent):
    """An agent that places the orders and weights in the user's file, each at the close of the bar that it names."""

    class Params(Agent.Params):
        file: Path  # time, symbol, and quantity (a signed order) or weight (a target); optionally limit, stop and more

    @property
    def history(self) -> int:
        return 1

    def prepare(self, market: Market, interval: int, symbols: tuple[str, ...]) -> None:
        table = read_order_file(self.params.file, interval == DAY, market)
        holders = ticker_successors(symbols)
        table["time"] = seconds_of(table["time"])
        self._labels, self._lines = table["time"].to_numpy(), table.index
        self._steps: dict[int, _Step] = defaultdict(lambda: _Step({}, defaultdict(list), []))
        spellings = {typed: canonical_symbol(typed, market) for typed in table["symbol"].unique()}
        known, file = set(symbols), str(self.params.file)
        used_terms = [term for term in TERMS if table[term].notna().to_numpy().any()]
        columns = (table[name].tolist() for name in ("time", "symbol", "quantity", "weight", *used_terms))
        for line, label, typed, quantity, weight, *values in zip(table.index, *columns, strict=True):
            place = f"{file} line {line}"
            symbol = spellings[typed]
            if symbol in holders:
                symbol = next((holder for start, holder in holders[symbol] if start <= label), symbol)
            if symbol not in known:
                raise InputError(f"{place}: the data has no symbol {typed!r}. {suggest(typed, symbols)}")
            terms = {
                term: value
                for term, value in zip(used_terms, values, strict=True)
                if isinstance(value, str) or not math.isnan(value)
            }
            self._steps[label].add(place, symbol, quantity, weight, terms)

    def check_times(self, labels: np.ndarray, interval: int) -> None:
        inside = (self._labels >= labels[0]) & (self._labels <= labels[-1])
        unmatched = inside & ~np.isin(self._labels, labels) if inside.any() else ~inside
        if unmatched.any():
            index = int(unmatched.argmax())
            label = self._labels.item(index)
            nearest = labels.item(min(labels.searchsorted(label), len(labels) - 1))
            raise InputError(
                f"{self.params.file} line {self._lines[index]}: no bar has the label {label_text(label, interval)}. "
                f"Use a bar's date or its open in UTC, such as {label_text(nearest, interval)}."
            )

    def decide(self, market: MarketView, account: AccountView) -> Decision:
        step = self._steps.get(market.label)
        if step is None:
            return _NOTHING
        return Decision(step.requests, "the script says so", orders=step.orders, cancel=step.cancel)

    def findings(self, replay: Replay) -> Sequence[Finding]:
        first, last = replay.panel.clock["time"][[0, -1]]
        lines = self._lines[(self._labels < first) | (self._labels > last)]
        text = (
            f"{len(lines):,} of the script's {len(self._lines):,} rows lie outside the replayed bars, and were not "
            f"played: {'lines' if len(lines) > 1 else 'line'} {join_names(lines, 5)}."
        )
        return [Finding("Script", text, {"rows_not_played": len(lines)})] if len(lines) else []
