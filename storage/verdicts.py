"""The stored answers of `verdict`, and the backtests that accounts are compared with."""

from collections.abc import Sequence
from itertools import pairwise

from sqlmodel import Session, col, func, select

from .benchmarks import FOUND_KEYS, TRADES_AGAINST, benchmark_of
from .ledger import RawConnection
from .tables import Account, Backtest, SettingsVersion, Step, Verdict

# A change in these leaves an account trading as it did, so its backtest still applies. The one exception is
# the benchmark of an agent that trades against it.
_OPERATING_KEYS = {"benchmark", "feed", "series", "news", "memory_gb", "model", "retrain", "timeout", "train_days"}


def stored_verdict(session: Session, account_id: int) -> Verdict | None:
    return session.get(Verdict, account_id)


def stored_backtest(session: Session, setting_id: int) -> Backtest | None:
    return session.get(Backtest, setting_id)


def store_backtest(session: Session, backtest: Backtest) -> None:
    session.merge(backtest)


def store_verdict(ledger: RawConnection, verdict: Verdict) -> None:
    ledger.insert(Verdict, [[getattr(verdict, name) for name in Verdict.model_fields]], "REPLACE")


def count_trials(session: Session, account: Account) -> int:
    """Return the number of accounts that could have been the lucky one: this one, and all that have ever stepped.

    A shadow that the daemon opened to try a challenger is part of its owner's retraining, and does not count.
    """
    has_stepped = select(Step.bar).where(Step.account_id == Account.id).exists()
    others = Account.id != account.id, col(Account.trial_ends).is_(None), has_stepped
    return session.exec(select(func.count()).select_from(Account).where(*others)).one() + 1


def promising_version(versions: Sequence[SettingsVersion], newest_step: Step) -> SettingsVersion:
    """Return the version from which the account has traded as it does at its newest step.

    That is the last in which the user changed its settings or model. Retraining is part of what is promised.
    """
    found = versions[0]
    for before, version in pairwise(versions):
        keys = (before.config.keys() & version.config.keys()) - {*_OPERATING_KEYS, *FOUND_KEYS}
        is_edited = any(before.config[key] != version.config[key] for key in keys)
        has_new_model = version.origin == "config" and version.model != before.model
        trades_against = before.config.get(TRADES_AGAINST) or version.config.get(TRADES_AGAINST)
        has_new_target = trades_against and benchmark_of(before)[:2] != benchmark_of(version)[:2]
        if (is_edited or has_new_model or has_new_target) and version.id <= newest_step.setting_id:
            found = version
    return found
