"""A backtest: an agent's replay beside its benchmark, without costs and for each seed, and the costs it could bear."""

import math
from collections import Counter
from dataclasses import asdict, dataclass, field
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..agent import Agent, Finding, LearningAgent
from ..broker.enums import Event, Reason, display_name
from ..broker.terms import Terms
from ..display import Displayed, TextTable
from ..errors import agent_errors, join_names
from ..learning.training import Progress
from ..market.panel import Panel
from ..market.times import day_date
from ..market.venues import currency_of
from ..metrics.excess import Excess
from ..metrics.excess_text import describe_attribution
from ..metrics.forbidden import describe_forbidden
from ..metrics.performance import METRICS, Metric, Performance, describe_idle_holdings
from ..metrics.replay_trades import trades_of
from ..metrics.trades import TRADE_COLUMNS, Trades
from ..metrics.within_bar import describe_gains_within_bars
from ..replay import Replay
from ..replay_together import replay_together
from .benchmarks import Benchmark, BenchmarkResult
from .comparison import Comparison

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

IN_SAMPLE = "In-sample: the model was trained on some of these dates, or on later ones."
_PERFORMANCE_ROWS = ("total_return", "annual_return", "sharpe", "max_drawdown", "turnover", "fills")
_INDEX_ROWS = ("equity", "total_return", "annual_return", "sharpe", "max_drawdown")  # an index makes no trades
_OPTIONAL_COSTS = {"borrow": "Borrow", "interest": "Interest", "taxes": "Dividend tax"}  # shown only if charged

_MAX_MULTIPLE = 1e9  # of the account's size, up to which its capacity is sought
_BISECTIONS = 12  # these place the multiple within half a per cent


