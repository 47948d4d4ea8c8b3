"""A replay with what is needed to judge it: buy-and-hold, and the spread over the model's seeds."""

from dataclasses import asdict, dataclass, replace
from datetime import date
from typing import Any

from ..agent import Agent, LearningAgent
from ..broker.terms import Terms
from ..errors import InputError, blame, listing
from ..market.panel import Panel
from ..market.times import day_date, moment
from ..replay import Replay, replay
from .finding import Finding
from .performance import Performance


@dataclass(frozen=True)
class Trial:
    agent: str
    result: Replay
    benchmark_name: str
    benchmark: Replay
    seeds: dict[int, Performance]  # each of the model's seeds alone
    in_sample: bool
    defects: tuple[str, ...]
    costs: str
    about_model: str
    findings: tuple[Finding, ...]

    @property
    def title(self) -> str:
        panel = self.result.panel
        symbols = listing(panel.symbols) if len(panel.symbols) <= 3 else f"{len(panel.symbols):,} symbols"
        first, last = (day_date(day) for day in panel.clock["day"][[0, -1]])
        return f"{self.agent} on {symbols}, {first} to {last}, {'with' if self.costs == 'market' else 'without'} costs"

    @property
    def refusals(self) -> dict[str, int]:
        """How many orders were cut or refused, by reason."""
        reasons = self.result.orders["reason"]
        return {str(reason): int(count) for reason, count in reasons.loc[reasons != ""].value_counts().items()}

    def figures(self) -> list[tuple[str, str, str]]:
        """Each figure's name, with the agent's value and the benchmark's."""
        amount = f"{{:,.{6 if self.result.panel.market == 'crypto' and self.result.initial_cash < 1_000 else 2}f}}"
        formats = {
            f"Equity ({self.result.currency})": ("equity", amount),
            "Return": ("total_return", "{:+,.2%}"),
            "Annual return": ("annual_return", "{:+,.2%}"),
            "Sharpe": ("sharpe", "{:.2f}"),
            "Max drawdown": ("max_drawdown", "{:.2%}"),
            "Turnover a year": ("turnover", "{:,.1f}×"),
            "Fills": ("fills", "{:,}"),
            "Fees": ("fees", amount),
            "Slippage": ("slippage", amount),
            "Borrow": ("borrow", amount),
            "Dividend tax": ("taxes", amount),
        }
        rows = []
        for name, (key, pattern) in formats.items():
            own, held = (getattr(run.performance, key) for run in (self.result, self.benchmark))
            if own or held or key not in ("borrow", "taxes"):
                rows.append(
                    (name, *(pattern.format(value) if abs(value) < 1e15 else f"{value:.1e}" for value in (own, held)))
                )
        return rows

    def remarks(self) -> list[str]:
        remarks = ["In-sample: the model was trained on some of these dates."] * self.in_sample
        remarks += [self.about_model] * bool(self.about_model)
        if self.seeds:
            returns, sharpes = (
                [getattr(seed, key) for seed in self.seeds.values()] for key in ("total_return", "sharpe")
            )
            remarks.append(
                f"The {len(self.seeds)} seeds decide together. Alone, their returns run from {min(returns):+.2%} to "
                f"{max(returns):+.2%}, and their Sharpe ratios from {min(sharpes):.2f} to {max(sharpes):.2f}."
            )
        remarks += [finding.text for finding in self.findings if not finding.chart or finding.figures]
        if refusals := self.refusals:
            remarks.append(f"Cut or refused: {', '.join(f'{reason} {count:,}' for reason, count in refusals.items())}.")
        return remarks + describe_defects(self.defects)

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
            "seeds": {seed: asdict(performance) for seed, performance in self.seeds.items()},
            "findings": {finding.title: finding.figures for finding in self.findings if finding.figures},
            "in_sample": self.in_sample,
            "defective_rows": len(self.defects),
            "defects": self.defects[:100],
        }


def describe_defects(defects: tuple[str, ...]) -> list[str]:
    if not defects:
        return []
    named = "; ".join(defects[:3]) + ("; … (`paperdesk data show` lists more)" if len(defects) > 3 else "")
    return [f"Defective rows, which fill no order: {len(defects):,}. {named}."]


def run_trial(
    name: str,
    agent: Agent,
    panel: Panel,
    holder: Agent,
    held: Panel,
    terms: Terms,
    first: date | None,
    last: date | None,
) -> Trial:
    """`holder` is the benchmark's agent, and `held` what it buys."""
    try:
        result = replay(agent, panel, terms, first, last)
        findings = tuple(agent.findings(result))
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"The agent {name} failed: {blame(error)}. Fix it, and replay again.") from error
    first, last = map(moment, result.panel.clock["time"][[0, -1]])
    fund = replay(holder, held, terms.for_benchmark(), first, last)
    scale = result.initial_cash / fund.initial_cash
    benchmark = replace(
        fund, initial_cash=result.initial_cash, performance=fund.performance.scaled(scale), curve=fund.curve * scale
    )

    seeds, in_sample, about = {}, False, ""
    if isinstance(agent, LearningAgent):
        manifest = agent.model.manifest
        about = agent.describe()
        in_sample = first.date() <= manifest.last and manifest.first <= last.date()
        if agent.params.seed is None and len(manifest.seeds) > 1 and agent.model.tensors:
            for seed in manifest.seeds:
                alone = type(agent)(agent.params.model_copy(update={"seed": seed}), agent.model)
                seeds[seed] = replay(alone, panel, terms, first, last).performance
    held_name = f"hold {held.symbols[0]}" if len(held.symbols) == 1 else "buy and hold"
    return Trial(name, result, held_name, benchmark, seeds, in_sample, panel.defects, terms.costs, about, findings)
