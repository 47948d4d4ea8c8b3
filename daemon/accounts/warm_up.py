"""Choosing the symbols that a session sees, and recording a warm-up that is too large to hold at once."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from paperdesk.market.panel import Panel, Security, copy_records, join_panels
from paperdesk.step import bars_kept

from ...storage.books import held_symbols
from ...storage.inputs import record_warm_up, recorded_labels
from ...storage.ledger import Ledger
from .loader import LoadedAgent


class SessionSymbols:
    """The columns of a session: the symbols of the feed's panel, and those that are held but have gone from it."""

    def __init__(self, ledger: Ledger, account_id: int, loaded: LoadedAgent) -> None:
        panel = loaded.cache.panel
        traded = dict.fromkeys(loaded.spec.traded_symbols(panel))
        vanished = sorted(set(held_symbols(ledger, account_id, with_benchmark=True)) - set(panel.symbols))
        self.securities = (*panel.securities, *map(Security, vanished))
        # The agent sees what it still holds, so that it can sell it, but not the benchmark's symbol.
        self.visible = [*traded, *(symbol for symbol in held_symbols(ledger, account_id) if symbol not in traded)]
        self._untraded_columns = [n for n, security in enumerate(self.securities) if security.symbol not in traded]
        self._scores = loaded.scores

    def as_seen(self, panel: Panel) -> Panel:
        """Return the panel with the session's symbols as columns, and those it does not trade outside the universe.

        It also gets the scores of the agent's file, if there is one.
        """
        panel = panel.aligned(self.securities)
        if self._scores:
            panel = self._scores.table.added_to(panel)
        if self._untraded_columns:
            panel = replace(panel, bars=copy_records(panel.bars))
            panel.bars["member"][:, self._untraded_columns] = False
        return panel


def record_large_warm_up(
    ledger: Ledger, account_id: int, loaded: LoadedAgent, closed_at: float, now: Callable[[], float]
) -> Iterator[None]:
    """Record the bars up to `closed_at` that the agent needs, yielding after each slice so that others get a turn."""
    kept = bars_kept(loaded.agent)
    symbols = SessionSymbols(ledger, account_id, loaded)
    recorded = recorded_labels(ledger, account_id, kept)
    waiting: list[Panel] = []
    last = None
    for part in loaded.cache.warm_up_slices(closed_at, loaded.agent.declared.history, now()):
        if len(recorded) == kept:
            part = part[part.clock["time"].searchsorted(recorded[0]) :]
        if len(part):
            # Each slice's adjustment factors go on from the one before, as they will in the window.
            part = symbols.as_seen(part) if last is None else last.extended(symbols.as_seen(part))[1:]
            last = join_panels([part[-1:]])
            waiting.append(part)
            # Bars from before the oldest recorded one are taken only if they leave no gap, so they come together.
            if not recorded or part.clock["time"][-1] >= recorded[0]:
                record_warm_up(
                    ledger, account_id, waiting.pop() if len(waiting) == 1 else join_panels(waiting), int(now())
                )
        del part
        yield
