"""What `check`, `factor`, `study` and `compare --data` do, which need the daemon's or the plugins' code."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from paperdesk.arguments import (
    Day,
    Names,
    PathLike,
    Progress,
    as_dates,
    as_day,
    as_market,
    as_names,
    as_path,
    as_span,
    quiet,
)
from paperdesk.broker.terms import Terms
from paperdesk.errors import InputError, suggest
from paperdesk.history import History
from paperdesk.learning.model import Model
from paperdesk.loading import require_market
from paperdesk.market.symbols import canonical_symbol
from paperdesk.market.times import parse_interval
from paperdesk.research import AgentLike, Params, as_model, checked_history, checked_terms

from .results import Checks, Comparison

if TYPE_CHECKING:
    from paperdesk.factor_sheet.sheet import FactorSheet, ScoredModel

    from ..plugins.studies.report import Report


def check(
    agent: AgentLike,
    history: History | None = None,
    first: Day = None,
    last: Day = None,
    *,
    model: Model | PathLike | None = None,
    params: Params = None,
    market: str | None = None,
    interval: str | None = None,
    symbols: Names = None,
    progress: Progress = quiet,
) -> Checks:
    """Test an agent for look-ahead, chance and lost state, on a history or else on simulated markets.

    `market`, `interval` and `symbols` choose the simulated ones.
    """
    from ..daemon.agent_check.markets import CheckMarket, simulated_markets
    from ..daemon.agent_check.replays import AgentUnderTest
    from ..daemon.agent_check.suite import check_agent

    if history is not None:
        require_market(agent, checked_history(history).market)
    elif market:
        require_market(agent, as_market(market))
    trained, span = as_model(model), as_span(first, last)
    if history is None:
        code = as_market(market) if market else trained.manifest.market if trained else None
        interval = interval or (trained.manifest.interval if trained else None)
        names = dict.fromkeys(canonical_symbol(symbol, code or "us") for symbol in as_names(symbols))
        markets = simulated_markets(code, parse_interval(interval) if interval else None, list(names), *span)
    elif market or interval or symbols:
        raise InputError("market, interval and symbols are for simulated bars. With a history, give them to `load`.")
    else:
        markets = [CheckMarket(checked_history(history).source, history.panel, *span)]
    return Checks(check_agent(AgentUnderTest(agent, params or {}, trained, Path.cwd()), markets, progress))


def factor(
    formulas: str | Sequence[str] | Mapping[str, str] | None,
    history: History,
    first: Day = None,
    last: Day = None,
    *,
    file: PathLike | None = None,
    model: Model | PathLike | None = None,
    terms: Terms | None = None,
    out: PathLike | None = None,
    **options: Any,
) -> "FactorSheet":
    """Score formulas, which may be keyed by labels, those of a `file`, and a `model` of the agent `factors`.

    The `options` are `horizon`, `rebalance`, `neutral`, `lenient`, `dialect` and `benchmark`.
    """
    from paperdesk.factor_sheet.formula_file import gather_entries
    from paperdesk.factor_sheet.sheet import make_sheet

    entries = gather_entries([] if formulas is None else formulas, as_path(file) if file else None)
    if not (entries or model):
        raise InputError("There is nothing to score. Give a formula such as 'Std(close, 20)', a file or a model.")
    options |= {"model": scored_pool(model), "terms": checked_terms(terms), "out": as_path(out) if out else None}
    return make_sheet(checked_history(history), entries, *as_span(first, last), **options)


def scored_pool(model: Model | PathLike | None) -> "ScoredModel | None":
    """Return a model of the agent `factors` in the form that a sheet scores, or None for no model."""
    if not (trained := as_model(model)):
        return None
    from ..plugins.factors.scoring import ScoredPool

    return ScoredPool(trained)


def study(
    agent: str,
    history: History,
    out: PathLike,
    first: Day = None,
    last: Day = None,
    *,
    size: Literal["quick", "full"] = "quick",
    validate_from: Day = None,
    train_to: Day = None,
    test_from: Day = None,
    seeds: int | None = None,
    folds: int | None = None,
    trials: int | None = None,
    params: Params = None,
    benchmark: str | None = None,
    only: Names = None,
    progress: Progress = quiet,
    say: Callable[[str], None] = quiet,
) -> "Report":
    """Run the experiments of a built-in agent's source again, and write their tables and page to the folder `out`."""
    from ..plugins.studies.framework import DateSplit
    from ..plugins.studies.runner import STUDIED_AGENTS, prepare_study, run_study

    for kind, value, choices in (("study", agent, STUDIED_AGENTS), ("size", size, ("quick", "full"))):
        if value not in choices:
            raise InputError(f"There is no {kind} {value!r}. {suggest(str(value), choices)}")
    start, end = as_dates(first, last)
    split = DateSplit(start, as_day(validate_from), as_day(train_to), as_day(test_from), end)
    overrides = {"seeds": seeds, "folds": folds, "trials": trials, "params": dict(params or {}), "benchmark": benchmark}
    plan, context = prepare_study(agent, checked_history(history), split, size, as_path(out), **overrides)
    return run_study(plan, context, as_names(only), progress, say)


def compare(
    a: PathLike,
    b: PathLike,
    history: History,
    first: Day = None,
    last: Day = None,
    *,
    agent: str | None = None,
    params: Params = None,
    config: PathLike = "config.toml",
) -> Comparison:
    """Replay two models, given by their folders or by digests in the desk of `config`, on dates that neither has seen.

    `agent` is "file.py:Class", for an agent that is not installed.
    """
    from ..daemon.retraining.comparison import DataSelection, compare_on_data

    history = checked_history(history)
    data = DataSelection(history.path, history.market, as_names(history.symbols), history.universe, history.interval)
    names, span = (str(as_path(a)), str(as_path(b))), as_dates(first, last)
    return Comparison(compare_on_data(names, data, agent, dict(params or {}), as_path(config), *span))
