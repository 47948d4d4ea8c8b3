"""The study of the SARL agent: its baselines, its embeddings, and what simulated labels of known accuracy earn."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from paperdesk import Terms
from paperdesk.evaluation.agent_spec import AgentSpec
from paperdesk.evaluation.backtest import BacktestResult
from paperdesk.learning.model import Model
from paperdesk.market.venues import VENUES
from paperdesk.metrics.performance import Metric

from ..sarl.agent import horizons
from ..sarl.news import documents_in
from ..sarl.signals import MIN_DOCUMENTS
from .framework import PAPER, TRADING, Experiment, ExperimentResult, Settings, Study, StudyContext, Table
from .report import pivot_heat_map

BASELINES = ("crp", "hold", "olmar", "wmamr")
ACCURACIES, DENSITIES = (0.5, 0.6, 0.7, 0.8, 0.9, 1.0), (0.2, 0.5, 0.8, 1.0)
LEARNERS: dict[str, Settings] = {"default": {}, "dpm": {"signal": "none"}}
EMBEDDING_CHOICES: dict[str, Settings] = {
    "learned": {"embeddings": None, "pretrained": False, "phrases": False},
    "pretrained": {"embeddings": None, "pretrained": True, "phrases": False},
    "pretrained, with phrases": {"embeddings": None, "pretrained": True, "phrases": True},
}
_COMMISSION = 0.0025
_AS_PUBLISHED = "With the paper preset, and a commission of 0.25%."

NEWS = Table(
    "news",
    "The news",
    "Each symbol's stories, and the share of all bars that have any.",
    labels=(),
    brief=("symbol", "training_stories", "test_stories", "coverage"),
    columns={
        "training_stories": Metric("In training", "{:,.0f}"),
        "test_stories": Metric("In the test", "{:,.0f}"),
        "coverage": Metric("Bars with news", "{:.1%}"),
    },
)
AGENTS = Table(
    "agents",
    "SARL and the baselines",
    "DPM is SARL without its signal, and hold is equal weight.",
    labels=("agent",),
    brief=(*TRADING, "signal_accuracy"),
    curves_by=(),
)
SOURCES = replace(AGENTS, name="paper", title="The source's settings", text=_AS_PUBLISHED)
HORIZONS = Table(
    "horizons",
    "By horizon",
    "The final value, and the Sharpe ratio over a risk-free 2%. The paper agents pay a commission of 0.25%.",
    labels=("agent",),
    brief=("horizon", "value", "excess_sharpe"),
)
EMBEDDINGS = Table(
    "embeddings",
    "Word vectors",
    f"{_AS_PUBLISHED} Each file in the dataset's embeddings folder, such as GloVe's or fastText's, adds a row.",
    labels=("vectors",),
    brief=("training_accuracy", "signal_accuracy", "majority", "total_return"),
    columns={"training_accuracy": Metric("Right out of fold", "{:.1%}")},
)
VARIANTS = Table(
    "variants",
    "Variants",
    "With the paper preset and its commission: other gradients, and simulated labels that are as accurate as the real "
    "signal and on its bars. Then the default and CRP with 25 basis points of slippage.",
    labels=("variant",),
    brief=TRADING,
)
LABELS = Table(
    "labels",
    "Simulated labels for the default",
    "These read the future. They show what a signal of a known accuracy and density would be worth.",
    labels=("density", "accuracy"),
    brief=("value", "sharpe"),
    chart=partial(pivot_heat_map, across="accuracy", down="density", value="value", pattern=",.2f", log=True),
)
PAPER_LABELS = replace(
    LABELS, name="paper_labels", title="Simulated labels for the source's settings", text=_AS_PUBLISHED
)


def runs(context: StudyContext) -> Iterator[Experiment]:
    stories = _stories(context)
    if stories.to_numpy().any():
        yield NEWS.run(work=partial(_news_counts, context, stories))
    for name in (*LEARNERS, *BASELINES):
        yield AGENTS.run(name, work=lambda name=name: _with_signal(_backtest(context, name)))
    for name in (*LEARNERS, *BASELINES):
        label = name.replace("default", "sarl")
        yield SOURCES.run(label, work=lambda name=name: _with_signal(_as_published(context, name)))
    for name in LEARNERS:
        yield HORIZONS.run(name, work=lambda name=name: _by_horizon(_backtest(context, name)))
    for name in LEARNERS:
        label = f"paper {name}".removesuffix(" default")
        yield HORIZONS.run(label, work=lambda name=name: _by_horizon(_as_published(context, name)))
    if np.count_nonzero(stories.iloc[: _first_test_row(context)]) >= MIN_DOCUMENTS:
        files = sorted((context.history.path / "embeddings").glob("[!.]*"))
        for name, vectors in (EMBEDDING_CHOICES | {file.name: {"embeddings": file} for file in files}).items():
            yield EMBEDDINGS.run(name, work=partial(_with_vectors, context, name, vectors))
    for algorithm in ("ppo", "reinforce"):
        yield VARIANTS.run(algorithm, work=partial(_by_gradient, context, algorithm))
    yield VARIANTS.run("simulated", work=partial(_as_good_as_real, context))
    for name in ("default", "crp"):
        yield VARIANTS.run(f"{name}, slipping", work=partial(_with_slippage, context, name))
    sweep = list(context.sized(product((0.5, 1.0), (0.5, 0.7, 0.9)), product(DENSITIES, ACCURACIES)))
    for table, (density, accuracy) in product((LABELS, PAPER_LABELS), sweep):
        yield table.run(density, accuracy, work=partial(_with_labels, context, table, density, accuracy))
    yield context.verdict(_effort(context))


def _stories(context: StudyContext) -> pd.DataFrame:
    """Return the number of stories in each of the study's bars (rows) about each symbol (columns)."""
    panel = context.history.panel(*AgentSpec(context.agent, {}).needs)
    rows, columns, documents = documents_in(panel)
    counts = np.zeros(panel.bars.shape, int)
    counts[rows, columns] = [len(stories) for stories in documents]
    return pd.DataFrame(counts[panel.rows(context.split.first, context.split.last)], columns=list(panel.symbols))


