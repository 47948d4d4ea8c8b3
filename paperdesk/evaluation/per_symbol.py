"""Backtests that trade each symbol in an account of its own, and report the mean and spread over the symbols."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..agent import Agent
from ..broker.terms import Terms
from ..display import Displayed, TextTable
from ..errors import InputError, agent_errors
from ..loading import make_benchmark
from ..market.panel import Panel
from ..metrics.forbidden import Forbidden, describe_forbidden
from ..metrics.performance import METRICS, Performance
from ..replay import replay
from ..step import bars_kept
from .backtest import IN_SAMPLE, describe_hindsight, describe_span, is_in_sample

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

FIGURES = {key: METRICS[key] for key in ("total_return", "annual_return", "sharpe", "max_drawdown")}
FIGURES["fills"] = METRICS["fills"]._replace(pattern="{:,.1f}")  # a mean over the symbols


@dataclass(frozen=True)
class PerSymbolMetrics:
    """The metrics and cumulative returns of a set of accounts that each trade one symbol."""

    figures: pd.DataFrame  # a row of Performance for each symbol
    returns: np.ndarray  # each account's return since the start, as bars × symbols
    forbidden: Sequence[Forbidden] = ()  # what the market refused in any of the accounts


@dataclass(frozen=True, repr=False)
class PerSymbolResult(Displayed):
    """The results of trading each symbol alone (`own`), beside those of holding each symbol (`held`)."""

    agent: str
    panel: Panel  # the replayed span
    own: PerSymbolMetrics
    held: PerSymbolMetrics
    costs: str
    in_sample: bool

    @property
    def title(self) -> str:
        span = describe_span(self.panel, self.costs)
        return f"{self.agent} on each of {len(self.panel.symbols):,} symbols alone, {span}"

    @property
    def warning(self) -> str | None:
        """What must be said before any figure: that the market refused the agent's shorts or leverage. Else None."""
        return describe_forbidden(self.panel.market, self.own.forbidden)

    @property
    def ahead(self) -> int:
        """The number of symbols on which the agent ended ahead of holding."""
        return int((self.own.returns[-1] > self.held.returns[-1]).sum())

    def figures(self) -> list[list[str]]:
        """Return a row of text for each metric: its label, and its mean ± deviation for the agent and for holding."""
        rows = []
        for key, metric in FIGURES.items():
            columns = (accounts.figures[key].to_numpy() for accounts in (self.own, self.held))
            rows.append([metric.label, *(metric.format_spread(values.mean(), values.std()) for values in columns)])
        return rows

    def remarks(self) -> list[str]:
        returns = self.own.returns[-1]
        ends = (f"{returns[n]:+.1%} ({self.panel.symbols[n]})" for n in (returns.argmin(), returns.argmax()))
        return [
            *([IN_SAMPLE] if self.in_sample else []),
            *describe_hindsight(self.panel),
            "Figures are the mean ± the deviation over the first bar's universe, less symbols that never traded.",
            f"It is ahead of holding on {self.ahead:,} of {len(returns):,}. Its returns run from {' to '.join(ends)}.",
        ]

    def plot(self) -> "Figure":
        """Return a chart of the mean return over the symbols, and its spread, for the agent and for holding."""
        from ..reporting.charts import titled
        from ..reporting.result_charts import spread_chart

        return titled(spread_chart(self), self.title)

    def report(self, out: Path | str) -> Path:
        """Write report.html and each.csv to a folder, as `replay --each --out` does, and return the page's path."""
        from ..reporting.pages import write_per_symbol_report

        write_per_symbol_report(self, Path(out))
        return Path(out, "report.html")

    def _headline(self) -> str:
        in_sample = ", in-sample" if self.in_sample else ""
        return f"mean return {self.own.returns[-1].mean():+,.2%}, ahead of holding on {self.ahead:,}{in_sample}"

    def _tables(self) -> list[TextTable]:
        return [TextTable(["", self.agent, "buy and hold"], self.figures())]

    def summary(self) -> dict[str, Any]:
        def over_symbols(accounts: PerSymbolMetrics) -> dict[str, Any]:
            figures = {key: accounts.figures[key].to_numpy() for key in FIGURES}
            deviations = {key: values.std() for key, values in figures.items()}
            return {key: values.mean() for key, values in figures.items()} | {"deviation": deviations}

        return {
            "warning": self.warning,
            "forbidden": list(self.own.forbidden),
            "agent": self.agent,
            "first": self.panel.label(0),
            "last": self.panel.label(-1),
            **over_symbols(self.own),
            "benchmark": over_symbols(self.held),
            "ahead": self.ahead,
            "in_sample": self.in_sample,
            "hindsight": bool(self.panel.hindsight_from()),
            "symbols": self.own.figures.to_dict("index"),
        }


def run_per_symbol(
    name: str, agent: Agent, panel: Panel, terms: Terms, first: date | None, last: date | None
) -> PerSymbolResult:
    """Replay the agent and buy-and-hold separately on each symbol of the first bar's universe."""
    rows = panel.rows(first, last)
    trades = (panel.bars["close"][rows.start : rows.stop] > 0).any(axis=0)
    members = np.flatnonzero(panel.bars["member"][rows.start] & trades)
    if not len(members):
        raise InputError(f"No symbol is in the universe on {panel.label(rows.start)}. Choose a later --from.")
    warm_up = min(rows.start, bars_kept(agent))
    panel = panel[rows.start - warm_up : rows.stop].only([panel.symbols[column] for column in members])
    rows = range(warm_up, len(panel))
    vectorised = type(agent).each_alone is not Agent.each_alone
    with agent_errors(name):
        own = _step_together(agent, panel, rows, terms) if vectorised else _replay_in_turn(agent, panel, first, terms)
    held = _replay_in_turn(make_benchmark(), panel, first, terms.for_benchmark(panel))
    return PerSymbolResult(name, panel[warm_up:], own, held, terms.costs, is_in_sample(agent, panel[warm_up:]))


def _replay_in_turn(agent: Agent, panel: Panel, first: date | None, terms: Terms) -> PerSymbolMetrics:
    results, returns, forbidden = [], [], set[Forbidden]()
    for symbol in panel.symbols:
        result = replay(deepcopy(agent), panel.only([symbol]), terms, first)
        results.append(result.performance)
        returns.append(result.curve / result.initial_cash - 1)
        forbidden.update(result.forbidden)
    return replace(_accounts(panel, results, np.stack(returns, axis=1)), forbidden=sorted(forbidden, reverse=True))


def _step_together(agent: Agent, panel: Panel, rows: range, terms: Terms) -> PerSymbolMetrics:
    agent.prepare(panel.market, panel.interval, panel.symbols[:1])
    steps = [(broker, broker.accounts["equity"].copy()) for broker in agent.each_alone(panel, rows, terms)]
    broker = steps[-1][0]
    results = [Performance.of(account, broker.initial_cash, panel.market) for account in broker.accounts]
    return _accounts(panel, results, np.array([equity for _, equity in steps]) / broker.initial_cash - 1)


def _accounts(panel: Panel, results: list[Performance], returns: np.ndarray) -> PerSymbolMetrics:
    return PerSymbolMetrics(pd.DataFrame(map(asdict, results), pd.Index(panel.symbols, name="symbol")), returns)
