"""The work behind the `models` commands, which may change an account's model while the daemon is running."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from shlex import quote
from typing import Any

from paperdesk.agent import DataNeeds
from paperdesk.errors import InputError, agent_errors, join_names
from paperdesk.evaluation.promotion import PASSED, PromotionDecision
from paperdesk.evaluation.retrain_policy import PROMOTED
from paperdesk.learning.model import Model

from ...storage import accounts, model_history
from ...storage.model_history import ADDED
from ...storage.reader import Reader, open_reader
from ...storage.registry import Registry
from ...storage.tables import Account, Challenge
from ..accounts.spec import AccountSpec
from ..accounts.training import past_bars
from ..data.market_data import MarketData
from ..settings import Config
from .challenger import ChallengerEvaluator
from .scheduler import set_verdict


def find_model(model_name: str, registry: Registry) -> Model:
    """Load the model that the user named, either by its folder or by the start of its digest in the desk's registry."""
    if Path(model_name).is_dir():
        return Model.load(Path(model_name))
    digests = registry.digests()
    found = [digest for digest in digests if model_name and digest.startswith(model_name.lower())]
    if len(found) != 1:
        kept = f"The desk keeps {join_names(found or digests)}." if digests else "Name a folder from `paperdesk train`."
        raise InputError(f"{model_name!r} names {'several models' if found else 'no folder and no model'}. {kept}")
    return registry.get(found[0])


class ModelManager:
    """Adds, promotes and rolls back one account's models, and requests its retraining. Each action returns a report."""

    def __init__(self, config: Path, name: str) -> None:
        self.config = Config(config)
        self.registry = Registry(self.config.state_dir)
        with open_reader(self.config.state_dir) as reader:
            account = reader.account(name)
            self._version = reader.settings(account)[-1]
            step = reader.step(account)
        if account.shadow_of is not None:
            raise InputError(f"{name} is a shadow account, whose model is fixed. Name the account that it follows.")
        if account.archived_at is not None or name not in self.config.settings.accounts:
            raise InputError(f"{name} is archived, or no longer in the config. Name an account that trades.")
        self._account = account
        self._until = step.closed_at if step else account.started_at
        configured = self.config.settings.accounts[name]
        self._spec = AccountSpec.from_ledger(self._version, configured, self.config.folder, None)

    def request_retraining(self) -> dict[str, Any]:
        """Record a request for the daemon to train a challenger, unless one is already waiting or being trained."""
        self._spec.require_trainable()
        with self._write_transaction() as (reader, account):
            if all(challenge.verdict for challenge in model_history.challenges_of(reader.session, account.id)):
                accounts.save(reader.session, Challenge(account_id=account.id, origin="request", asked_at=reader.now()))
        verdict = f"`paperdesk models list {quote(account.name)}` will show the verdict"
        return {"message": f"Recorded. The daemon trains a challenger, now or at its next start, and {verdict}."}

    def add(self, given: Model | str, shadow: bool) -> dict[str, Any]:
        """Copy a model into the registry without promoting it. With `shadow`, also trade it in a shadow account."""
        model = self._load_tradable(given)
        name = None
        with self._write_transaction() as (reader, account):
            challenge = self._new_challenge(model, reader)
            challenge.verdict = ADDED
            now = reader.now()
            if shadow:
                name = model_history.open_shadow(reader.session, account, challenge, now)
                challenge.reason = f"It trades in the shadow account {name}."
            model_history.record_verdict(reader.session, account, challenge, now)
        hint = f"`paperdesk models promote {quote(account.name)} {model.digest}` puts it to the gate."
        message = " ".join(filter(None, [f"Added {model.digest}.", challenge.reason, hint]))
        return {"model": model.digest, "shadow": name, "message": message}

    def promote(self, given: Model | str, force: bool) -> dict[str, Any]:
        """Switch the account to a model if it passes the gate, or untested with `force`. Return a report either way."""
        model = self._load_tradable(given)
        name = self._account.name
        if model.digest == self._version.model:
            raise InputError(f"{name} trades {model.digest} already. Name another model.")
        decision = PromotionDecision(PASSED, "The user skipped the gate.")
        if not force:
            decision = self.evaluator().evaluate(model, self.selected_until(model.digest))
        with self._write_transaction() as (reader, account):
            challenge = self._new_challenge(model, reader)
            set_verdict(challenge, decision, PROMOTED)
            model_history.record_verdict(reader.session, account, challenge, reader.now())
        passed = decision.outcome == PASSED
        effect = f"{name} trades it from the next close on." if passed else "--force skips the gate."
        message = f"{model.digest}: {challenge.verdict}. {challenge.reason} {effect}"
        report = challenge.model_dump(include={"model", "champion", "verdict", "reason", "figures"})
        return report | {"message": message}

    def roll_back(self) -> dict[str, Any]:
        """Switch the account back to its previous model, provided that this still works with its settings."""
        with self._write_transaction() as (reader, account):
            earlier = model_history.roll_back(reader.session, account, reader.settings(account), reader.now())
            if earlier is None or earlier.model is None:
                raise InputError(f"{account.name} has traded no earlier model. Give it one with `models promote`.")
            self._load_tradable(self.registry.get(earlier.model))
        return {"model": earlier.model, "message": f"{account.name} trades {earlier.model} from the next close on."}

    def evaluator(self, champion: Model | None = None) -> ChallengerEvaluator:
        """Return an evaluator on the account's bars so far, against `champion` or else the account's present model."""
        if champion is None and self._version.model is None:
            raise InputError(f"{self._account.name} has no model yet for this one to beat. Wait, or pass --force.")
        champion = champion or self.registry.get(self._version.model or "")
        spec = replace(self._spec, model=champion)
        return ChallengerEvaluator(self.config, spec, self.selected_until(champion.digest), self._until)

    def selected_until(self, digest: str) -> str | None:
        with open_reader(self.config.state_dir) as reader:
            return model_history.selected_until(reader.session, digest)

    def _load_tradable(self, given: Model | str) -> Model:
        """Return the model, or load the one named, after checking that the account could trade it as configured."""
        self._spec.require_trainable()
        model = given if isinstance(given, Model) else find_model(given, self.registry)
        spec = replace(self._spec, model=model)
        with agent_errors(self._account.agent):
            agent = spec.make_agent()
            market_data = MarketData(self.config)
            market_data.adapters_of(spec.settings).check(spec.want(DataNeeds.to_trade(agent)))
            if not (symbols := spec.settings.chosen_symbols):
                panel, _ = past_bars(market_data, spec, spec.want(DataNeeds()), self._until, self._until, 1)
                symbols = panel.symbols
            agent.prepare(spec.settings.market, spec.interval, symbols)
        return model

    def _new_challenge(self, model: Model, reader: Reader) -> Challenge:
        return Challenge(
            account_id=self._account.id,
            origin="hand",
            asked_at=reader.now(),
            champion=self._version.model,
            model=self.registry.add(model),
            model_last=str(model.manifest.last),
        )

    @contextmanager
    def _write_transaction(self) -> Iterator[tuple[Reader, Account]]:
        """Open a write transaction. Raise InputError if the account was archived or changed since it was first read."""
        with open_reader(self.config.state_dir, writes=True) as reader:
            account = accounts.get_account(reader.session, self._account.id)
            if account.archived_at is not None or reader.settings(account)[-1].id != self._version.id:
                raise InputError(f"{account.name} was changed meanwhile, so nothing was done. Try again.")
            yield reader, account
