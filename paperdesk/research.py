"""The functions of `paperdesk.api` that work on history. The commands of the same names call them."""

import gc
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from .agent import Agent, DataNeeds
from .arguments import Day, as_day, as_market, as_names, as_path, quiet
from .broker.instruments import require_known_rules
from .broker.terms import Terms
from .errors import InputError, agent_errors
from .evaluation.agent_spec import AgentSpec
from .evaluation.backtest import BacktestResult, describe_hindsight, run_backtest
from .evaluation.benchmarks import choose_benchmark
from .evaluation.folds import EvalOptions
from .evaluation.per_symbol import PerSymbolResult, run_per_symbol
from .evaluation.retrain_policy import RetrainPolicy
from .evaluation.run_summary import RunSummary
from .evaluation.spans import replay_span, training_span
from .evaluation.trial_log import TrialLog
from .evaluation.weights_agent import WeightsAgent
from .history import History
from .learning.model import Model
from .learning.training import CURVES, DEFAULT_SEEDS, Progress, Training, train_into
from .loading import make_agent, require_market, resolve_trainable, short_name, with_benchmark
from .market.panel import Panel
from .market.sizes import SIZE_FIELDS
from .market.span import WHOLE, Span
from .market.venues import VENUES
from .memory import release_memory
from .metrics.edge import yearly_attribution
from .metrics.factor_returns import factor_returns
from .settings import Ranges, validated
from .step import bars_kept

if TYPE_CHECKING:
    from .evaluation.results import Evaluation
    from .evaluation.tuning import Tuning

Params = Mapping[str, Any] | None
AgentLike = str | type[Agent]  # an installed agent's name, file.py:Class, or the class itself
Strategy = AgentLike | pd.DataFrame | pd.Series  # an agent, or a table of target weights


def load(
    path: Path | str | pd.DataFrame,
    market: str,
    symbols: Sequence[str] | None = None,
    universe: str | None = None,
    *,
    vouch: bool = False,
    interval: str | None = None,
) -> History:
    """Return a History of the bars in a dataset, one price file, a folder of them, or a DataFrame.

    `vouch` says that the symbols were not chosen with hindsight, whatever the data suggests.
    With an `interval` such as "1h", finer bars are merged into those.
    """
    symbols = as_names(symbols) or None
    if isinstance(path, pd.DataFrame):
        history = History.of_table(path, as_market(market), symbols, universe)
    else:
        history = History(as_path(path), as_market(market), symbols, universe)
    return replace(history, vouched=vouch).at_interval(interval)


def train(
    agent: AgentLike,
    history: History,
    first: Day = None,
    last: Day = None,
    *,
    params: Params = None,
    terms: Terms | None = None,
    validate_from: Day = None,
    seed: int = 0,
    seeds: int = DEFAULT_SEEDS,
    budget: float = math.inf,
    device: str = "auto",
    out: Path | str | None = None,
    adjust: bool = False,
    overwrite: bool = False,
    progress: Progress = quiet,
) -> Model:
    """Train an agent and return its model. `budget` is in seconds. With `out`, save there and resume a checkpoint."""
    deadline = time.monotonic() + budget
    require_market(agent, checked_history(history).market)
    folder = Path(out) if out else None
    name, agent_cls, settings = resolve_trainable(agent, params or {})
    span = training_span(agent_cls, settings, as_day(first), as_day(last))
    panel, owns_bars = history.training_panel(DataNeeds.to_train(agent_cls, settings), span)
    require_known_rules(panel.market, panel.securities)
    rows = panel.rows(span.first, span.last)
    training = Training(
        name, panel[: rows.stop], rows.start, as_day(validate_from), checked_terms(terms), _seeds(seed, seeds), device,
        deadline, folder, progress, resumes=not overwrite, adjusts=adjust, owns_bars=owns_bars,
    )  # fmt: skip
    with agent_errors(name):
        model = train_into(folder, agent_cls, settings, training)
    if folder and model.manifest.steps and (folder / CURVES).exists():
        from .reporting.pages import write_training_report

        write_training_report(model.manifest, folder, describe_hindsight(panel, rows.start))
    curves = training.kept.get("curves")
    if owns_bars:
        del panel, training
        gc.collect()  # a learner's objects refer to each other, and to the bars and features
        release_memory()
    return replace(model, curves=curves) if model.manifest.steps else model


