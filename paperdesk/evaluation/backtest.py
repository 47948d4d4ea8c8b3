"""A replay with what is needed to judge it: buy-and-hold, and the spread over the model's seeds."""

from dataclasses import asdict, dataclass, replace
from datetime import date
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from ..agent import Agent, LearningAgent
from ..broker.enums import Event
from ..broker.terms import Terms
from ..errors import agent_errors, join_names
from ..learning.training import Progress
from ..market.panel import Panel
from ..market.times import day_date, moment
from ..market.venues import currency_of
from ..metrics.capacity import break_even_borrow_fee, capacity
from ..metrics.performance import Performance
from ..replay import Replay, replay
from ..reporting.finding import Finding
from ..reporting.idle_holdings import describe_idle_holdings

IN_SAMPLE = "In-sample: the model was trained on some of these dates, or on later ones."


@dataclass(frozen=True)
class BacktestResult:
    agent: str
    result: Replay
    benchmark_name: str
    benchmark: Replay
    cost_free: Replay | None  # of a model that was replayed with costs
    seeds: dict[int, Performance]  # each of the model's seeds alone
    in_sample: bool
    defects: tuple[str, ...]
    terms: Terms
    about_model: str
    findings: tuple[Finding, ...]
    trials: int = 1  # on this data, this one included

    @property
    def equity(self) -> pd.Series:
        return self.result.equity

    @property
    def fills(self) -> pd.DataFrame:
        return self.result.fills

    @property
    def table(self) -> pd.DataFrame:
        """A row of figures for each of the `columns`."""
        runs = (self.result, self.cost_free, self.benchmark)
        return pd.DataFrame([asdict(run.performance) for run in runs if run], pd.Index(self.columns))

    @property
    def is_cost_free(self) -> bool:
        return self.terms.costs == "none"

    @cached_property
    def capacity(self) -> float | None:
        """The opening cash at which impact and the volume cap would take half of the gain."""
        return capacity(self.result, self.terms)

    @property
    def break_even_borrow_fee(self) -> float | None:
        """The yearly fee for borrowing shares that would cancel the replay's gain, or None without shorts or a gain."""
        return break_even_borrow_fee(self.result)

    @property
    def title(self) -> str:
        panel = self.result.panel
        symbols = describe_symbols(panel)
        first, last = (day_date(day) for day in panel.clock["day"][[0, -1]])
        return f"{self.agent} on {symbols}, {first} to {last}, {'without' if self.is_cost_free else 'with'} costs"

    @property
    def refusals(self) -> dict[str, int]:
        """How many orders were cut or refused, by reason."""
        reasons = self.result.orders["reason"]
        return {str(reason): int(times) for reason, times in reasons.loc[reasons != ""].value_counts().items()}

    @property
    def columns(self) -> list[str]:
        return [self.agent, *["without costs"] * bool(self.cost_free), self.benchmark_name]

    @property
    def break_even_bps(self) -> float | None:
        """The cost of a trade, over its value, that would have eaten the whole gain of the cost-free replay."""
        run = self.cost_free or (self.result if self.is_cost_free else None)
        if run is None or not run.performance.fills or run.performance.total_return <= -1:
            return None
        trades = run.journal[run.journal["event"] == Event.TRADE]
        turned_over = np.abs(trades["quantity"] * trades["price"] / run.curve[trades["row"]]).sum()
        return float(1e4 * np.log1p(run.performance.total_return) / turned_over)

    def figures(self) -> list[list[str]]:
        """Each figure's name, with its value in each of the `columns`."""
        panel = self.result.panel
        decimals = currency_of(panel.market, panel.symbols).decimals if self.result.initial_cash < 1_000 else 2
        amount = f"{{:,.{min(decimals, 6)}f}}"
        slippage_parts = ("spread", "impact") if self.terms.estimates_slippage else ("slippage",)
        formats = {
            f"Equity ({self.result.currency})": ("equity", amount),
            "Return": ("total_return", "{:+,.2%}"),
            "Annual return": ("annual_return", "{:+,.2%}"),
            "Sharpe": ("sharpe", "{:.2f}"),
            "Max drawdown": ("max_drawdown", "{:.2%}"),
            "Turnover a year": ("turnover", "{:,.1f}×"),
            "Fills": ("fills", "{:,}"),
            "Fees": ("fees", amount),
            **{name.capitalize(): (name, amount) for name in slippage_parts},
            "Borrow": ("borrow", amount),
            "Interest": ("interest", amount),
            "Dividend tax": ("taxes", amount),
        }
        rows = []
        for name, (key, pattern) in formats.items():
            values = [getattr(run.performance, key) for run in (self.result, self.cost_free, self.benchmark) if run]
            if any(values) or key not in ("borrow", "interest", "taxes"):
                rows.append([name, *(format_metric(value, pattern) for value in values)])
        return rows

    def remarks(self) -> list[str]:
        remarks = [IN_SAMPLE] * self.in_sample + describe_hindsight(self.result.panel)
        remarks += [self.about_model] * bool(self.about_model)
        if self.seeds:
            seeds = self.seeds.values()
            remarks.append(describe_seeds([seed.total_return for seed in seeds], [seed.sharpe for seed in seeds]))
        if (edge := self.break_even_bps) is not None:
            remarks.append(
                f"The gain vanishes at a cost of {edge:,.2f} basis points of each trade."
                if edge > 0
                else "It loses even without costs."
            )
        remarks += self._describe_margins()
        if written_off := self.result.written_off:
            remarks.append(f"Holdings that were written off, and have not traded since: {join_names(written_off, 5)}.")
        remarks += _describe_delistings(self.result) + describe_idle_holdings(self.result.idle_holdings)
        if self.trials > 1:
            remarks.append(f"This is one of {self.trials:,} trials on this data. `evaluate` allows for that.")
        remarks += [finding.text for finding in self.findings if not finding.chart or finding.figures]
        if refusals := self.refusals:
            reasons = ", ".join(f"{reason} ({times:,})" for reason, times in refusals.items())
            remarks.append(f"Orders were cut or refused for: {reasons}.")
        remarks += _describe_idle_ends(self.result.panel)
        return remarks + describe_defects(self.defects)

    def _describe_margins(self) -> list[str]:
        """Return sentences on the size, and on the borrow fee, that the gain could bear."""
        remarks, performance = [], self.result.performance
        if self.capacity:
            size = f"{self.capacity:,.12g} {self.result.currency}"
            remarks.append(f"The gain would halve with about {size}, through impact and the volume cap.")
        elif self.terms.estimates_slippage and self.terms.impact and performance.spread and not performance.impact:
            remarks.append("The data has no volume, so no impact was charged, and the strategy's capacity is unknown.")
        if fee := self.break_even_borrow_fee:
            remarks.append(f"The gain vanishes at a borrow fee of {fee:,.1%} a year.")
        return remarks

    def summary(self) -> dict[str, Any]:
        panel = self.result.panel
        return {
            "agent": self.agent,
            "first": panel.label(0),
            "last": panel.label(-1),
            "currency": self.result.currency,
            **asdict(self.result.performance),
            "positions": self.result.positions,
            "refusals": self.refusals,
            "benchmark": {"name": self.benchmark_name, **asdict(self.benchmark.performance)},
            "without_costs": self.cost_free and asdict(self.cost_free.performance),
            "break_even_bps": self.break_even_bps,
            "break_even_borrow_fee": self.break_even_borrow_fee,
            "capacity": self.capacity,
            "idle_holdings": self.result.idle_holdings,
            "written_off": self.result.written_off,
            "seeds": {seed: asdict(performance) for seed, performance in self.seeds.items()},
            "findings": {finding.title: finding.figures for finding in self.findings if finding.figures},
            "in_sample": self.in_sample,
            "hindsight": bool(panel.hindsight_from()),
            "trials": self.trials,
            "defective_rows": len(self.defects),
            "defects": self.defects[:100],
        }