@dataclass(frozen=True, repr=False)
class BacktestResult(Displayed):
    """An agent's replay with the replays that it is compared with, and the figures and remarks to report."""

    agent: str
    result: Replay
    comparison: Comparison  # with the benchmark
    cost_free: Replay | None  # only for a trained model whose own replay had costs
    seeds: dict[int, Performance]  # each of the model's seeds alone
    in_sample: bool
    defects: tuple[str, ...]
    terms: Terms
    about_model: str
    findings: tuple[Finding, ...]
    chose_benchmark: bool  # the user named it
    trials: int = 1  # of the same search, this one included
    attribution: dict[str, float] = field(default_factory=dict)  # the return a year by source, not compounded

    @property
    def equity(self) -> pd.Series:
        return self.result.equity

    @property
    def benchmark(self) -> BenchmarkResult:
        return self.comparison.benchmark

    @property
    def excess(self) -> Excess:
        """The result against the benchmark, which has `excess_return`, `tracking_error` and `information_ratio`."""
        return self.comparison.excess

    @property
    def fills(self) -> pd.DataFrame:
        return self.result.fills

    @property
    def orders(self) -> pd.DataFrame:
        return self.result.orders

    @cached_property
    def round_trips(self) -> Trades:
        """The replay's round trips, with their `figures()` and `rows()`."""
        return trades_of(self.result, self.agent)

    @property
    def trades(self) -> pd.DataFrame:
        """A table with a row for each round trip, the open ones last. Their profits add up to the replay's."""
        table = pd.DataFrame(self.round_trips.rows(), columns=pd.Index(TRADE_COLUMNS))
        return table.assign(
            **{key: pd.to_datetime(table[key], utc=True).dt.tz_localize(None) for key in ("opened", "closed")}
        )

    @property
    def table(self) -> pd.DataFrame:
        """The performance metrics of the agent, its cost-free replay if any, and the benchmark, a row for each."""
        return pd.DataFrame([asdict(run.performance) for run in self._replays], pd.Index(self.columns))

    @property
    def _replays(self) -> list[Replay | BenchmarkResult]:
        return [run for run in (self.result, self.cost_free, self.benchmark) if run]

    @cached_property
    def capacity(self) -> float | None:
        """The opening cash at which impact and the volume cap would halve the gain. None without a gain or impact."""
        return _estimate_capacity(self.result, self.terms)

    @property
    def break_even_borrow_fee(self) -> float | None:
        """The yearly fee for borrowing shares that would cancel the replay's gain, or None without shorts or a gain."""
        gain, totals = self.result.performance.total_return, self.result.totals
        if gain <= -1 or not totals["short_years"]:
            return None
        fee = float((math.log1p(gain) + totals["borrow_drag"]) / totals["short_years"])
        return fee if fee > 0 else None

    @property
    def title(self) -> str:
        panel = self.result.panel
        return f"{self.agent} on {describe_symbols(panel)}, {describe_span(panel, self.terms.costs)}"

    @property
    def warning(self) -> str | None:
        """What must be said before any figure: that the market refused the agent's shorts or leverage. Else None."""
        return describe_forbidden(self.result.panel.market, self.result.forbidden)

    @property
    def refusals(self) -> dict[str, int]:
        journal = self.result.journal
        reasons = journal["reason"][(journal["event"] == Event.TRADE) & (journal["reason"] != 0)]
        return {display_name(Reason(reason)): times for reason, times in Counter(reasons.tolist()).most_common()}

    @property
    def columns(self) -> list[str]:
        if self.cost_free:
            return [self.agent, "without costs", self.benchmark.name]
        return [self.agent, self.benchmark.name]

    @property
    def break_even_bps(self) -> float | None:
        """The cost, in basis points of traded value, that would cancel the cost-free gain, or None if unknown."""
        run = self.cost_free or (self.result if self.terms.costs == "none" else None)
        if run is None or not run.performance.fills or run.performance.total_return <= -1:
            return None
        trades = run.journal[run.journal["event"] == Event.TRADE]
        turned_over = np.abs(trades["quantity"] * trades["price"] / run.curve[trades["row"]]).sum()
        return float(1e4 * np.log1p(run.performance.total_return) / turned_over)

    def figures(self) -> list[list[str]]:
        """Return the table of results as text: a row for each metric, with its label and a value for each replay."""
        panel = self.result.panel
        decimals = currency_of(panel.market, panel.symbols).decimals if self.result.initial_cash < 1_000 else 2
        amount = f"{{:,.{min(decimals, 6)}f}}"
        costs = ("fees", "spread", "impact") if self.terms.estimates_slippage else ("fees", "slippage")
        metrics = {
            "equity": Metric(f"Equity ({self.result.currency})", amount),
            **{key: METRICS[key] for key in _PERFORMANCE_ROWS},
            **{key: Metric(key.capitalize(), amount) for key in costs},
            **{key: Metric(label, amount) for key, label in _OPTIONAL_COSTS.items()},
        }
        rows = []
        for key, metric in metrics.items():
            values = [getattr(run.performance, key) for run in self._replays]
            if any(values) or key not in _OPTIONAL_COSTS:
                rows.append([metric.label, *map(metric.format, values)])
                if self.benchmark.kind != "hold" and key not in _INDEX_ROWS:
                    rows[-1][-1] = "-"
        return rows

    def remarks(self) -> list[str]:
        remarks = [IN_SAMPLE] if self.in_sample else []
        remarks += describe_hindsight(self.result.panel) + describe_gains_within_bars(self.result)
        remarks += self.comparison.remarks()
        if self.chose_benchmark:
            remarks += describe_attribution(self.comparison.attribution)
        if self.about_model:
            remarks.append(self.about_model)
        if self.seeds:
            seeds = self.seeds.values()
            remarks.append(describe_seeds([seed.total_return for seed in seeds], [seed.sharpe for seed in seeds]))
        if (bps := self.break_even_bps) is not None:
            margin = f"The gain vanishes at a cost of {bps:,.2f} basis points of each trade."
            remarks.append(margin if bps > 0 else "It loses even without costs.")
        remarks += self._describe_margins()
        if written_off := self.result.written_off:
            remarks.append(f"Holdings that were written off, and have not traded since: {join_names(written_off, 5)}.")
        remarks += _describe_delistings(self.result) + describe_idle_holdings(self.result.idle_holdings)
        if self.trials > 1:
            remarks.append(f"This is one of {self.trials:,} trials of a search. `evaluate` allows for that.")
        remarks += [finding.text for finding in self.findings if not finding.chart or finding.figures]
        if refusals := self.refusals:
            reasons = ", ".join(f"{reason} ({times:,})" for reason, times in refusals.items())
            remarks.append(f"Orders were cut or refused for: {reasons}.")
        remarks += _describe_idle_ends(self.result.panel)
        return remarks + describe_defects(self.defects)

    def _describe_margins(self) -> list[str]:
        remarks = []
        performance = self.result.performance
        if self.capacity:
            size = f"{self.capacity:,.12g} {self.result.currency}"
            remarks.append(f"The gain would halve with about {size}, through impact and the volume cap.")
        elif self.terms.estimates_slippage and self.terms.impact and performance.spread and not performance.impact:
            remarks.append("The data has no volume, so no impact was charged, and the strategy's capacity is unknown.")
        if fee := self.break_even_borrow_fee:
            remarks.append(f"The gain vanishes at a borrow fee of {fee:,.1%} a year.")
        return remarks

    def plot(self) -> "Figure":
        """Return a chart of the equity and drawdown of the agent and of its benchmark."""
        from ..reporting.charts import titled
        from ..reporting.result_charts import backtest_chart

        return titled(backtest_chart(self), self.title)

    def report(self, out: Path | str) -> Path:
        """Write report.html and its CSV files to a folder, as `replay --out` does, and return the page's path."""
        from ..reporting.pages import write_backtest_report

        write_backtest_report(self, Path(out))
        return Path(out, "report.html")

    def _headline(self) -> str:
        own, held = (
            METRICS["total_return"].format(run.performance.total_return) for run in (self.result, self.benchmark)
        )
        is_suspect = any(finding.figures.get("implausible") for finding in self.findings)
        cautions = {", in-sample": self.in_sample, ", suspected look-ahead": is_suspect}
        cautions[", symbols chosen with hindsight"] = bool(self.result.panel.hindsight_from())
        figures = f"return {own} ({self.benchmark.name} {held}), Sharpe {self.result.performance.sharpe:.2f}"
        return figures + "".join(text for text, applies in cautions.items() if applies)

    def _tables(self) -> list[TextTable]:
        return [TextTable(["", *self.columns], self.figures())]

    def summary(self) -> dict[str, Any]:
        panel = self.result.panel
        return {
            "warning": self.warning,
            "forbidden": self.result.forbidden,
            "agent": self.agent,
            "first": panel.label(0),
            "last": panel.label(-1),
            "currency": self.result.currency,
            **asdict(self.result.performance),
            **self.comparison.summary(),
            "positions": self.result.positions,
            "trades": self.round_trips.figures(),
            "refusals": self.refusals,
            "without_costs": self.cost_free and asdict(self.cost_free.performance),
            "break_even_bps": self.break_even_bps,
            "break_even_borrow_fee": self.break_even_borrow_fee,
            "capacity": self.capacity,
            "idle_holdings": self.result.idle_holdings,
            "written_off": self.result.written_off,
            "seeds": {seed: asdict(own) | self.comparison.seeds[seed].figures() for seed, own in self.seeds.items()},
            "findings": {finding.title: finding.figures for finding in self.findings if finding.figures},
            "in_sample": self.in_sample,
            "hindsight": bool(panel.hindsight_from()),
            "trials": self.trials,
            "attribution": self.attribution,
            "defective_rows": len(self.defects),
            "defects": self.defects[:100],
        }


