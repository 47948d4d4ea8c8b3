"""An account's models, as the user's commands change them. The daemon may be running."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from shlex import quote
from typing import Any

from paperdesk.agent import DataNeeds
from paperdesk.errors import InputError, agent_errors, join_names
from paperdesk.evaluation.promotion import PASSED, PromotionDecision
from paperdesk.learning.model import Model

from ...storage import model_history
from ...storage.model_history import ADDED, PROMOTED
from ...storage.reader import Reader, open_reader
from ...storage.registry import Registry
from ...storage.tables import Account, Challenge
from ..accounts.spec import AccountSpec
from ..accounts.training import past_bars
from ..data.market_data import MarketData
from ..settings import Config
from .challenger import ChallengerEvaluator
from .scheduler import fill_in


def find_model(typed: str, registry: Registry) -> Model:
    """A folder, or the start of a digest."""
    if Path(typed).is_dir():
        return Model.load(Path(typed))
    digests = registry.digests()
    found = [digest for digest in digests if typed and digest.startswith(typed.lower())]
    if len(found) != 1:
        kept = f"The desk keeps {join_names(found or digests)}." if digests else "Name a folder from `paperdesk train`."
        raise InputError(f"{typed!r} names {'several models' if found else 'no folder and no model'}. {kept}")
    return registry.get(found[0])


class ModelManager:
    def __init__(self, config: Path, name: str) -> None:
        self.config = Config(config)
        self.registry = Registry(self.config.state_dir)
        with open_reader(self.config.state_dir) as ledger:
            (self._account,) = (account,) = ledger.accounts(name)
            self._setting, step = ledger.settings(account)[-1], ledger.step(account)
        if account.shadow_of is not None:
            raise InputError(f"{name} is a shadow account, whose model is fixed. Name the account that it follows.")
        if account.archived_at is not None or name not in self.config.settings.accounts:
            raise InputError(f"{name} is archived, or no longer in the config. Name an account that trades.")
        self._until = step.closed_at if step else account.started_at
        self._spec = AccountSpec.recorded(self._setting, self.config.settings.accounts[name], self.config.folder, None)

    def ask_for_retraining(self) -> dict[str, Any]:
        self._spec.learner()
        with self._changing() as (ledger, account):
            if all(each.verdict for each in model_history.challenges_of(ledger.session, account.id)):
                ledger.session.add(Challenge(account_id=account.id, origin="request", asked_at=ledger.now()))
        verdict = f"`paperdesk models list {quote(account.name)}` will show the verdict"
        return {"message": f"Recorded. The daemon trains a challenger, now or at its next start, and {verdict}."}

    def add(self, typed: str, shadow: bool) -> dict[str, Any]:
        model = self.fitting_model(typed)
        with self._changing() as (ledger, account):
            challenge, now = self._offer(model, ledger), ledger.now()
            challenge.verdict, name = ADDED, None
            if shadow:
                name = model_history.open_shadow(ledger.session, account, challenge, now)
                challenge.reason = f"It trades in the shadow account {name}."
            model_history.record_verdict(ledger.session, account, challenge, now)
        way = f"`paperdesk models promote {quote(account.name)} {model.digest}` puts it to the gate."
        message = " ".join(filter(None, [f"Added {model.digest}.", challenge.reason, way]))
        return {"model": model.digest, "shadow": name, "message": message}

    def promote(self, typed: str, force: bool) -> dict[str, Any]:
        model, name = self.fitting_model(typed), self._account.name
        if model.digest == self._setting.model:
            raise InputError(f"{name} trades {model.digest} already. Name another model.")
        verdict = PromotionDecision(PASSED, "The user skipped the gate.")
        if not force:
            verdict = self.arena().judge(model, self.selected_until(model.digest))
        with self._changing() as (ledger, account):
            challenge = self._offer(model, ledger)
            fill_in(challenge, verdict, PROMOTED)
            model_history.record_verdict(ledger.session, account, challenge, ledger.now())
        effect = f"{name} trades it from the next close on." if verdict.outcome == PASSED else "--force skips the gate."
        message = f"{model.digest}: {challenge.verdict}. {challenge.reason} {effect}"
        return challenge.model_dump(include={"model", "champion", "verdict", "reason", "figures"}) | {
            "message": message
        }

    def roll_back(self) -> dict[str, Any]:
        with self._changing() as (ledger, account):
            earlier = model_history.roll_back(ledger.session, account, ledger.settings(account), ledger.now())
            if earlier is None or earlier.model is None:
                raise InputError(f"{account.name} has traded no earlier model. Give it one with `models promote`.")
            self.fitting_model(earlier.model, self.registry.get(earlier.model))
        return {"model": earlier.model, "message": f"{account.name} trades {earlier.model} from the next close on."}

    def arena(self, champion: Model | None = None) -> ChallengerEvaluator:
        if champion is None and self._setting.model is None:
            raise InputError(f"{self._account.name} has no model yet for this one to beat. Wait, or pass --force.")
        champion = champion or self.registry.get(self._setting.model or "")
        spec = replace(self._spec, model=champion)
        return ChallengerEvaluator(self.config, spec, self.selected_until(champion.digest), self._until)

    def selected_until(self, digest: str) -> str | None:
        with open_reader(self.config.state_dir) as ledger:
            return model_history.selected_until(ledger.session, digest)

    def fitting_model(self, typed: str, model: Model | None = None) -> Model:
        """One that the account could trade as it stands."""
        self._spec.learner()
        model = model or find_model(typed, self.registry)
        spec = replace(self._spec, model=model)
        with agent_errors(self._account.agent):
            agent, settings = spec.make_agent(), spec.settings
            sources, want = MarketData(self.config), spec.want(DataNeeds.to_trade(agent))
            sources.adapters_of(settings).check(want)
            if not (symbols := settings.chosen_symbols):
                symbols = past_bars(sources, spec, spec.want(DataNeeds()), self._until, self._until, 1)[0].symbols
            agent.prepare(settings.market, spec.interval, symbols)
        return model

    def _offer(self, model: Model, ledger: Reader) -> Challenge:
        return Challenge(
            account_id=self._account.id,
            origin="hand",
            asked_at=ledger.now(),
            champion=self._setting.model,
            model=self.registry.add(model),
            model_last=str(model.manifest.last),
        )

    @contextmanager
    def _changing(self) -> Iterator[tuple[Reader, Account]]:
        with open_reader(self.config.state_dir, writes=True) as ledger:
            account = ledger.session.get_one(Account, self._account.id)
            if account.archived_at is not None or ledger.settings(account)[-1].id != self._setting.id:
                raise InputError(f"{account.name} was changed meanwhile, so nothing was done. Try again.")
            yield ledger, account
