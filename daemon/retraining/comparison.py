"""`compare`: two accounts or two models, on the dates that both have and neither was trained or selected on."""

from dataclasses import asdict
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from sqlmodel import col, select

from paperdesk.agent import DataNeeds
from paperdesk.broker.terms import Terms
from paperdesk.errors import InputError
from paperdesk.evaluation.promotion import MIN_PERIODS, TOO_LITTLE, PairedComparison, ReturnSeries, p_value_of_lead
from paperdesk.learning.model import Model
from paperdesk.loading import make_agent
from paperdesk.market.build import load_panel
from paperdesk.market.times import day_date
from paperdesk.market.venues import Market
from paperdesk.metrics.returns import daily_returns, is_ruin, period_returns

from ...storage.model_history import selected_until
from ...storage.reader import open_reader
from ...storage.registry import Registry
from ...storage.tables import Challenge, SettingsVersion
from ..data.market_data import MarketData
from ..settings import Config
from .challenger import first_unseen
from .models import ModelManager, find_model
from .recorded_returns import recorded_track

Names = tuple[str, str]
_LEVEL = 0.05


class Data(NamedTuple):
    path: Path
    market: Market | None
    symbols: list[str]
    universe: str | None


def compare_on_data(
    names: Names, data: Data, agent: str | None, config: Path, first: date | None, last: date | None
) -> dict[str, Any]:
    if all(Path(name).is_dir() for name in names) or not config.exists():
        models = [Model.load(Path(name)) for name in names]
        unseen = max(first_unseen(model, None) for model in models)
    else:
        state_dir = Config(config).state_dir
        models = [find_model(name, Registry(state_dir)) for name in names]
        with open_reader(state_dir) as ledger:
            unseen = max(first_unseen(model, selected_until(ledger.session, model.digest)) for model in models)
    tracks = []
    for model in models:
        own = agent if agent and agent.endswith(f":{model.manifest.agent}") else model.manifest.agent
        loaded, market = make_agent(own, {}, model), data.market or model.manifest.market
        panel = load_panel(data.path, market, data.symbols, data.universe, *DataNeeds.to_trade(loaded))
        _require_unseen(unseen, min(last or date.max, day_date(panel.clock["day"][-1])))
        tracks.append(ReturnSeries.of(loaded, panel, Terms(), max(unseen, first or unseen), last))
    return _report("models", names, tracks, first, last)


def compare_on_desk(
    names: Names, account: str | None, config: Path, first: date | None, last: date | None
) -> dict[str, Any]:
    state_dir = Config(config).state_dir
    with open_reader(state_dir) as ledger:
        known = {each.name: each for each in ledger.accounts(with_archived=True)}
        if account is None and any(name in known for name in names):
            accounts = [ledger.accounts(name)[0] for name in names]
            alike = len({(each.market, each.interval) for each in accounts}) == 1
            by_period = period_returns if alike else daily_returns
            tracks = [recorded_track(ledger.session, each, by_period) for each in accounts]
            return _report("accounts", names, tracks, first, last)
        models = [find_model(name, Registry(state_dir)) for name in names]
        digests = [model.digest for model in models]
        owners = {
            owner
            for table in (SettingsVersion, Challenge)
            for owner in ledger.session.exec(select(table.account_id).where(col(table.model).in_(digests)))
        }
        active = [each.name for each in ledger.accounts() if each.id in owners and each.shadow_of is None]
    if account is None and len(active) != 1:
        raise InputError("It is not clear on what to replay these models. Give --data, or --account.")
    return _compare_for(ModelManager(config, account or active[0]), names, models, first, last)


def _compare_for(
    stable: ModelManager, names: Names, models: list[Model], first: date | None, last: date | None
) -> dict[str, Any]:
    arena, sources = stable.arena(models[0]), MarketData(stable.config)
    unseen = max(first_unseen(model, stable.selected_until(model.digest)) for model in models)
    _require_unseen(unseen, min(last or date.max, arena.last))
    tracks = [arena.track(sources, model, max(unseen, first or unseen)) for model in models]
    return _report("models", names, list(filter(None, tracks)), first, last)


def _require_unseen(unseen: date, last: date) -> None:
    if unseen > last:
        raise InputError(
            f"The span ends on {last}, and the first date on which neither model was trained or selected is {unseen}. "
            "Compare them on later data."
        )


def _report(
    kind: str, names: Names, tracks: list[ReturnSeries], first: date | None, last: date | None
) -> dict[str, Any]:
    span = slice(first and str(first), last and str(last))
    tracks = [track.during(pd.Series(track.returns.loc[span]).index) for track in tracks]
    if len(tracks) < 2 or not len((contest := PairedComparison(*tracks)).periods):
        raise InputError(
            f"{names[0]} and {names[1]} have no date in common in this span on which neither was trained. "
            "Widen --from and --to, or let them trade first."
        )
    sides, figures, verdict, p_value = (contest.challenger, contest.champion), contest.figures(), TOO_LITTLE, None
    ahead = max((0, 1), key=lambda n: (not is_ruin(sides[n].returns), contest.scores[n].edge))
    if len(contest.periods) >= MIN_PERIODS:
        p_value = min(2 * p_value_of_lead(sides[ahead], sides[1 - ahead]), 1.0)  # either might have led
        verdict = "differs" if p_value <= _LEVEL else "no evidence"
    return {
        "kind": kind,
        **{key: figures[key] for key in ("first", "last", "periods")},
        **{key: {"name": name, **asdict(score)} for key, name, score in zip("ab", names, contest.scores, strict=True)},
        "ahead": None if sides[0].edge.equals(sides[1].edge) else names[ahead],
        "p_value": p_value,
        "verdict": verdict,
        "in_sample": False,
    }