def _describe_delistings(result: Replay) -> list[str]:
    assumed = result.assumed_delistings
    if not len(assumed):
        return []
    return [
        f"Holdings that were delisted, and not in a known merger: {len(assumed):,}. They were paid their last close "
        f"less {result.totals['haircut']:.0%}, which came to {assumed['cash'].sum():,.2f} {result.currency}."
    ]


def _describe_idle_ends(panel: Panel) -> list[str]:
    """Return a list of one warning if 5% or more of the span is before the first price or after the last, or []."""
    closes = panel.bars["close"]
    if (closes[[0, -1]] > 0).any(axis=1).all():
        return []
    traded = np.flatnonzero((closes > 0).any(axis=1))
    if traded[-1] + 1 - traded[0] > 0.95 * len(panel):
        return []
    first, last = (panel.label(row)[:10] for row in traded[[0, -1]])
    return [f"Annual figures count the time in which these symbols had no bars. Give --from {first} --to {last}."]


def describe_seeds(returns: list[float], sharpes: list[float]) -> str:
    if np.ptp(returns) < 1e-12 and np.ptp(sharpes) < 1e-9:
        return f"The {len(returns)} seeds do not differ: each trades alike, so their agreement is no evidence."
    return (
        f"The {len(returns)} seeds decide together. Alone, their returns run from {min(returns):+.2%} to "
        f"{max(returns):+.2%}, and their Sharpe ratios from {min(sharpes):.2f} to {max(sharpes):.2f}."
    )


def describe_symbols(panel: Panel) -> str:
    return join_names(panel.symbols) if len(panel.symbols) <= 3 else f"{len(panel.symbols):,} symbols"


