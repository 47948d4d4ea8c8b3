"""The agent that trades a user's table of target weights, as `scripted` trades a file of them."""

from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from itertools import repeat
from typing import ClassVar, Literal

import numpy as np
import pandas as pd

from ..agent import Agent, Finding
from ..broker.enums import Request, RequestKind
from ..broker.terms import Terms
from ..decisions import Decision
from ..errors import InputError
from ..files.weight_tables import PlacedWeights, place_weights
from ..market.panel import Panel
from ..market.scores import SCORE_FIELD, SCORE_TIME
from ..market.times import label_text
from ..market.venues import VENUES, Market
from ..market.view import MarketView
from ..replay import Replay
from ..step import AccountView
from .score_findings import describe_look_ahead

_ROUNDING = 0.01  # by which rounded weights may add up to too much; the broker then cuts the purchases
_NOTABLE_WAIT = 0.05  # the share of a replay that may pass before the first weights without a remark


class WeightsAgent(Agent):
    """An agent that asks for each row's weights at the close of its bar. `for_table` makes a class with its table."""

    table: ClassVar[PlacedWeights]

    class Params(Agent.Params):
        missing: Literal["sell", "keep"] = "sell"  # what a row does with a symbol for which it has no weight

    @classmethod
    def for_table(cls, table: pd.DataFrame | pd.Series, panel: Panel, terms: Terms) -> type["WeightsAgent"]:
        """Return an agent that trades the table. Raise InputError for weights that the market does not allow."""
        placed = place_weights(table, panel)
        _require_allowed(placed, panel, terms)
        contents = placed.labels.tobytes() + repr(placed.symbols).encode() + placed.values.tobytes()

        class Params(cls.Params):
            digest: str = sha256(contents).hexdigest()[:12]  # tells one table's trials and stored folds from another's

        return type("weights", (cls,), {"table": placed, "Params": Params, "__module__": __name__})

    @property
    def history(self) -> int:
        return 1

    def prepare(self, market: Market, interval: int, symbols: tuple[str, ...]) -> None:
        self._row_of = {label: row for row, label in enumerate(self.table.labels.tolist())}
        self._symbols = np.array(symbols, object)
        self._targets = self._targets_of(symbols)

    def _targets_of(self, symbols: Sequence[str]) -> np.ndarray:
        """Return the targets as rows × `symbols`, with NaN where a symbol is left as it is."""
        table = pd.DataFrame(self.table.values, columns=pd.Index(self.table.symbols))
        table = table.fillna(0.0) if self.params.missing == "sell" else table
        return table.reindex(columns=symbols).to_numpy()

    def decide(self, market: MarketView, account: AccountView) -> Decision | None:
        row = self._row_of.get(market.label)
        if row is None:
            return None
        targets = self._targets[row]
        # Most of a wide table is zeros, and a zero changes nothing where nothing is held or on its way.
        is_idle = (targets == 0) & (self._targets[max(row - 1, 0)] == 0) & (account.quantities == 0)
        asked = ~(is_idle | np.isnan(targets))
        requests = map(Request, repeat(RequestKind.WEIGHT), targets[asked].tolist())
        return Decision(dict(zip(self._symbols[asked], requests, strict=True)), "the table says so")

    def findings(self, replay: Replay) -> Sequence[Finding]:
        return [self.look_ahead(replay.panel), self._describe_use(replay.panel)]

    def look_ahead(self, span: Panel) -> Finding:
        """Return the warning that the weights may hold hindsight, with their rank IC over the span."""
        rows = self.table.labels.searchsorted(span.clock["time"], "right") - 1
        times = np.where(rows >= 0, self.table.labels[rows], np.nan)
        weights = np.where(rows[:, None] >= 0, self._targets_of(span.symbols)[rows], np.nan)
        return describe_look_ahead(replace(span, fields={SCORE_FIELD: weights}, series={SCORE_TIME: times}), "weight")

    def _describe_use(self, span: Panel) -> Finding:
        table, times = self.table, span.clock["time"]
        is_played = (table.labels >= times[0]) & (table.labels <= times[-1])
        played = table.values[is_played]
        emptied = int((np.isnan(played[1:]) & (np.nan_to_num(played[:-1]) != 0)).sum())
        sentences = [f"{len(played):,} of the table's {table.rows:,} dates were played."]
        if table.off_session:
            sentences.append(f"Dates without a bar, which count for the session before: {table.off_session:,}.")
        if table.superseded:
            sentences.append(f"Dates that gave way to a later one before the next open: {table.superseded:,}.")
        if emptied:
            effect = "closed the position" if self.params.missing == "sell" else "left the position as it was"
            sentences.append(f"Weights that were followed by a missing one, which {effect}: {emptied:,}.")
        if len(played) and (start := times.searchsorted(table.labels[is_played][0])) > _NOTABLE_WAIT * len(span):
            first = span.label(start)
            sentences.append(f"The account is in cash until {first}. Give first={first!r} to leave that time out.")
        figures = {"played": len(played), "not_played": table.rows - len(played), "off_session": table.off_session}
        return Finding("Weights", " ".join(sentences), figures)


def _require_allowed(placed: PlacedWeights, panel: Panel, terms: Terms) -> None:
    venue, values = VENUES[panel.market], placed.values
    if not venue.allows_shorts and (values < -1e-9).any():
        row, column = np.argwhere(values < -1e-9)[0]
        day = label_text(placed.labels.item(row), panel.interval)
        raise InputError(
            f"The weights: {placed.symbols[column]} has {values[row, column]:g} on {day}, but the {panel.market} "
            "market allows no short sales. Give weights from 0, as with weights.clip(lower=0)."
        )
    margin = min(terms.dated_rates(panel.market)["initial_margin"].values()) if venue.lends_on_margin else 1.0
    gross = np.nansum(np.abs(values), axis=1)
    if (is_over := gross * margin > 1 + _ROUNDING).any():
        row = is_over.argmax()
        day = label_text(placed.labels.item(row), panel.interval)
        raise InputError(
            f"The weights of {day} add up to {gross[row]:.4g} without their signs, but the {panel.market} market "
            f"allows at most {1 / margin:g}. Give fractions of equity, such as 0.25 for 25%, or scale the row down."
        )
