"""From the config's accounts to the ledger's. Everything is checked before anything is written."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date, timedelta

from sqlmodel import Session, col, select

from paperdesk.errors import InputError
from paperdesk.hiring import learner_of
from paperdesk.learning.model import Model
from paperdesk.market.times import midnight
from paperdesk.market.venues import Market, currency_of

from ..storage.registry import Registry
from ..storage.tables import Account, Desk, Setting
from .engagement import Engagement
from .guard import AgentFault, Guard
from .recruiter import HIRING_SECONDS
from .settings import Config
from .source import Source, Sources


@dataclass(frozen=True)
class Span:
    """The sessions that a rehearsal covers."""

    first: date
    last: date

    def start(self, market: Market) -> int:
        return midnight(self.first, market)

    def end(self, market: Market) -> int:
        return midnight(self.last + timedelta(days=1), market)


@dataclass(frozen=True)
class Applicant:
    """An account of the config that has passed its checks."""

    account: Account
    engagement: Engagement
    source: Source


def vet(config: Config, sources: Sources, guard: Guard, span: Span | None, now: float) -> list[Applicant]:
    if not config.settings.accounts:
        raise InputError(f"{config.path} has no accounts. Add a table such as [accounts.first].")
    applicants = []
    for name, settings in config.settings.accounts.items():
        with _at(config, name):
            settings.dated_rates(settings.market)
            model = Model.load(config.folder / settings.model.expanduser()) if settings.model else None
            engagement = Engagement(settings, config.folder, model)
            start = span.start(settings.market) if span else now
            source = _trial(engagement, sources, guard, start)
            if span:
                source.cover(start, start)
                source.panel.rows(span.first, span.last)
            currency = currency_of(settings.market, source.panel.symbols)
            if engagement.benchmark:
                source.panel.column(engagement.benchmark)
        account = Account(
            name=name,
            agent=settings.agent,
            market=settings.market,
            interval=settings.interval,
            currency=currency.name,
            initial_cash=round(settings.cash or currency.default_cash, currency.decimals),
            started_at=start,
        )
        applicants.append(Applicant(account, engagement, source))
    return applicants


def _trial(engagement: Engagement, sources: Sources, guard: Guard, start: float) -> Source:
    """Hire the agent and read its data. A mistake in the config is refused; a faulty agent only halts later."""
    settings, agent, series, history = engagement.settings, None, (), 1
    with _only_input_errors():
        if guard.call(lambda: engagement.awaits_model, HIRING_SECONDS):
            _, kind, params = learner_of(settings.agent, settings.params, engagement.folder, "params")
            series = kind.training_series(params)
        else:
            hired = agent = guard.call(engagement.hire, HIRING_SECONDS)
            series, history = guard.call(lambda: (hired.series, hired.history), HIRING_SECONDS)
    source = sources.of(settings.feed, engagement.want(series))
    source.cover(source.calendar.back(start, history, engagement.interval), start)
    with _only_input_errors():
        if agent:
            guard.call(lambda: engagement.prepare(agent, source.panel), HIRING_SECONDS)
    return source


def claim(session: Session, config: Config, span: Span | None) -> None:
    """A folder holds a live desk or one rehearsal, never both."""
    desk, first = session.get(Desk, 1), str(span.first) if span else None
    if desk and desk.rehearsal_from != first:
        holds = f"a rehearsal from {desk.rehearsal_from}" if desk.rehearsal_from else "a live desk"
        way = f"Give --from {desk.rehearsal_from} to go on with it, or choose" if desk.rehearsal_from else "Choose"
        raise InputError(
            f"{config.state_dir} holds {holds}. {way} another state_dir, for example by setting "
            "PAPERDESK_STATE_DIR=other."
        )
    session.merge(Desk(rehearsal_from=first, rehearsal_to=str(span.last) if span else None))


def refuse_falsified_history(session: Session, config: Config, applicants: list[Applicant]) -> None:
    known = {account.name: account for account in session.exec(select(Account))}
    for new in (applicant.account for applicant in applicants if applicant.account.name in known):
        for field in ("agent", "market", "interval", "currency", "initial_cash"):
            if (was := getattr(known[new.name], field)) != getattr(new, field):
                raise InputError(
                    f"{config.path}: accounts.{new.name}: its {field.replace('_', ' ')} was {was}, and changing "
                    f"it to {getattr(new, field)} would falsify its history. Put it back, or give the account "
                    "a new name to start afresh; the old record stays."
                )


def enrol(session: Session, registry: Registry, applicant: Applicant, now: float) -> tuple[int, str | None]:
    """Open the account or record its new settings. Returns its id, and what changed."""
    account = session.exec(select(Account).where(Account.name == applicant.account.name)).first() or applicant.account
    account.configured = True
    session.add(account)
    session.flush()
    settings = select(Setting).where(Setting.account_id == account.id)
    last = session.exec(settings.order_by(col(Setting.id).desc()).limit(1)).first()

    model = applicant.engagement.model or _own_model(last, registry, applicant)
    config, digest = applicant.engagement.settings.model_dump(mode="json"), model and model.digest
    if last and (last.config, last.model) == (config, digest):
        return account.id, None
    session.add(
        Setting(
            account_id=account.id,
            since=max(now, account.started_at) if last else account.started_at,
            config=config,
            model=model and registry.add(model),
            model_last=model and str(model.manifest.last),
        )
    )
    if last is None:
        return account.id, f"opened with {account.initial_cash:,g} {account.currency}"
    changed = [key for key in config if config[key] != last.config.get(key) and key != "model"]
    return account.id, f"settings changed: {', '.join(changed + ['model'] * (digest != last.model))}"


def _own_model(last: Setting | None, registry: Registry, applicant: Applicant) -> Model | None:
    """The model that the account has been trading, unless the new settings need another."""
    if not (last and last.model):
        return None
    engagement = replace(applicant.engagement, model=registry.get(last.model))
    try:
        engagement.prepare(engagement.hire(), applicant.source.panel)
    except InputError:
        return None
    return engagement.model


@contextmanager
def _at(config: Config, name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{config.path}: accounts.{name}: {error}") from None


@contextmanager
def _only_input_errors() -> Iterator[None]:
    try:
        yield
    except AgentFault as fault:
        if isinstance(fault.__cause__, InputError):
            raise fault.__cause__ from None
