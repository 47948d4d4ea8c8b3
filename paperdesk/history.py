"""The bars that a study works on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from .market.build import load_panel
from .market.panel import Panel
from .market.venues import Market


@dataclass(frozen=True)
class History:
    """It is read when it is first needed, since the agent decides which series and news come with the bars."""

    path: Path
    market: Market
    symbols: Sequence[str] | None = None
    universe: str | None = None
    _panels: dict[tuple, Panel] = field(default_factory=dict, repr=False, compare=False)

    def panel(self, series: Sequence[str] = (), news: bool = False) -> Panel:
        if (needs := (tuple(series), news)) not in self._panels:
            self._panels[needs] = load_panel(self.path, self.market, self.symbols, self.universe, *needs)
        return self._panels[needs]

    @property
    def defects(self) -> tuple[str, ...]:
        """The rows that were set aside, each named with its fault."""
        return (next(iter(self._panels.values()), None) or self.panel()).defects

    @property
    def bars(self) -> pd.DataFrame:
        """As traded, by time and symbol."""
        panel = self.panel()
        rows, columns = np.nonzero(panel.bars["close"] > 0)
        keys = [panel.clock["time"][rows].astype("datetime64[s]"), np.array(panel.symbols)[columns]]
        values = {name: panel.bars[name][rows, columns] for name in ("open", "high", "low", "close", "volume")}
        return pd.DataFrame(values, pd.MultiIndex.from_arrays(keys, names=["time", "symbol"]))

    @property
    def closes(self) -> pd.DataFrame:
        """Time × symbol, adjusted for splits and dividends so that the newest are as traded."""
        panel = self.panel()
        times = pd.Index(panel.clock["time"].astype("datetime64[s]"), name="time")
        return pd.DataFrame(panel.adjusted("close") / panel.bars["factor"][-1], times, pd.Index(panel.symbols))