def format_metric(value: float, pattern: str) -> str:
    """A few good days make an absurd annual return, which must not widen the table."""
    if "%" in pattern and value >= 1_000:
        return f"×{value + 1:.3g}"
    return pattern.format(value) if abs(value) < 1e15 else f"{value:.1e}"


def _describe_delistings(result: Replay) -> list[str]:
    """Return a sentence on the payouts that were assumed, since the data does not say what holders got."""
    entries = result.journal[(result.journal["event"] == Event.DELISTING) & (result.journal["quantity"] < 0)]
    assumed = entries[np.isnan(result.holdings["delisting_return"][entries["column"]])]
    if not len(assumed):
        return []
    return [
        f"Holdings that were delisted, and not in a known merger: {len(assumed):,}. They were paid their last close "
        f"less {result.totals['haircut']:.0%}, which came to {assumed['cash'].sum():,.2f} {result.currency}."
    ]


def _describe_idle_ends(panel: Panel) -> list[str]:
    """A dataset's other symbols may set times at which these have no bars."""
    traded = np.flatnonzero((panel.bars["close"] > 0).any(axis=1))
    if traded[-1] + 1 - traded[0] > 0.95 * len(panel):
        return []
    first, last = (panel.label(row)[:10] for row in traded[[0, -1]])
    return [f"Annual figures count the time in which these symbols had no bars. Give --from {first} --to {last}."]


