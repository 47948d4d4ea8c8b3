"""Comparing two accounts or two models, on the dates that both have and on which neither was trained or selected."""

import math
from collections.abc import Callable
from dataclasses import asdict
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import pandas as pd

from paperdesk.agent import DataNeeds
from paperdesk.broker.terms import Terms
from paperdesk.errors import InputError
from paperdesk.evaluation.promotion import MIN_PERIODS, TOO_LITTLE, PairedComparison, ReturnSeries, p_value_of_lead
from paperdesk.learning.model import Model
from paperdesk.loading import make_agent
from paperdesk.market.build import load_panel
from paperdesk.market.sizes import SIZE_FIELDS
from paperdesk.market.times import day_date
from paperdesk.market.venues import VENUES, Market
from paperdesk.metrics.returns import is_ruin
from paperdesk.metrics.sequential import anytime_p_value
from paperdesk.metrics.significance import p_value_of

from ...storage.model_history import accounts_with_models, selected_until
from ...storage.reader import open_reader
from ...storage.registry import Registry
from ..data.market_data import MarketData
from ..settings import Config
from .challenger import first_unseen, recorded_returns
from .models import ModelManager, find_model

Names = tuple[str, str]
_SIGNIFICANCE_LEVEL = 0.05


class DataSelection(NamedTuple):
    """A dataset on disk, and the market and symbols to take from it."""

    path: Path
    market: Market | None
    symbols: list[str]
    universe: str | None
    interval: str | None = None  # into which finer bars are merged


def compare_on_data(
    names: Names,
    data: DataSelection,
    agent: str | None,
    params: dict[str, Any],
    config: Path,
    first: date | None,
    last: date | None,
) -> dict[str, Any]:
    """Replay two models on a dataset's dates that neither has seen. Return a report of which leads, and if by luck."""
    if all(Path(name).is_dir() for name in names) or not config.exists():
        models = [Model.load(Path(name)) for name in names]
        unseen = max(first_unseen(model, None) for model in models)
    else:
        state_dir = Config(config).state_dir
        models = [find_model(name, Registry(state_dir)) for name in names]
        with open_reader(state_dir) as reader:
            unseen = max(first_unseen(model, selected_until(reader.session, model.digest)) for model in models)
    series = []
    for model in models:
        agent_name = agent if agent and agent.endswith(f":{model.manifest.agent}") else model.manifest.agent
        loaded = make_agent(agent_name, params, model)
        market = data.market or model.manifest.market
        needs = DataNeeds.to_trade(loaded).with_optional(SIZE_FIELDS)
        panel = load_panel(data.path, market, data.symbols, data.universe, *needs, data.interval)
        _require_unseen(unseen, min(last or date.max, day_date(panel.clock["day"][-1])))
        series.append(ReturnSeries.of(loaded, panel, Terms(), max(unseen, first or unseen), last))
    return _report("models", names, series, first, last)


def compare_on_desk(
    names: Names, account: str | None, config: Path, first: date | None, last: date | None
) -> dict[str, Any]:
    """Return a report that compares two accounts by their recorded returns, or two models replayed on `account`."""
    desk = Config(config)
    with open_reader(desk.state_dir) as reader:
        known = {stored.name for stored in reader.accounts(with_archived=True)}
        if account is None and any(name in known for name in names):
            accounts = [reader.account(name) for name in names]
            same_bars = len({(stored.market, stored.interval) for stored in accounts}) == 1
            series = [recorded_returns(desk, reader.session, stored) for stored in accounts]
            series = series if same_bars else [side.by_day() for side in series]
            days_a_year = min(VENUES[cast(Market, stored.market)].days_a_year for stored in accounts)
            # Accounts' records grow, and are compared again and again.
            return _report("accounts", names, series, first, last, partial(anytime_p_value, days_a_year=days_a_year))
        models = [find_model(name, Registry(reader.folder)) for name in names]
        owners = accounts_with_models(reader.session, [model.digest for model in models])
        active = [stored.name for stored in reader.accounts() if stored.id in owners and stored.shadow_of is None]
    if account is None and len(active) != 1:
        raise InputError("It is not clear on what to replay these models. Give --data, or --account.")
    manager = ModelManager(config, account or active[0])
    evaluator = manager.evaluator(models[0])
    market_data = MarketData(manager.config)
    unseen = max(first_unseen(model, manager.selected_until(model.digest)) for model in models)
    _require_unseen(unseen, min(last or date.max, evaluator.last_test_date))
    series = [evaluator.replay(market_data, model, max(unseen, first or unseen)) for model in models]
    return _report("models", names, list(filter(None, series)), first, last)


def _require_unseen(unseen: date, last: date) -> None:
    if unseen > last:
        raise InputError(
            f"The span ends on {last}, and the first date on which neither model was trained or selected is {unseen}. "
            "Compare them on later data."
        )


def _report(
    kind: str,
    names: Names,
    series: list[ReturnSeries],
    first: date | None,
    last: date | None,
    test: Callable[[pd.Series], float] = p_value_of,
) -> dict[str, Any]:
    span = slice(first and str(first), last and str(last))
    series = [side.during(pd.Series(side.returns.loc[span]).index) for side in series]
    comparison = PairedComparison(*series) if len(series) == 2 else None
    if comparison is None or not len(comparison.periods):
        raise InputError(
            f"{names[0]} and {names[1]} have no date in common in this span on which neither was trained or caught up. "
            "Widen --from and --to, or let them trade first."
        )
    sides = comparison.challenger, comparison.champion
    figures = comparison.figures()
    verdict, p_value = TOO_LITTLE, None
    ahead = max((0, 1), key=lambda n: (not is_ruin(sides[n].returns), comparison.scores[n].edge))
    if len(comparison.periods) >= MIN_PERIODS:
        p_value = min(2 * p_value_of_lead(sides[ahead], sides[1 - ahead], test), 1.0)  # either might have led
        verdict = "differs" if p_value <= _SIGNIFICANCE_LEVEL else "no evidence"
    periods_a_day = len(comparison.periods) / pd.DatetimeIndex(comparison.periods).floor("D").nunique()
    days_needed = math.ceil((MIN_PERIODS - len(comparison.periods)) / periods_a_day) if p_value is None else None
    return {
        "kind": kind,
        **{key: figures[key] for key in ("first", "last", "periods")},
        **{
            key: {"name": name, **asdict(score)}
            for key, name, score in zip("ab", names, comparison.scores, strict=True)
        },
        "ahead": None if sides[0].edge.equals(sides[1].edge) else names[ahead],
        "p_value": p_value,
        "verdict": verdict,
        "days_needed": days_needed,
        "in_sample": False,
    }