def describe_span(panel: Panel, costs: str) -> str:
    first, last = (day_date(day) for day in panel.clock["day"][[0, -1]])
    return f"{first} to {last}, {'with' if costs == 'market' else 'without'} costs"


def describe_hindsight(panel: Panel, first_row: int = 0) -> list[str]:
    """Return a list of one warning if results from `first_row` on rest on symbols chosen with hindsight, or else []."""
    return [hindsight.warning] if (hindsight := panel.hindsight_from(first_row)) else []


def describe_defects(defects: tuple[str, ...]) -> list[str]:
    if not defects:
        return []
    named = "; ".join(defects[:3]) + ("; … (`paperdesk data show` lists more)" if len(defects) > 3 else "")
    return [f"Defective rows, which fill no order: {len(defects):,}. {named}."]


def run_backtest(
    name: str,
    agent: Agent,
    panel: Panel,
    benchmark: Benchmark,
    terms: Terms,
    first: date | None,
    last: date | None,
    progress: Progress,
) -> BacktestResult:
    """Replay an agent and its benchmark. A trained model is also replayed without costs, and with each seed alone."""
    model = agent.model if isinstance(agent, LearningAgent) and agent.model.tensors else None
    ensemble = model.manifest.seeds if model and agent.params.seed is None else []
    single_seeds = ensemble if len(ensemble) > 1 else []
    runs = [(agent, terms)]
    if isinstance(agent, LearningAgent):
        variants = [({"seed": seed}, terms) for seed in single_seeds]
        variants += [({}, terms.without_costs())] if model and terms.costs == "market" else []
        runs += [(type(agent)(agent.params.model_copy(update=changes), agent.model), own) for changes, own in variants]

    def report(share: float) -> None:
        progress(int(1_000 * share), 1_000, "")

    compared = benchmark.measure(panel, panel.rows(first, last), terms)  # first, since it may be refused
    with agent_errors(name):
        result, *others = replay_together(runs, panel, first, last, report)
        findings = tuple(agent.findings(result))

    alone = dict(zip(single_seeds, others, strict=False))
    cost_free = others[-1] if len(others) > len(alone) else None
    seeds = {seed: run.performance for seed, run in alone.items()}
    seed_excesses = {seed: compared.excess(run.curve) for seed, run in alone.items()}
    about = agent.describe() if isinstance(agent, LearningAgent) else ""
    in_sample = is_in_sample(agent, result.panel)
    comparison = Comparison(compared, result.curve, seed_excesses)
    return BacktestResult(
        name,
        result,
        comparison,
        cost_free,
        seeds,
        in_sample,
        panel.defects,
        terms,
        about,
        findings,
        bool(benchmark.choice),
    )


def is_in_sample(agent: Agent, replayed: Panel) -> bool:
    """Return whether a replay starts on or before the model's last training day, so that it has seen the future."""
    return isinstance(agent, LearningAgent) and day_date(replayed.clock["day"][0]) <= agent.model.manifest.last


def _estimate_capacity(result: Replay, terms: Terms) -> float | None:
    """Return the opening cash at which the gain would be half of what it was, or None if that cannot be told.

    Every fill is scaled up. Its impact grows with the square root of its size, and the part of it that passes the
    volume cap is lost, with that part's share of the gain.
    """
    gain, journal = result.performance.total_return, result.journal
    fills = journal[(journal["event"] == Event.TRADE) & (journal["quantity"] != 0)]
    if gain <= 0 or not fills["impact"].any():
        return None
    equity = result.curve[fills["row"]]
    if (equity <= 0).any():
        return None
    impacts = fills["impact"] / equity
    sizes = np.abs(fills["quantity"]) * fills["price"]
    sizes /= sizes.sum()
    volumes = result.panel.bars["volume"][fills["row"], fills["column"]]
    room = np.nan_to_num(terms.volume_cap * volumes / np.abs(fills["quantity"]), nan=np.inf)
    growth_before_impact = math.log1p(gain) + impacts.sum()

    def growth_at(multiple: float) -> float:
        scales = np.minimum(room, multiple)
        return (growth_before_impact * sizes - impacts * np.sqrt(scales)) @ scales / multiple

    low, high = 1.0, _MAX_MULTIPLE
    for _ in range(_BISECTIONS):
        middle = math.sqrt(low * high)
        if growth_at(middle) > math.log1p(gain / 2):
            low = middle
        else:
            high = middle
    return float(f"{low * result.initial_cash:.2g}")  # an estimate deserves no more digits
