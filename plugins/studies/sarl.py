"""The study of the SARL agent: its baselines, and what simulated labels of known accuracy would earn."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from paperdesk import Terms
from paperdesk.evaluation.backtest import BacktestResult
from paperdesk.market.venues import VENUES

from ..sarl.agent import horizons
from .framework import PAPER, TRADING, Experiment, ExperimentResult, Settings, Study, StudyContext, Table
from .report import pivot_heat_map

BASELINES = ("crp", "hold", "olmar", "wmamr")
ACCURACIES, DENSITIES = (0.5, 0.6, 0.7, 0.8, 0.9, 1.0), (0.2, 0.5, 0.8, 1.0)
LEARNERS: dict[str, Settings] = {"default": {}, "dpm": {"signal": "none"}}
_COMMISSION = 0.0025

AGENTS = Table(
    "agents",
    "SARL and the baselines",
    "DPM is SARL without its signal, and hold is equal weight.",
    labels=("agent",),
    brief=(*TRADING, "signal_accuracy"),
    curves_by=(),
)
SOURCES = Table(
    "paper",
    "The source's settings",
    "With the paper preset, and a commission of 0.25%.",
    labels=("agent",),
    brief=(*TRADING, "signal_accuracy"),
    curves_by=(),
)
HORIZONS = Table(
    "horizons",
    "By horizon",
    "The final value, and the Sharpe ratio over a risk-free 2%.",
    labels=("agent",),
    brief=("horizon", "value", "excess_sharpe"),
)
VARIANTS = Table(
    "variants",
    "Variants",
    "Other gradients; simulated labels as accurate and as dense as the real signal; 25 basis points of slippage.",
    labels=("variant",),
    brief=TRADING,
)
LABELS = Table(
    "labels",
    "Simulated labels",
    "These read the future. They show what a signal of a known accuracy and density would be worth.",
    labels=("density", "accuracy"),
    brief=("value", "sharpe"),
    chart=partial(pivot_heat_map, across="accuracy", down="density", value="value", pattern=",.2f", log=True),
)


def runs(context: StudyContext) -> Iterator[Experiment]:
    for name in (*LEARNERS, *BASELINES):
        yield AGENTS.run(name, work=lambda name=name: _with_signal(_backtest(context, name)))
    for name in LEARNERS:
        yield HORIZONS.run(name, work=partial(_by_horizon, context, name))
    for name in (*LEARNERS, "crp"):
        yield SOURCES.run(name.replace("default", "sarl"), work=partial(_as_published, context, name))
    for algorithm in ("ppo", "reinforce"):
        yield VARIANTS.run(algorithm, work=partial(_by_gradient, context, algorithm))
    yield VARIANTS.run("simulated", work=partial(_as_good_as_real, context))
    for name in ("default", "crp"):
        yield VARIANTS.run(f"{name}, slipping", work=partial(_with_slippage, context, name))
    for density, accuracy in context.sized(product((0.5, 1.0), (0.5, 0.7, 0.9)), product(DENSITIES, ACCURACIES)):
        yield LABELS.run(density, accuracy, work=partial(_with_labels, context, density, accuracy))
    yield context.verdict(_effort(context))


def _effort(context: StudyContext) -> Settings:
    return context.sized({"steps": 500, "classifier_steps": 100}, {})


def _backtest(context: StudyContext, name: str, terms: Terms | None = None) -> BacktestResult:
    model_or_name = context.train(name, LEARNERS[name], _effort(context)) if name in LEARNERS else name
    return context.test(model_or_name, terms=terms)


def _with_slippage(context: StudyContext, name: str) -> ExperimentResult:
    return ExperimentResult.of(_backtest(context, name, Terms(slippage=25)))


def _signal(backtest: BacktestResult) -> Settings:
    return next((finding.figures for finding in backtest.findings if finding.title == "Signal"), {})


def _with_signal(backtest: BacktestResult) -> ExperimentResult:
    result = ExperimentResult.of(backtest)
    signal = _signal(backtest)
    result.rows[0] |= {"signal_accuracy": signal.get("accuracy"), "majority": signal.get("majority")}
    return result


def _by_horizon(context: StudyContext, name: str) -> ExperimentResult:
    figures = horizons(_backtest(context, name).result).figures.items()
    rows = [{"horizon": key, "value": row["value"], "excess_sharpe": row["sharpe"]} for key, row in figures]
    return ExperimentResult(rows=rows)


def _as_published(context: StudyContext, name: str) -> ExperimentResult:
    fee = "taker" if "taker" in VENUES[context.history.market].costs else "commission"
    terms = Terms(rates={fee: _COMMISSION})  # pyright: ignore[reportArgumentType]
    if name not in LEARNERS:
        return ExperimentResult.of(context.test(name, terms=terms))
    effort = context.sized({"steps": 2_000, "check_every": 500, "classifier_steps": 100, "online_steps": 1}, {})
    model = context.train(f"paper-{name}", {**PAPER, **LEARNERS[name]}, effort, costly=True)
    return _with_signal(context.test(model, terms=terms))


def _by_gradient(context: StudyContext, algorithm: str) -> ExperimentResult:
    effort = {**_effort(context), "steps": context.sized(250, 2_000)}
    return ExperimentResult.of(context.test(context.train(algorithm, {"algorithm": algorithm}, effort, costly=True)))


def _as_good_as_real(context: StudyContext) -> ExperimentResult:
    """Train and test on simulated labels that are as accurate and as dense as the real signal."""
    real = _backtest(context, "default")
    density = float(np.isfinite(real.result.features["_signal_score"]).mean())
    labels = {"signal": "simulated", "accuracy": _signal(real).get("accuracy", 0.5), "density": density}
    return ExperimentResult.of(context.test(context.train("simulated", labels, _effort(context))))


def _with_labels(context: StudyContext, density: float, accuracy: float) -> ExperimentResult:
    labels = {"signal": "simulated", "accuracy": accuracy, "density": density}
    model = context.train(f"labels-{density}-{accuracy}", labels, {"steps": context.sized(250, 500)}, costly=True)
    performance = context.test(model).result.performance
    return ExperimentResult(rows=[{"value": 1 + performance.total_return, "sharpe": performance.sharpe}])


STUDY = Study("SARL's baselines and label sweep", 0.15, runs)
