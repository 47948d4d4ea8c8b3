"""Retraining between steps: one challenger at a time, each with a recorded verdict."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sqlmodel import Session

from paperdesk.errors import InputError
from paperdesk.evaluation.promotion import PASSED, REJECTED, Contest, Verdict
from paperdesk.learning.model import Model
from paperdesk.market.times import DAY

from ...storage import model_history as succession
from ...storage.model_history import FAILED, ON_TRIAL, PROMOTED
from ...storage.tables import Account, Challenge
from ..accounts.runner import AccountJob
from ..accounts.spec import Engagement
from ..accounts.training import require_training_bars
from ..context import Services
from ..data.panel_cache import Pending
from ..runtime.background import Worker
from ..runtime.guard import HIRING_SECONDS, AgentFault
from .challenger import Arena
from .recorded_returns import recorded_track


@dataclass
class _Training:
    challenge_id: int
    setting_id: int  # under which it began
    folder: Path
    worker: Worker[tuple[Verdict, bool]] | None = None
    outcome: tuple[Verdict, Model | None] | None = None  # kept until the ledger has taken it


class Coach:
    """A challenge waits in the ledger until it has its verdict, so after a kill it is simply trained again."""

    def __init__(self, services: Services, jobs: dict[int, AccountJob]) -> None:
        self._services, self._ledger, self._jobs = services, services.ledger, jobs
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
            self._end_trial(ended[0], now)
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

    def _schedule(self, job: AccountJob, every: float) -> None:
        """Rounds count from the account's start, by its own bars. Those that downtime has missed become one."""
        account = job.account
        this_round = (job.closed_at - account.started_at) // every
        if this_round <= self._rounds.get(account.id, 0) or not job.setting.model:
            return
        if any(other.account.shadow_of == account.id and other.account.trial_ends for other in self._jobs.values()):
            return
        with self._ledger.session() as session:
            since = account.started_at + this_round * every
            earlier = succession.challenges_of(session, account.id)
            if not any(
                each.verdict is None or (each.origin == "schedule" and each.asked_at >= since) for each in earlier
            ):
                session.add(Challenge(account_id=account.id, origin="schedule", asked_at=job.closed_at))
        self._rounds[account.id] = this_round

    def _pursue(self, number: int, job: AccountJob, asked_at: float, now: float) -> bool:
        folder = self._services.config.state_dir / "training" / f"challenge-{number}"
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
            training.outcome = Verdict(FAILED, self._services.redact(str(error))), None
        if training.outcome is None:
            return False
        self._conclude(training, job, *training.outcome, max(now, asked_at))
        self._training = None
        shutil.rmtree(folder, ignore_errors=True)
        return True

    def _outcome(self, worker: Worker[tuple[Verdict, bool]], folder: Path) -> tuple[Verdict, Model | None] | None:
        services = self._services
        while not worker.has_ended(wait=0 if services.is_live else 0.2):
            if services.is_live or services.stop.is_set():
                return None
            services.progressed()
        verdict, trained = worker.result()
        if model := Model.load(folder) if trained else None:
            services.registry.add(model)
        return verdict, model

    def _begin(self, job: AccountJob, asked_at: float, folder: Path) -> Worker[tuple[Verdict, bool]]:
        services, digest, limits = self._services, job.setting.model or "", job.current.retrain
        champion = Engagement.recorded(job.setting, job.current, services.config.folder, services.registry.get(digest))
        with self._ledger.session() as session:
            selected_until = succession.selected_until(session, digest)
        arena = Arena(services.config, champion, selected_until, min(asked_at, job.closed_at))
        services.guard.call(champion.learner, HIRING_SECONDS)
        require_training_bars(services.sources, champion, arena.trains_until)
        return Worker(partial(arena.retrain, folder), limits.memory_gb, limits.hours)

    def _conclude(
        self, training: _Training, job: AccountJob, verdict: Verdict, model: Model | None, now: float
    ) -> None:
        shadow_days = job.current.retrain.shadow_days
        with self._services.recording() as session:
            newest, account = (
                succession.newest_setting(session, job.account.id),
                session.get_one(Account, job.account.id),
            )
            if newest is None or newest.id != training.setting_id or account.archived_at is not None:
                return  # the champion has changed, so the challenge begins again
            challenge = session.get_one(Challenge, training.challenge_id)
            challenge.champion = newest.model
            if model:
                challenge.model, challenge.model_last = model.digest, str(model.manifest.last)
            fill_in(challenge, verdict, ON_TRIAL if shadow_days else PROMOTED)
            succession.record_verdict(session, account, challenge, now)
            if challenge.verdict == ON_TRIAL:
                succession.open_shadow(session, account, challenge, now, now + shadow_days * DAY)

    def _trial_has_ended(self, job: AccountJob) -> bool:
        ends, owner = job.account.trial_ends, self._jobs.get(job.account.shadow_of or 0)
        return bool(ends and owner and min(job.closed_at, owner.closed_at) >= ends)

    def _end_trial(self, job: AccountJob, now: float) -> None:
        """The gate has tested for luck already, so the challenger only has to stay ahead."""
        with self._services.recording() as session:
            shadow, now = session.get_one(Account, job.account.id), max(now, job.closed_at)
            owner = session.get_one(Account, shadow.shadow_of)
            champion = succession.newest_setting(session, owner.id)
            if shadow.archived_at is not None or champion is None:
                return
            shadow.archived_at = now
            challenge = Challenge(account_id=owner.id, origin="shadow", asked_at=now, champion=champion.model)
            challenge.model, challenge.model_last = job.setting.model, job.setting.model_last
            fill_in(challenge, _trial_verdict(session, shadow, owner, champion.id > job.setting.id), PROMOTED)
            succession.record_verdict(session, owner, challenge, now)

    def _prune(self) -> None:
        """Inside a transaction, as `models add` is, so that neither comes between the other's file and row."""
        with self._ledger.session() as session, suppress(OSError):
            spare = {account_id: job.current.retrain.keep for account_id, job in self._jobs.items()}
            self._services.registry.keep_only(succession.models_to_keep(session, spare))
        self._pruned = True


def fill_in(challenge: Challenge, verdict: Verdict, if_passed: str) -> None:
    challenge.verdict = if_passed if verdict.outcome == PASSED else verdict.outcome
    challenge.reason, challenge.figures = verdict.reason, verdict.figures
    challenge.judged_until = verdict.figures["last"] if verdict.figures else None


def _trial_verdict(session: Session, shadow: Account, owner: Account, changed: bool) -> Verdict:
    if shadow.fault:
        return Verdict(FAILED, f"In its shadow account the agent failed: {shadow.fault}")
    if changed:
        return Verdict(REJECTED, "The account's model or settings were changed during its trial.")
    contest = Contest(recorded_track(session, shadow), recorded_track(session, owner))
    shortfall = contest.shortfall()
    return Verdict(REJECTED if shortfall else PASSED, shortfall or f"{contest.lead()}.", contest.figures())