def replay(
    agent: Strategy,
    history: History,
    first: Day = None,
    last: Day = None,
    *,
    model: Model | Path | str | None = None,
    params: Params = None,
    terms: Terms | None = None,
    benchmark: str | None = None,
    interval: str | None = None,
    progress: Progress = quiet,
) -> BacktestResult:
    """Backtest an agent or a table of target weights, and log it as a trial unless it reads the future.

    `benchmark` is a symbol, a series of the dataset or "equal". Without it, the benchmark holds all symbols.
    `interval` is as in `load`.
    """
    history = checked_history(history).at_interval(interval)
    agent = _as_agent(agent, history, terms, with_sizes=bool(benchmark))
    compared = choose_benchmark(history, benchmark)
    span = as_day(first), as_day(last)
    params = with_benchmark(agent, params or {}, compared.choice, bool(model))
    name, instance, loaded = _agent_and_span(agent, params, model, *span)
    needs = DataNeeds.to_trade(instance)
    # Sizes take memory, so they are read only to explain the excess over a benchmark that the user chose.
    sized = _panel(history, needs.with_optional(SIZE_FIELDS) if benchmark else needs, loaded)
    declared = {*needs.fields, *needs.optional_fields}
    panel = replace(sized, fields={name: values for name, values in sized.fields.items() if name in declared})
    terms = checked_terms(terms)
    backtest = run_backtest(name, instance, panel, compared, terms, *span, progress)
    rows = panel.rows(*span)
    factors = factor_returns(panel[: rows.stop], terms, [rows.start])
    run = RunSummary.of(backtest.result, terms)
    edge = run.edge(factors)
    backtest = replace(backtest, attribution=yearly_attribution(edge, factors, VENUES[panel.market].days_a_year))
    has_more_sizes = len(sized.fields) > len(panel.fields)
    styles = factor_returns(sized[: rows.stop], terms, [rows.start]) if has_more_sizes else factors
    backtest = replace(backtest, comparison=backtest.comparison.attributed(backtest.result, styles))
    if instance.reads_future(instance.params):  # such an agent can get no verdict, so it counts as no trial
        return backtest
    with suppress(OSError, InputError):  # a replay must work where the trial log is damaged or cannot be written
        trial_log, settings = TrialLog(panel), instance.params.model_dump_json()
        trial = trial_log.log("replay", name, settings, run.returns.series, edge.returns)
        return replace(backtest, trials=len(trial_log.rivals(trial, name, settings, edge.returns.index)) + 1)
    return backtest


def replay_each(
    agent: Strategy,
    history: History,
    first: Day = None,
    last: Day = None,
    *,
    model: Model | Path | str | None = None,
    params: Params = None,
    terms: Terms | None = None,
) -> PerSymbolResult:
    """Backtest an agent on each symbol alone, in an account of its own, beside holding that symbol."""
    span = as_day(first), as_day(last)
    name, instance, loaded = _agent_and_span(_as_agent(agent, history, terms), params, model, *span)
    # Its `prepare` may refuse all the symbols together, and the history that counts here is the one before that.
    panel = _panel(history, DataNeeds.to_trade(instance), loaded._replace(warm_up=lambda _: bars_kept(instance)))
    return run_per_symbol(name, instance, panel, checked_terms(terms), *span)


def evaluate(
    agent: Strategy,
    history: History,
    first: Day = None,
    last: Day = None,
    *,
    params: Params = None,
    retrain: str | Mapping[str, Any] | None = None,
    train_days: int | None = None,
    benchmark: str | None = None,
    **options: Any,
) -> "Evaluation":
    """Evaluate an agent walk-forward, and give a verdict on its skill. `options_of` lists the `options`.

    `retrain` is a policy's name, or the keys `policy`, `every_days`, `test_days` and `level` as in a desk's config.
    `benchmark` is as in `replay`, and the verdict's test does not use it.
    """
    from .evaluation import walk_forward

    agent = _as_agent(agent, history, options.get("terms"), with_sizes=True)
    compared = choose_benchmark(history, benchmark)
    spec = AgentSpec(agent, with_benchmark(agent, params or {}, compared.choice, has_model=False))
    if train_days is not None and train_days < 1:
        raise InputError(f"train_days = {train_days}. Give 1 or more.")
    policy = validated(RetrainPolicy, {"policy": retrain} if isinstance(retrain, str) else retrain or {}, "--retrain")
    eval_options = replace(options_of(first, last, **options), retrain=policy, train_days=train_days)
    panel = _panel(history, spec.needs.with_optional(SIZE_FIELDS), Span(last=eval_options.last))
    return walk_forward.evaluate(replace(spec, symbols=panel.symbols), panel, eval_options, compared)


