"""Keeping the stored verdicts current, and telling the user when an answer changes."""

import math
from contextlib import closing
from functools import partial

from paperdesk.errors import InputError
from paperdesk.market.times import DAY, HOUR
from paperdesk.memory import release_memory

from ...storage import verdicts
from ...storage.reader import Reader
from ...storage.tables import Account
from ..accounts.runner import AccountRunner
from ..context import DaemonContext
from ..data.panel_cache import Pending
from .background import Waiting, in_background
from .backtests import BacktestPlan, missing_backtests, run_backtests
from .judging import ShortAnswer, short_answers
from .short_form import TOO_LITTLE, in_words, may_be_long_enough

_MAX_FETCHED_CELLS = 100_000  # for a backtest; a longer download could delay the next bar
_FETCH_PATIENCE = HOUR


class VerdictScheduler:
    """Judges each account of a live desk once a day, in the background, and those of a rehearsal when it ends."""

    def __init__(self, context: DaemonContext, runners: dict[int, AccountRunner]) -> None:
        self._context, self._runners = context, runners
        self._review: Waiting[None] | None = None
        self._judged_days: dict[int, float] = {}  # by account id, the UTC day of the last close that was judged

    def close(self) -> None:
        if self._review:
            self._review.close()

    def work(self) -> None:
        """Start or poll a live desk's review."""
        if self._context.is_live and self._review is None and (accounts := self._due_accounts()):
            self._review = self._reviewing(accounts)
        if self._review:
            review, self._review = self._review, None  # one that raises is over
            has_ended = next(review, True)
            self._review = None if has_ended else review

    def finish_rehearsal(self) -> bool:
        """Judge all the accounts, and return True, or False if the daemon is stopped first."""
        with closing(self._reviewing([runner.account for runner in self._old_enough()])) as review:
            for _ in review:
                self._context.heartbeat()
                if self._context.stop.is_set():
                    return False
        return True

    def _old_enough(self) -> list[AccountRunner]:
        runners = self._runners.values()
        return [each for each in runners if may_be_long_enough(each.account, each.account.started_at, each.closed_at)]

    def _due_accounts(self) -> list[Account]:
        due = []
        for runner in self._old_enough():
            account, day = runner.account, runner.closed_at // DAY
            if account.id not in self._judged_days:
                with self._context.ledger.session() as db:
                    stored = verdicts.stored_verdict(db, account.id)
                self._judged_days[account.id] = stored.closed_at // DAY if stored else -math.inf
            if day > self._judged_days[account.id]:
                self._judged_days[account.id] = day  # a review that fails is tried again the next day
                due.append(account)
        return due

    def _reviewing(self, accounts: list[Account]) -> Waiting[None]:
        if not accounts:
            return
        context, config = self._context, self._context.config
        with context.ledger.session() as db:
            plans = missing_backtests(config, Reader(db, config.state_dir), accounts)
        deadline = context.clock.now() + _FETCH_PATIENCE
        fetching = plans
        while fetching := [plan for plan in fetching if self._is_fetching(plan, deadline)]:
            yield
        if not context.is_live:
            self._free_windows()
        backtests = yield from run_backtests(context.trainings, config, plans, wait=0 if context.is_live else 0.2)
        with context.ledger.session() as db:
            for backtest in backtests:
                backtest.description = context.storable(backtest.description)
                verdicts.store_backtest(db, backtest)

        try:
            if context.is_live:
                task = partial(short_answers, config, accounts)
                answers = yield from in_background(context.trainings, accounts[0].name, task, wait=0)
            else:
                answers = []
                for account in accounts:  # a rehearsal's clock waits, so this holds up nothing
                    answers += short_answers(config, [account])
                    yield
        except InputError as error:
            context.notice(None, "warning", f"the verdicts could not be brought up to date: {error}")
            return
        self._store(accounts, answers)

    def _free_windows(self) -> None:
        """Let go of the agents and their bars, which a rehearsal that has ended no longer needs."""
        for runner in self._runners.values():
            runner.reload()
        self._context.market_data.release_unused()
        release_memory()

    def _is_fetching(self, plan: BacktestPlan, deadline: float) -> bool:
        """Have a backtest's bars fetched, and return whether that is still going on. It makes do with whatever came."""
        context, runner = self._context, self._runners.get(plan.account.id)
        if not (runner and runner.loaded):
            return False
        settings, want = runner.loaded.spec.settings, runner.loaded.cache.want
        try:
            context.market_data.require_past(settings, want, plan.start(context.config, _MAX_FETCHED_CELLS), 0)
        except (Pending, InputError) as error:
            if isinstance(error, Pending) and context.is_live and context.clock.now() < deadline:
                return True
            context.market_data.give_up_past(settings, want, plan.version.since)
        return False

    def _store(self, accounts: list[Account], answers: list[ShortAnswer]) -> None:
        """Store the answers with a notice of each change, in one transaction, so that no restart repeats one."""
        context = self._context
        with context.ledger.session() as db:
            stored = [verdicts.stored_verdict(db, account.id) for account in accounts]
        with context.ledger.transaction():
            for account, before, (row, reason) in zip(accounts, stored, answers, strict=True):
                verdicts.store_verdict(context.ledger, row)
                words = in_words(row.verdict, row.on_track)
                if words != (in_words(before.verdict, before.on_track) if before else TOO_LITTLE):
                    level = "warning" if row.on_track is False else "info"
                    context.notice(account.name, level, f"verdict: {words}. {reason}", alert=True)
