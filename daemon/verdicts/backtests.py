"""The backtest that an account is compared with: a replay of its settings on dates before it traded with them.

A model is replayed only on dates that it did not learn from. The replay runs the agent's code, so it has a process of
its own.
"""

import signal
from dataclasses import dataclass
from datetime import date, datetime
from functools import partial
from typing import NoReturn
from zoneinfo import ZoneInfo

from paperdesk.agent import Agent, DataNeeds
from paperdesk.errors import InputError, describe_exception
from paperdesk.evaluation.promise import describe_span, since_first_trade
from paperdesk.evaluation.record import Record
from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY, day_date, midnight
from paperdesk.market.venues import VENUES
from paperdesk.memory import release_memory

from ...storage import model_history, verdicts
from ...storage.reader import Reader
from ...storage.registry import Registry
from ...storage.tables import Account, Backtest, SettingsVersion
from ..accounts.sizes import SizeReader
from ..accounts.spec import AccountSpec
from ..accounts.training import past_bars
from ..data.market_data import MarketData
from ..retraining.challenger import first_unseen
from ..runtime.training_queue import TrainingQueue
from ..settings import Config
from .background import Waiting, in_background
from .short_form import may_be_long_enough, min_days

_DAYS = 4 * 365  # how far back a backtest goes
_MAX_ROWS, _MAX_CELLS = 100_000, 2_000_000  # or less far, so that it is quick and its bars × symbols fit in memory
_MAX_SECONDS = 300


@dataclass(frozen=True)
class BacktestPlan:
    """What a process needs to backtest one version of an account's settings."""

    account: Account
    version: SettingsVersion
    registry: Registry
    symbols: int  # how many the account sees
    selected_until: str | None  # the last date of a test that its model won

    def start(self, config: Config, max_cells: int = _MAX_CELLS) -> float:
        """Return the earliest time that is replayed, which is later if there would be over `max_cells` bars."""
        spec = AccountSpec.from_ledger(self.version, None, config.folder, None)
        market, until = spec.settings.market, self.version.since
        calendar = calendar_of(market, config.settings.holidays_of(market))
        earliest = until - DAY * _DAYS
        bars = len(calendar.labels(int(earliest // DAY), int(until // DAY), spec.interval))
        rows = min(bars, _MAX_ROWS, max_cells / max(self.symbols, 1))
        return until - (until - earliest) * rows / max(bars, 1)


def missing_backtests(config: Config, reader: Reader, accounts: list[Account]) -> list[BacktestPlan]:
    """Return a plan for each account that has no stored backtest, and may have traded long enough to need one."""
    plans = []
    for account in accounts if config.settings.verdicts.backtest else ():
        step = reader.step(account)
        if step is None or account.fault:  # a failed agent may hang
            continue
        version = verdicts.promising_version(reader.settings(account), step)
        is_stored = verdicts.stored_backtest(reader.session, version.id)
        if may_be_long_enough(account, version.since, step.closed_at) and not is_stored:
            selected_until = version.model and model_history.selected_until(reader.session, version.model)
            plans.append(
                BacktestPlan(account, version, Registry(reader.folder), len(reader.marks(step)), selected_until)
            )
    return plans


def run_backtests(
    queue: TrainingQueue, config: Config, plans: list[BacktestPlan], wait: float
) -> Waiting[list[Backtest]]:
    """Run the backtests in one background process. If that dies, give each its own, so that only one is lost."""
    if not plans:
        return []
    try:
        return (yield from in_background(queue, plans[0].account.name, partial(backtest_each, config, plans), wait))
    except InputError as error:
        if len(plans) == 1:
            return [_failed(plans[0], str(error))]
    backtests = []
    for plan in plans:
        backtests += yield from run_backtests(queue, config, [plan], wait)
    return backtests


def backtest_each(config: Config, plans: list[BacktestPlan]) -> list[Backtest]:
    def give_up(*_: object) -> NoReturn:
        raise InputError(f"It took over {_MAX_SECONDS} seconds.")

    signal.signal(signal.SIGALRM, give_up)
    market_data, backtests = MarketData(config), []
    for plan in plans:
        signal.alarm(_MAX_SECONDS)
        try:
            backtests.append(_backtest(config, market_data, plan))
        except Exception as error:  # the agent's code may raise anything
            backtests.append(_failed(plan, describe_exception(error)))
        signal.alarm(0)
        release_memory()
    return backtests


def _backtest(config: Config, market_data: MarketData, plan: BacktestPlan) -> Backtest:
    version, needed = plan.version, min_days(plan.account)
    model = plan.registry.get(version.model) if version.model else None
    spec = AccountSpec.from_ledger(version, config.settings.accounts.get(plan.account.name), config.folder, model)
    agent, market = spec.make_agent(), spec.settings.market
    earliest = datetime.fromtimestamp(plan.start(config), ZoneInfo(VENUES[market].zone)).date()
    lack = f"the feed has under {needed} earlier days"
    firsts = {"backtest": earliest}
    if model:
        lack = f"there are under {needed} earlier days that its model did not learn from"
        firsts = {"backtest": first_unseen(model, plan.selected_until)} | _validation_start(
            agent, model.manifest.validate_from
        )

    for source, first in firsts.items():
        start = midnight(max(first, earliest), market)
        if not may_be_long_enough(plan.account, start, version.since):
            continue
        try:
            panel, row = past_bars(
                market_data, spec, spec.want(DataNeeds.to_trade(agent)), start, version.since, agent.history
            )
        except InputError:  # the feed begins later
            continue
        if len(panel) - row < needed:
            continue
        first_day, sizes = day_date(panel.clock["day"][row]), SizeReader(config, spec)
        record = Record.replayed(spec.make_agent(), panel, spec.settings, first_day, sizes.add_sizes)
        days = since_first_trade(record.by_day(record.returns.index))
        if len(days) >= needed:
            description = _describe(source, version, describe_span(days))
            return Backtest(setting_id=version.id, source=source, description=description, days=days.to_dict("list"))
        lack = (
            "it never traded when replayed on earlier dates"
            if days.empty
            else f"it first traded in the last {needed} days of its replay"
        )
    return Backtest(setting_id=version.id, description=lack)


def _validation_start(agent: Agent, validate_from: date | None) -> dict[str, date]:
    """Return the first date of the model's validation by its source's name, unless it was fitted to those too."""
    return {"validation": validate_from} if validate_from and not getattr(agent.params, "refit", False) else {}


def _describe(source: str, version: SettingsVersion, span: str) -> str:
    if source == "validation":
        return (
            f"a replay of its model {version.model} on {span}, which was held out of its training. "
            "Those dates may have helped to select the model, so the promise may be too high"
        )
    if version.model:
        return f"a replay of its model {version.model} on {span}, after its training ended"
    return f"a replay of its settings on {span}, before it traded with them"


def _failed(plan: BacktestPlan, cause: str) -> Backtest:
    return Backtest(setting_id=plan.version.id, description=f"its replay failed: {cause.rstrip('.')}")