def _first_test_row(context: StudyContext) -> int:
    panel, split = context.history.panel(), context.split
    return panel.rows(split.test_from, split.last).start - panel.rows(split.first, split.last).start


def _news_counts(context: StudyContext, stories: pd.DataFrame) -> ExperimentResult:
    border, counts = _first_test_row(context), stories.assign(all=stories.sum(axis=1))
    figures = {
        "training_stories": counts.iloc[:border].sum(),
        "test_stories": counts.iloc[border:].sum(),
        "coverage": (counts > 0).mean(),
    }
    return ExperimentResult(rows=pd.DataFrame(figures).reset_index(names="symbol").to_dict("records"))


def _effort(context: StudyContext) -> Settings:
    return context.sized({"steps": 500, "classifier_steps": 100}, {})


def _backtest(context: StudyContext, name: str, terms: Terms | None = None) -> BacktestResult:
    model_or_name = context.train(name, LEARNERS[name], _effort(context)) if name in LEARNERS else name
    return context.test(model_or_name, terms=terms)


def _with_slippage(context: StudyContext, name: str) -> ExperimentResult:
    return ExperimentResult.of(_backtest(context, name, Terms(slippage=25)))


def _source_terms(context: StudyContext) -> Terms:
    fee = "taker" if "taker" in VENUES[context.history.market].costs else "commission"
    return Terms(rates={fee: _COMMISSION})  # pyright: ignore[reportArgumentType]


def _paper_model(context: StudyContext, name: str, variant: Settings, quick_steps: int = 2_000) -> Model:
    quick = {"steps": quick_steps, "check_every": 500, "folds": 3, "classifier_steps": 100, "online_steps": 1}
    effort, terms = context.sized(quick, {}), _source_terms(context)
    return context.train(f"paper-{name}", {**PAPER, **variant}, effort, costly=True, terms=terms)


def _as_published(context: StudyContext, name: str) -> BacktestResult:
    model_or_name = _paper_model(context, name, LEARNERS[name]) if name in LEARNERS else name
    return context.test(model_or_name, terms=_source_terms(context))


def _signal(backtest: BacktestResult) -> Settings:
    return next((finding.figures for finding in backtest.findings if finding.title == "Signal"), {})


def _with_signal(backtest: BacktestResult, **extra: float | None) -> ExperimentResult:
    result = ExperimentResult.of(backtest, **extra)
    signal = _signal(backtest)
    result.rows[0] |= {"signal_accuracy": signal.get("accuracy"), "majority": signal.get("majority")}
    return result


def _by_horizon(backtest: BacktestResult) -> ExperimentResult:
    figures = horizons(backtest.result).figures.items()
    rows = [{"horizon": key, "value": row["value"], "excess_sharpe": row["sharpe"]} for key, row in figures]
    return ExperimentResult(rows=rows)


def _with_vectors(context: StudyContext, name: str, vectors: Settings) -> ExperimentResult:
    own = AgentSpec(context.agent, {**context.params, **PAPER}).params.model_dump()
    if own["signal"] in ("auto", "news") and vectors.items() <= own.items():
        model = _paper_model(context, "default", {})  # the same settings, so it need not be trained twice
    else:
        model = _paper_model(context, f"vectors-{name}", {"signal": "news", **vectors})
    accuracy = model.manifest.facts["accuracy"]["out of fold"].get("accuracy")
    return _with_signal(context.test(model, terms=_source_terms(context)), training_accuracy=accuracy)


def _by_gradient(context: StudyContext, algorithm: str) -> ExperimentResult:
    model = _paper_model(context, algorithm, {"algorithm": algorithm}, quick_steps=250)
    return ExperimentResult.of(context.test(model, terms=_source_terms(context)))


def _as_good_as_real(context: StudyContext) -> ExperimentResult:
    """Train and test on simulated labels that are as accurate as the real signal, and on the bars that have one."""
    real = _as_published(context, "default")
    reads_news = _paper_model(context, "default", {}).manifest.facts["signal"] in ("news", "text")
    accuracy, density = _signal(real).get("accuracy", 0.5), None if reads_news else 1.0
    model = _paper_model(context, "simulated", {"signal": "simulated", "accuracy": accuracy, "density": density})
    return ExperimentResult.of(context.test(model, terms=_source_terms(context)))


def _with_labels(context: StudyContext, table: Table, density: float, accuracy: float) -> ExperimentResult:
    name, labels = f"labels-{density}-{accuracy}", {"signal": "simulated", "accuracy": accuracy, "density": density}
    if table == PAPER_LABELS:
        backtest = context.test(_paper_model(context, name, labels), terms=_source_terms(context))
    else:
        backtest = context.test(context.train(name, labels, {"steps": context.sized(250, 500)}, costly=True))
    performance = backtest.result.performance
    return ExperimentResult(rows=[{"value": 1 + performance.total_return, "sharpe": performance.sharpe}])


STUDY = Study("SARL's baselines, embeddings and label sweeps", 0.15, runs)
