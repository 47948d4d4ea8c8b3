"""The `scripted` agent, which backtests signals that were made elsewhere."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from paperdesk import AccountView, Agent, Decision, Finding, InputError, MarketView, Wait
from paperdesk.broker.enums import Request, RequestKind
from paperdesk.errors import join_names, suggest
from paperdesk.files.order_files import read_order_file
from paperdesk.market.bars import seconds_of
from paperdesk.market.checks.listings import ticker_successors
from paperdesk.market.symbols import canonical_symbol
from paperdesk.market.times import DAY, label_text
from paperdesk.market.venues import Market
from paperdesk.replay import Replay

_NOTHING = Wait("the script has nothing for this bar")


class Scripted(Agent):
    """An agent that places the orders and weights in the user's file, each at the close of the bar that it names."""

    class Params(Agent.Params):
        file: Path  # time, symbol, and quantity (a signed order) or weight (a target)

    @property
    def history(self) -> int:
        return 1

    def prepare(self, market: Market, interval: int, symbols: tuple[str, ...]) -> None:
        table = read_order_file(self.params.file, interval == DAY, market)
        holders = ticker_successors(symbols)
        table["time"] = seconds_of(table["time"])
        self._labels, self._lines = table["time"].to_numpy(), table.index
        self._requests: dict[int, dict[str, Request]] = defaultdict(dict)
        for line, label, typed, quantity, weight in table.itertuples():
            place = f"{self.params.file} line {line}"
            symbol = canonical_symbol(typed, market)
            symbol = next((holder for start, holder in holders.get(symbol, ()) if start <= label), symbol)
            if symbol not in symbols:
                raise InputError(f"{place}: the data has no symbol {typed!r}. {suggest(typed, symbols)}")
            if np.isnan(quantity) == np.isnan(weight):
                raise InputError(f"{place} needs a quantity or a weight, and not both.")
            if np.isnan(quantity):
                request = Request(RequestKind.WEIGHT, weight)
            else:
                request = Request(RequestKind.ORDER, quantity)
            earlier = self._requests[label].get(symbol)
            if earlier and RequestKind.WEIGHT in (earlier.kind, request.kind):
                raise InputError(f"{place}: {symbol} has another row at this time. Keep one weight for each bar.")
            self._requests[label][symbol] = request._replace(amount=earlier.amount + quantity) if earlier else request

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
        requests = self._requests.get(market.label)
        return Decision(requests, "the script says so") if requests else _NOTHING

    def findings(self, replay: Replay) -> Sequence[Finding]:
        first, last = replay.panel.clock["time"][[0, -1]]
        lines = self._lines[(self._labels < first) | (self._labels > last)]
        text = (
            f"{len(lines):,} of the script's {len(self._lines):,} rows lie outside the replayed bars, and were not "
            f"played: {'lines' if len(lines) > 1 else 'line'} {join_names(lines, 5)}."
        )
        return [Finding("Script", text, {"rows_not_played": len(lines)})] if len(lines) else []