def describe_seeds(returns: list[float], sharpes: list[float]) -> str:
    return (
        f"The {len(returns)} seeds decide together. Alone, their returns run from {min(returns):+.2%} to "
        f"{max(returns):+.2%}, and their Sharpe ratios from {min(sharpes):.2f} to {max(sharpes):.2f}."
    )


def describe_symbols(panel: Panel) -> str:
    return join_names(panel.symbols) if len(panel.symbols) <= 3 else f"{len(panel.symbols):,} symbols"


def describe_hindsight(panel: Panel, first_row: int = 0) -> list[str]:
    """Return a warning if a result from this row on rests on symbols that were chosen with hindsight."""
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
    holder: Agent,
    held: Panel,
    terms: Terms,
    first: date | None,
    last: date | None,
    progress: Progress,
) -> BacktestResult:
    """`holder` is the benchmark's agent, and `held` what it buys."""
    learned = isinstance(agent, LearningAgent) and bool(agent.model.tensors)
    voters = agent.model.manifest.seeds if isinstance(agent, LearningAgent) and agent.params.seed is None else []
    alone = voters if learned and len(voters) > 1 else []
    also_free = learned and terms.costs == "market"
    numbers, runs = count(), 1 + also_free + len(alone)

    def play(player: Agent, terms: Terms, remark: str = "") -> Replay:
        number = next(numbers)

        def report(share: float) -> None:
            progress(int(1_000 * (number + share)), 1_000 * runs, remark)

        return replay(player, panel, terms, first, last, check=not number, progress=report)

    with agent_errors(name):
        result = play(agent, terms)
        findings = tuple(agent.findings(result))
    first, last = map(moment, result.panel.clock["time"][[0, -1]])
    fund = replay(holder, held, terms.for_benchmark(panel), first, last)
    scale = result.initial_cash / fund.initial_cash
    benchmark = replace(
        fund, initial_cash=result.initial_cash, performance=fund.performance.scaled(scale), curve=fund.curve * scale
    )

    seeds, cost_free, about = {}, None, ""
    if isinstance(agent, LearningAgent):
        about, kind, model = agent.describe(), type(agent), agent.model
        if also_free:
            cost_free = play(kind(agent.params, model), terms.without_costs(), "without costs")
        for seed in alone:
            voter = kind(agent.params.model_copy(update={"seed": seed}), model)
            seeds[seed] = play(voter, terms, f"seed {seed} alone").performance
    held_name = f"hold {held.symbols[0]}" if len(held.symbols) == 1 else "buy and hold"
    in_sample = is_in_sample(agent, result.panel)
    return BacktestResult(
        name, result, held_name, benchmark, cost_free, seeds, in_sample, panel.defects, terms, about, findings
    )


def is_in_sample(agent: Agent, replayed: Panel) -> bool:
    """Dates before a model's training count too, since it has seen their future."""
    return isinstance(agent, LearningAgent) and day_date(replayed.clock["day"][0]) <= agent.model.manifest.last
