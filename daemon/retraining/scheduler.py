"""Retraining accounts' models between steps, one challenger at a time, and recording the verdict on each."""

import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from pathlib import Path

from paperdesk.errors import InputError
from paperdesk.evaluation.promotion import PASSED, REJECTED, Evidence, PairedComparison, PromotionDecision
from paperdesk.evaluation.retrain_policy import FAILED, PROMOTED
from paperdesk.evaluation.retraining import last_whole_date
from paperdesk.learning.model import Model
from paperdesk.market.times import DAY, parse_interval
from paperdesk.redaction import redact_with_urls

from ...storage import accounts, model_history
from ...storage.ledger import OrmSession
from ...storage.model_history import IN_SHADOW
from ...storage.tables import Account, Challenge
from ..accounts.runner import AccountRunner
from ..accounts.spec import AccountSpec
from ..accounts.training import require_training_bars
from ..context import DaemonContext
from ..data.panel_cache import Pending
from ..runtime.guard import AgentFault, load_call
from ..runtime.training_queue import QueuedTraining
from ..settings import Config
from .challenger import ChallengerEvaluator, RetrainingResult, recorded_returns, round_of


@dataclass
class _Retraining:
    challenge_id: int
    version_id: int  # of the settings under which it began
    folder: Path
    training: QueuedTraining[RetrainingResult] | None = None
    decision: PromotionDecision | None = None  # kept until the ledger has taken it
    model: Model | None = None


