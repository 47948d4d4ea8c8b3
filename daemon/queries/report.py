"""The figures behind `report`: each account's track record, and the totals and correlations across accounts."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any, cast

import numpy as np
import pandas as pd

from paperdesk.market.times import utc_datetime
from paperdesk.market.venues import Market
from paperdesk.metrics.account_history import AccountHistory
from paperdesk.metrics.forbidden import Forbidden, describe_forbidden
from paperdesk.metrics.returns import monthly_returns
from paperdesk.metrics.trades import Trades
from paperdesk.reporting.text import bar_label

from ...storage.account_record import AccountRecord
from ...storage.benchmarks import RecordedExcess, changed_keys
from ...storage.reader import Reader
from ...storage.tables import Account, SettingsVersion
from ...storage.track_record import history_of, steps_of, traded_late
from ..verdicts.judging import AccountVerdict
from .trades import account_trades

MIN_DAYS = 20  # two accounts must share this many daily returns to have a correlation


@dataclass(frozen=True)
class AccountReport:
    """One account's track record: its equity, trades and steps, and every version of its settings."""

    account: Account
    history: AccountHistory
    steps: pd.DataFrame
    settings: Sequence[SettingsVersion]
    against_benchmark: RecordedExcess
    hindsight: str | None
    verdict: AccountVerdict
    trades: Trades
    forbidden: list[Forbidden]

    @property
    def caught_up(self) -> np.ndarray:
        return traded_late(self.steps)

    @property
    def in_sample(self) -> np.ndarray:
        """Return a mask of the bars that lie within the training period of the model that traded them."""
        return self.steps["in_sample"].to_numpy()

    def profit_on(self, bars: np.ndarray) -> float:
        gains = np.diff(self.history.equity, prepend=self.history.initial_cash)
        return round(float(gains[bars].sum()), self.history.currency.decimals)

    def changes(self) -> list[dict[str, Any]]:
        """Return a dict for each settings version, with its start, its model and the keys that it changed."""
        changed = [["opened"], *(_changed_keys(before, after) for before, after in pairwise(self.settings))]
        return [
            {
                "since": utc_datetime(version.since),
                "changed": keys,
                "origin": version.origin,
                "model": version.model,
                "trained_to": version.model_last,
            }
            for version, keys in zip(self.settings, changed, strict=True)
        ]

    def summary(self) -> dict[str, Any]:
        account, history, record = self.account, self.history, self.against_benchmark
        labels = self.steps["bar"].to_numpy()

        def subset(bars: np.ndarray) -> dict[str, Any]:
            spans = [[bar_label(labels.item(row), account.interval) for row in span] for span in true_runs(bars)]
            return {"bars": int(bars.sum()), "profit": self.profit_on(bars), "spans": spans}

        benchmark = self.steps["benchmark"].to_numpy().item(-1)
        months = monthly_returns(history.equity, history.initial_cash)
        return {
            "warning": describe_forbidden(cast(Market, account.market), self.forbidden),
            "forbidden": self.forbidden,
            "agent": account.agent,
            "currency": account.currency,
            "shadow": account.shadow_of is not None,
            "first": bar_label(labels.item(0), account.interval),
            "last": bar_label(labels.item(-1), account.interval),
            "initial_cash": history.initial_cash,
            **asdict(history.performance),
            "benchmark": record.name,
            "benchmark_return": benchmark / history.initial_cash - 1 if record.has_values else None,
            **record.summary(),
            "excess": record.excess.details() if record.is_enough else None,
            "profit": history.profit(),
            "trades": self.trades.figures(),
            "caught_up": subset(self.caught_up),
            "in_sample": subset(self.in_sample),
            "hindsight": self.hindsight,
            "verdict": self.verdict.summary(),
            "attribution": self.verdict.attribution,
            "monthly_returns": {f"{month:%Y-%m}": gain for month, gain in months.items()},
            "mean_exposure": pd.Series(history.exposure().mean()).to_dict(),
            "changes": [change | {"since": change["since"].isoformat(timespec="seconds")} for change in self.changes()],
        }


@dataclass(frozen=True)
class DeskReport:
    """The track records of a desk's accounts, and the names of the accounts that have not yet taken a step."""

    accounts: dict[str, AccountReport]
    not_started: list[str]
    is_rehearsal: bool

    @classmethod
    def of(cls, reader: Reader, verdicts: Mapping[str, AccountVerdict]) -> "DeskReport":
        """Read the track records of the accounts that have these verdicts."""
        accounts, not_started = {}, []
        for verdict in verdicts.values():
            account = verdict.account
            steps = steps_of(reader.session, account)
            if steps.empty:
                not_started.append(account.name)
                continue
            history = history_of(reader.session, account, pd.Series(steps["equity"]))
            snapshot = reader.snapshot(account)
            accounts[account.name] = AccountReport(
                account,
                history,
                steps,
                reader.settings(account),
                reader.excess(snapshot),
                snapshot.hindsight,
                verdict,
                account_trades(reader, account),
                AccountRecord(reader, account).forbidden(),
            )
        return cls(accounts, not_started, bool(reader.desk.rehearsal_from))

    def totals(self) -> dict[str, dict[str, float]]:
        """Return the number of accounts, their equity and their profit in each currency, leaving out shadows."""
        totals: dict[str, dict[str, float]] = {}
        for history in (report.history for report in self.accounts.values() if report.account.shadow_of is None):
            total = totals.setdefault(history.currency.name, dict.fromkeys(("accounts", "equity", "profit"), 0))
            total["accounts"] += 1
            total["equity"] = round(total["equity"] + history.performance.equity, history.currency.decimals)
            total["profit"] = round(total["profit"] + history.profit()["total"], history.currency.decimals)
        return totals

    def correlation(self) -> pd.DataFrame:
        """Return a table of the correlations of the accounts' daily returns, NaN for a pair that shares under 20."""
        equities = {name: report.history.equity for name, report in self.accounts.items()}
        closes = {
            name: equity.groupby(equity.index.to_numpy("datetime64[D]")).last() for name, equity in equities.items()
        }
        return pd.DataFrame(closes).corr(cast(Any, _correlation_of_returns), min_periods=MIN_DAYS + 1)

    def summary(self) -> dict[str, Any]:
        return {
            "rehearsal": self.is_rehearsal,
            "accounts": {name: report.summary() for name, report in self.accounts.items()},
            "not_started": self.not_started,
            "totals": self.totals(),
            "correlation": self.correlation().to_dict(),
        }


def true_runs(bars: np.ndarray) -> list[list[int]]:
    """Return the first and last index of each run of true values in a boolean mask."""
    return (np.flatnonzero(np.diff(bars, prepend=False, append=False)).reshape(-1, 2) - [0, 1]).tolist()


def _changed_keys(before: SettingsVersion, after: SettingsVersion) -> list[str]:
    keys = changed_keys(before.config, after.config)
    return ["model", *keys] if after.model != before.model else keys


def _correlation_of_returns(*equities: np.ndarray) -> float:
    with np.errstate(all="ignore"):  # a constant equity gives NaN
        return np.asarray(np.corrcoef([equity[1:] / equity[:-1] for equity in equities])).item(0, 1)
