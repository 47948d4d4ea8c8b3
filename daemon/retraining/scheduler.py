"""Retraining between steps: one challenger at a time, each with a recorded verdict."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sqlmodel import Session

from paperdesk.errors import InputError
from paperdesk.evaluation.promotion import PASSED, REJECTED, PairedComparison, PromotionDecision
from paperdesk.learning.model import Model
from paperdesk.market.times import DAY
from paperdesk.processes import BackgroundProcess

from ...storage import model_history
from ...storage.model_history import FAILED, IN_SHADOW, PROMOTED
from ...storage.tables import Account, Challenge
from ..accounts.runner import AccountRunner
from ..accounts.spec import AccountSpec
from ..accounts.training import require_training_bars
from ..context import DaemonContext
from ..data.panel_cache import Pending
from ..runtime.guard import LOAD_TIMEOUT_SECONDS, AgentFault
from .challenger import ChallengerEvaluator
from .recorded_returns import recorded_track


@dataclass
class _Training:
    challenge_id: int
    setting_id: int  # under which it began
    folder: Path
    worker: BackgroundProcess[tuple[PromotionDecision, bool]] | None = None
    outcome: tuple[PromotionDecision, Model | None] | None = None  # kept until the ledger has taken it


class RetrainingScheduler:
    """A challenge waits in the ledger until it has its verdict, so after a kill it is simply trained again."""

    def __init__(self, context: DaemonContext, jobs: dict[int, AccountRunner]) -> None:
        self._context, self._ledger, self._jobs = context, context.ledger, jobs
        self._training: _Training | None = None
        self._rounds: dict[int, float] = {}  # for each account, the newest round of its schedule that was seen to
        self._pruned = False

    def close(self) -> None:
        if self._training and self._training.worker:
            self._training.worker.cancel()
        self._training = None

    def work(self, now: float) -> bool:
        """Returns after each verdict, with True. A rehearsal's clock waits for it."""
        if ended := [job for job in self._jobs.values() if self._trial_has_ended(job)]:
            self._finish_shadow(ended[0], now)
            return True
        for job in self._jobs.values():
            if job.current.retrain.every_days and job.account.shadow_of is None:
                self._schedule(job, job.current.retrain.every_days * DAY)

        waiting = self._ledger.execute("SELECT id, account_id, asked_at FROM challenge WHERE verdict IS NULL")
        if self._training and not any(self._training.challenge_id == n and a in self._jobs for n, a, _ in waiting):
            self.close()  # its account was archived
        for number, account_id, asked_at in waiting:
            if (job := self._jobs.get(account_id)) and job.setting.model and self._pursue(number, job, asked_at, now):
                self._pruned = False
                return True
        if not (self._pruned or self._training):
            self._prune()
        return False

    def _schedule(self, job: AccountRunner, every: float) -> None:
        """Rounds count from the account's start, by its own bars. Those that downtime has missed become one."""
        account = job.account
        this_round = (job.closed_at - account.started_at) // every
        if this_round <= self._rounds.get(account.id, 0) or not job.setting.model:
            return
        if any(other.account.shadow_of == account.id and other.account.trial_ends for other in self._jobs.values()):
            return
        with self._ledger.session() as session:
            since = account.started_at + this_round * every
            earlier = model_history.challenges_of(session, account.id)
            if not any(
                each.verdict is None or (each.origin == "schedule" and each.asked_at >= since) for each in earlier
            ):
                session.add(Challenge(account_id=account.id, origin="schedule", asked_at=job.closed_at))
        self._rounds[account.id] = this_round

    def _pursue(self, number: int, job: AccountRunner, asked_at: float, now: float) -> bool:
        folder = self._context.config.state_dir / "training" / f"challenge-{number}"
        training = self._training = self._training or _Training(number, job.setting.id, folder)
        if training.challenge_id != number:
            return False
        try:
            training.worker = training.worker or self._begin(job, asked_at, folder)
            training.outcome = training.outcome or self._outcome(training.worker, folder)
        except Pending:
            self._training = None  # the next account's turn
            return False
        except (InputError, AgentFault, OSError) as error:
            training.outcome = PromotionDecision(FAILED, self._context.redact(str(error))), None
        if training.outcome is None:
            return False
        self._conclude(training, job, *training.outcome, max(now, asked_at))
        self._training = None
        shutil.rmtree(folder, ignore_errors=True)
        return True

    def _outcome(
        self, worker: BackgroundProcess[tuple[PromotionDecision, bool]], folder: Path
    ) -> tuple[PromotionDecision, Model | None] | None:
        context = self._context
        while not worker.has_ended(wait=0 if context.is_live else 0.2):
            if context.is_live or context.stop.is_set():
                return None
            context.progressed()
        verdict, trained = worker.result()
        if model := Model.load(folder) if trained else None:
            context.registry.add(model)
        return verdict, model

    def _begin(
        self, job: AccountRunner, asked_at: float, folder: Path
    ) -> BackgroundProcess[tuple[PromotionDecision, bool]]:
        context, digest, limits = self._context, job.setting.model or "", job.current.retrain
        champion = AccountSpec.recorded(job.setting, job.current, context.config.folder, context.registry.get(digest))
        with self._ledger.session() as session:
            selected_until = model_history.selected_until(session, digest)
        arena = ChallengerEvaluator(context.config, champion, selected_until, min(asked_at, job.closed_at))
        context.guard.call(champion.learner, LOAD_TIMEOUT_SECONDS)
        require_training_bars(context.sources, champion, arena.trains_until)
        return BackgroundProcess(partial(arena.retrain, folder), limits.memory_gb, limits.hours)

    def _conclude(
        self, training: _Training, job: AccountRunner, verdict: PromotionDecision, model: Model | None, now: float
    ) -> None:
        shadow_days = job.current.retrain.shadow_days
        with self._context.recording() as session:
            newest, account = (
                model_history.newest_setting(session, job.account.id),
                session.get_one(Account, job.account.id),
            )
            if newest is None or newest.id != training.setting_id or account.archived_at is not None:
                return  # the champion has changed, so the challenge begins again
            challenge = session.get_one(Challenge, training.challenge_id)
            challenge.champion = newest.model
            if model:
                challenge.model, challenge.model_last = model.digest, str(model.manifest.last)
            fill_in(challenge, verdict, IN_SHADOW if shadow_days else PROMOTED)
            model_history.record_verdict(session, account, challenge, now)
            if challenge.verdict == IN_SHADOW:
                model_history.open_shadow(session, account, challenge, now, now + shadow_days * DAY)

    def _trial_has_ended(self, job: AccountRunner) -> bool:
        ends, owner = job.account.trial_ends, self._jobs.get(job.account.shadow_of or 0)
        return bool(ends and owner and min(job.closed_at, owner.closed_at) >= ends)

    def _finish_shadow(self, job: AccountRunner, now: float) -> None:
        """The gate has tested for luck already, so the challenger only has to stay ahead."""
        with self._context.recording() as session:
            shadow, now = session.get_one(Account, job.account.id), max(now, job.closed_at)
            owner = session.get_one(Account, shadow.shadow_of)
            champion = model_history.newest_setting(session, owner.id)
            if shadow.archived_at is not None or champion is None:
                return
            shadow.archived_at = now
            challenge = Challenge(account_id=owner.id, origin="shadow", asked_at=now, champion=champion.model)
            challenge.model, challenge.model_last = job.setting.model, job.setting.model_last
            fill_in(challenge, _trial_verdict(session, shadow, owner, champion.id > job.setting.id), PROMOTED)
            model_history.record_verdict(session, owner, challenge, now)

    def _prune(self) -> None:
        """Inside a transaction, as `models add` is, so that neither comes between the other's file and row."""
        with self._ledger.session() as session, suppress(OSError):
            spare = {account_id: job.current.retrain.keep for account_id, job in self._jobs.items()}
            self._context.registry.keep_only(model_history.models_to_keep(session, spare))
        self._pruned = True


def fill_in(challenge: Challenge, verdict: PromotionDecision, if_passed: str) -> None:
    challenge.verdict = if_passed if verdict.outcome == PASSED else verdict.outcome
    challenge.reason, challenge.figures = verdict.reason, verdict.figures
    challenge.judged_until = verdict.figures["last"] if verdict.figures else None


def _trial_verdict(session: Session, shadow: Account, owner: Account, changed: bool) -> PromotionDecision:
    if shadow.fault:
        return PromotionDecision(FAILED, f"In its shadow account the agent failed: {shadow.fault}")
    if changed:
        return PromotionDecision(REJECTED, "The account's model or settings were changed during its trial.")
    contest = PairedComparison(recorded_track(session, shadow), recorded_track(session, owner))
    shortfall = contest.shortfall()
    return PromotionDecision(REJECTED if shortfall else PASSED, shortfall or f"{contest.lead()}.", contest.figures())