class RetrainingScheduler:
    """Starts scheduled and requested retrainings in the background, and promotes the challengers that pass.

    A challenge waits in the ledger until it has its verdict, so after a kill it is simply trained again.
    """

    def __init__(self, context: DaemonContext, runners: dict[int, AccountRunner]) -> None:
        self._context, self._ledger, self._runners = context, context.ledger, runners
        self._current: _Retraining | None = None
        self._last_rounds: dict[int, float] = {}  # by account id, the last round of its schedule that was handled
        self._too_early: dict[int, tuple[int, date]] = {}  # by account id, the settings and date that had to wait
        self._pruned = False

    def close(self) -> None:
        if self._current and self._current.training:
            self._context.trainings.cancel(self._current.training)
        self._current = None

    def work(self, now: float) -> bool:
        """Do any retraining work that is due, and return True as soon as a challenge gets its verdict.

        A live desk only polls a training in progress. A rehearsal waits for it to end.
        """
        for runner in self._runners.values():
            if self._shadow_period_is_over(runner):
                self._finish_shadow(runner, now)
                return True
        for runner in self._runners.values():
            if runner.configured.retrain.every_days and runner.account.shadow_of is None:
                self._schedule(runner, runner.configured.retrain.every_days * DAY)

        pending = [
            (challenge_id, self._runners[account_id], asked_at)
            for challenge_id, account_id, asked_at in model_history.pending_challenges(self._ledger)
            if account_id in self._runners
        ]
        if self._current and all(challenge_id != self._current.challenge_id for challenge_id, _, _ in pending):
            self.close()  # its account was archived
        for challenge_id, runner, asked_at in pending:
            if runner.newest_version.model and self._advance(challenge_id, runner, asked_at, now):
                self._pruned = False
                return True
        if not (self._pruned or self._current):
            self._prune()
        return False

    def _schedule(self, runner: AccountRunner, every: float) -> None:
        """Request a retraining once in each `every` seconds of bar time, unless one is waiting or on trial.

        A round that cannot be judged yet begins on the first date on which it can.
        """
        account = runner.account
        this_round = (runner.closed_at - account.started_at) // every
        if this_round <= self._last_rounds.get(account.id, 0) or not runner.newest_version.model:
            return
        if any(other.account.shadow_of == account.id and other.account.trial_ends for other in self._runners.values()):
            return
        if self._is_early(runner):
            return
        round_start = account.started_at + this_round * every
        with self._ledger.session() as db:
            if not any(
                challenge.verdict is None or (challenge.origin == "schedule" and challenge.asked_at >= round_start)
                for challenge in model_history.challenges_of(db, account.id)
            ):
                accounts.save(db, Challenge(account_id=account.id, origin="schedule", asked_at=runner.closed_at))
        self._last_rounds[account.id] = this_round

    def _is_early(self, runner: AccountRunner) -> bool:
        settings, version = runner.configured, runner.newest_version
        assert version.model and version.model_last
        last = last_whole_date(runner.closed_at, settings.market, parse_interval(settings.interval))
        if self._too_early.get(runner.account.id) != (version.id, last):
            with self._ledger.session() as db:
                selected_until = model_history.selected_until(db, version.model)
            if not round_of(settings, last, date.fromisoformat(version.model_last), selected_until, None).is_early:
                return False
            self._too_early[runner.account.id] = version.id, last
        return True

    def _advance(self, challenge_id: int, runner: AccountRunner, asked_at: float, now: float) -> bool:
        """Queue or poll a challenge's training, unless another is first. If it ends, record that and return True."""
        folder = self._context.config.state_dir / "training" / f"challenge-{challenge_id}"
        retraining = self._current = self._current or _Retraining(challenge_id, runner.newest_version.id, folder)
        if retraining.challenge_id != challenge_id:
            return False
        try:
            retraining.training = retraining.training or self._submit(runner, asked_at, folder)
            if retraining.decision is None:
                if not self._has_ended(retraining.training):
                    return False
                decision, trained = retraining.training.result()
                if trained:
                    model = Model.load(folder)
                    self._context.registry.add(model)
                    retraining.model = model
                retraining.decision = decision._replace(reason=redact_with_urls(decision.reason))
        except Pending:
            self._current = None  # the next account's turn
            return False
        except (InputError, AgentFault, OSError) as error:
            retraining.decision = PromotionDecision(FAILED, redact_with_urls(str(error)))
        self._record_verdict(retraining, retraining.decision, runner, max(now, asked_at))
        self._current = None
        shutil.rmtree(folder, ignore_errors=True)
        return True

    def _has_ended(self, training: QueuedTraining[RetrainingResult]) -> bool:
        context = self._context
        while not context.trainings.has_ended(training, wait=0 if context.is_live else 0.2):
            if context.is_live or context.stop.is_set():
                return False
            context.heartbeat()
        return True

    def _submit(self, runner: AccountRunner, asked_at: float, folder: Path) -> QueuedTraining[RetrainingResult]:
        context = self._context
        digest = runner.newest_version.model or ""
        model = context.registry.get(digest)
        champion = AccountSpec.from_ledger(runner.newest_version, runner.configured, context.config.folder, model)
        # Like the schedule and the limits, the policy is always the config's.
        settings = champion.settings.model_copy(update={"retrain": runner.configured.retrain})
        champion = replace(champion, settings=settings)
        with self._ledger.session() as db:
            selected_until = model_history.selected_until(db, digest)
            earlier = map(Evidence.in_figures, model_history.figures_against(db, runner.account.id, digest))
        until, evidence = min(asked_at, runner.closed_at), next(filter(None, earlier), None)
        evaluator = ChallengerEvaluator(context.config, champion, selected_until, until, evidence)
        context.guard.call(champion.require_trainable, load_call(runner.name, runner.configured))
        require_training_bars(context.market_data, champion, evaluator.trains_until)
        return context.trainings.submit(runner.name, partial(evaluator.retrain, folder), runner.configured.retrain)

    def _record_verdict(
        self, retraining: _Retraining, decision: PromotionDecision, runner: AccountRunner, now: float
    ) -> None:
        shadow_days = runner.configured.retrain.shadow_days
        with self._context.session_with_notices() as db:
            newest = accounts.newest_settings(db, runner.account.id)
            account = accounts.get_account(db, runner.account.id)
            if newest is None or newest.id != retraining.version_id or account.archived_at is not None:
                return  # the champion has changed, so the challenge begins again
            challenge = model_history.get_challenge(db, retraining.challenge_id)
            challenge.champion = newest.model
            if model := retraining.model:
                challenge.model, challenge.model_last = model.digest, str(model.manifest.last)
            set_verdict(challenge, decision, IN_SHADOW if shadow_days else PROMOTED)
            model_history.record_verdict(db, account, challenge, now)
            if challenge.verdict == IN_SHADOW:
                model_history.open_shadow(db, account, challenge, now, now + shadow_days * DAY)

    def _shadow_period_is_over(self, runner: AccountRunner) -> bool:
        shadow_until = runner.account.trial_ends
        owner = self._runners.get(runner.account.shadow_of or 0)
        return bool(shadow_until and owner and min(runner.closed_at, owner.closed_at) >= shadow_until)

    def _finish_shadow(self, runner: AccountRunner, now: float) -> None:
        now = max(now, runner.closed_at)
        challenger = runner.newest_version
        with self._context.session_with_notices() as db:
            shadow = accounts.get_account(db, runner.account.id)
            owner = accounts.get_account(db, shadow.shadow_of)
            champion = accounts.newest_settings(db, owner.id)
            if shadow.archived_at is not None or champion is None:
                return
            shadow.archived_at = now
            challenge = Challenge(account_id=owner.id, origin="shadow", asked_at=now, champion=champion.model)
            challenge.model, challenge.model_last = challenger.model, challenger.model_last
            decision = _shadow_decision(self._context.config, db, shadow, owner, champion.id > challenger.id)
            set_verdict(challenge, decision, PROMOTED)
            model_history.record_verdict(db, owner, challenge, now)

    def _prune(self) -> None:
        # `models add` holds a transaction too, so a model is never deleted between its copy and its row.
        with self._ledger.session() as db, suppress(OSError):
            keep_counts = {account_id: runner.configured.retrain.keep for account_id, runner in self._runners.items()}
            self._context.registry.keep_only(model_history.models_to_keep(db, keep_counts))
        self._pruned = True


def set_verdict(challenge: Challenge, decision: PromotionDecision, if_passed: str) -> None:
    """Copy a decision onto a challenge, whose verdict becomes `if_passed` if the challenger won."""
    challenge.verdict = if_passed if decision.outcome == PASSED else decision.outcome
    challenge.reason, challenge.figures = decision.reason, decision.figures
    challenge.judged_until = decision.judged_until and str(decision.judged_until)


def _shadow_decision(
    config: Config, db: OrmSession, shadow: Account, owner: Account, owner_changed: bool
) -> PromotionDecision:
    """Return a pass if the shadow account beat an unchanged `owner` without a fault. Luck is not tested again."""
    if shadow.fault:
        return PromotionDecision(FAILED, f"In its shadow account the agent failed: {shadow.fault}")
    if owner_changed:
        return PromotionDecision(REJECTED, "The account's model or settings were changed during its trial.")
    comparison = PairedComparison(recorded_returns(config, db, shadow), recorded_returns(config, db, owner))
    if shortfall := comparison.shortfall():
        return PromotionDecision(REJECTED, shortfall, comparison.figures())
    return PromotionDecision(PASSED, f"{comparison.lead()}.", comparison.figures())