def tune(
    agent: AgentLike,
    history: History,
    first: Day = None,
    last: Day = None,
    *,
    params: Params = None,
    ranges: Ranges | None = None,
    trials: int = 30,
    out: Path | str | None = None,
    **options: Any,
) -> "Tuning":
    """Search `ranges` and the agent's own ranges that `params` leaves free, and evaluate the best on later dates."""
    from .evaluation import tuning
    from .evaluation.search import SearchSpace

    if isinstance(agent, pd.DataFrame | pd.Series):
        raise InputError("A table of weights has no parameters to search. Give it to `replay` or `evaluate`.")
    require_market(agent, checked_history(history).market)
    spec = AgentSpec(agent, params or {})
    eval_options = options_of(first, last, **options)
    if trials < 1:
        raise InputError(f"trials = {trials}. Give 1 or more.")
    needs = SearchSpace(spec, ranges or {}).needs.with_optional(SIZE_FIELDS)
    panel = _panel(history, needs, Span(last=eval_options.last))
    spec = replace(spec, symbols=panel.symbols)
    return tuning.tune(spec, panel, eval_options, SearchSpace(spec, ranges or {}), trials, Path(out) if out else None)


def options_of(
    first: Day,
    last: Day,
    *,
    test_from: Day = None,
    folds: int | None = None,
    gap: int | None = None,
    terms: Terms | None = None,
    seed: int = 0,
    seeds: int = DEFAULT_SEEDS,
    budget: float = math.inf,
    device: str = "auto",
    jobs: int = 1,
    cluster: str | None = None,
    progress: Progress = quiet,
    say: Callable[[str], None] = quiet,
) -> EvalOptions:
    """Check the keyword arguments of `evaluate` and `tune`, and return them as EvalOptions. `budget` is in seconds."""
    for name, value, minimum in (("folds", folds, 1), ("gap", gap, 0), ("jobs", jobs, 1)):
        if value is not None and value < minimum:
            raise InputError(f"{name} = {value}. Give {minimum} or more.")
    return EvalOptions(
        as_day(first), as_day(last), as_day(test_from), folds, gap, checked_terms(terms), _seeds(seed, seeds), device,
        time.monotonic() + budget, jobs, cluster, progress, say,
    )  # fmt: skip


def _as_agent(agent: Strategy, history: History, terms: Terms | None, with_sizes: bool = False) -> AgentLike:
    """Return the agent if it can trade in the market, or one that trades a table of weights.

    `with_sizes` loads the panel as the caller will, so that it is loaded only once.
    """
    if not isinstance(agent, pd.DataFrame | pd.Series):
        require_market(agent, checked_history(history).market)
        return agent
    panel = _panel(history, DataNeeds().with_optional(SIZE_FIELDS if with_sizes else ()))
    return WeightsAgent.for_table(agent, panel, checked_terms(terms))


def _agent_and_span(
    agent: AgentLike, params: Params, model: Model | Path | str | None, first: date | None, last: date | None
) -> tuple[str, Agent, Span]:
    """Return an agent's name, an instance of it, and the span that its replay must load."""
    name = agent if isinstance(agent, str) else short_name(agent)
    make = partial(make_agent, agent, params or {}, as_model(model))
    instance = make()
    return name, instance, replay_span(name, instance, make, first, last)


def as_model(model: Model | Path | str | None) -> Model | None:
    return model if isinstance(model, Model | None) else Model.load(as_path(model))


def checked_history(history: History) -> History:
    if not isinstance(history, History):
        raise InputError(f"history is a {type(history).__name__}. Give what api.load(path, market) returns.")
    return history


def _panel(history: History, needs: DataNeeds, span: Span = WHOLE) -> Panel:
    panel = checked_history(history).panel(*needs, span)
    require_known_rules(panel.market, panel.securities)
    return panel


def checked_terms(terms: Terms | None) -> Terms:
    if not isinstance(terms, Terms | None):
        raise InputError(f"terms is a {type(terms).__name__}. Give a paperdesk.Terms, such as Terms(cash=50_000).")
    return terms or Terms()


def _seeds(first: int, count: int) -> range:
    if first < 0 or count < 1:
        raise InputError(f"seed = {first} and seeds = {count}. Give a first seed from 0, and 1 or more seeds.")
    return range(first, first + count)
