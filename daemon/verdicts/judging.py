"""The verdict on an account's own record: whether there is skill, and whether it is on track."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, cast

import pandas as pd

from paperdesk.evaluation.promise import Promise, TrackFinding
from paperdesk.evaluation.skill import NO_EVIDENCE, SKILL, TOO_LITTLE, SkillFinding
from paperdesk.market.venues import VENUES, Market
from paperdesk.metrics.edge import yearly_attribution

from ...storage import verdicts
from ...storage.reader import Reader, open_reader
from ...storage.tables import Account, Backtest, Verdict
from ...storage.track_record import evidence_periods, record_of, steps_of, traded_late
from ..accounts.sizes import SizeReader
from ..runtime.training_queue import TrainingQueue
from ..settings import Config
from .background import finish
from .backtests import backtest_each, missing_backtests, run_backtests
from .short_form import min_days, stopped_state


class ShortAnswer(NamedTuple):
    """An account's verdict as the daemon stores it, with the reason that a notice gives."""

    row: Verdict
    reason: str


@dataclass(frozen=True)
class AccountVerdict:
    """The answers on one account, with what they rest on."""

    account: Account
    steps: pd.DataFrame  # as `steps_of` gives them
    days: int  # of evidence
    trials: int
    stopped: str | None  # as `stopped_state` gives it
    skill: SkillFinding
    track: TrackFinding
    attribution: dict[str, float] | None = None  # of the whole record's return, by source

    def summary(self) -> dict[str, Any]:
        steps = self.steps
        dates = [f"{time:%Y-%m-%d}" for time in steps.index[[0, -1]]] if len(steps) else [None, None]
        in_sample = steps["in_sample"].to_numpy(bool)
        caught_up = traded_late(steps) & ~in_sample
        return {
            "account": self.account.name,
            "agent": self.account.agent,
            "stopped": self.stopped,
            **asdict(self._without_vain_wait()),
            **self.track.summary(),
            "trials": self.trials,
            "first": dates[0],
            "last": dates[1],
            "days": self.days,
            "left_out": {"in_sample": int(in_sample.sum()), "caught_up": int(caught_up.sum())},
        }

    def _without_vain_wait(self) -> SkillFinding:
        """Return the finding on skill, with no forecast of when it would show if the account has stopped."""
        if not self.stopped or self.skill.verdict != NO_EVIDENCE or self.skill.days_needed is None:
            return self.skill
        reason = f"It is {self.stopped}, so its agent no longer trades."
        return replace(self.skill, days_needed=None, days_needed_reason=reason)

    def short_answer(self) -> ShortAnswer:
        skill, track = self.skill, self.track
        row = Verdict(
            account_id=self.account.id,
            closed_at=int(self.steps["closed_at"].to_numpy().max(initial=0)),
            verdict=skill.verdict,
            p_value=skill.p_value,
            on_track=track.on_track,
            days_needed=skill.days_needed,
        )
        return ShortAnswer(row, skill.reason if track.on_track is None else f"{skill.reason} {track.reason}")


def summary_of(verdicts: Mapping[str, AccountVerdict], name: str | None) -> dict[str, Any]:
    """Return the verdicts under `accounts`. The verdict on a named or only account is at the top level as well."""
    summaries = {each: verdict.summary() for each, verdict in verdicts.items()}
    only = next(iter(summaries.values())) if len(summaries) == 1 else {}
    return only if name else only | {"accounts": summaries}


def desk_verdicts(
    config: Config, name: str | None, with_archived: bool, in_process: bool = False
) -> dict[str, AccountVerdict]:
    """Judge the accounts, after running any backtest that the daemon has not stored. This changes nothing on disk.

    `in_process` is for a user's script, which a spawned process would run again from its first line.
    """
    with open_reader(config.state_dir) as reader:
        plans = missing_backtests(config, reader, list(reader.accounts(name, with_archived)))
    made = (
        backtest_each(config, plans)
        if plans and in_process
        else finish(run_backtests(TrainingQueue(), config, plans, 1))
    )
    backtests = {each.setting_id: each for each in made}
    with open_reader(config.state_dir) as reader:
        return {
            account.name: judge(config, reader, account, backtests) for account in reader.accounts(name, with_archived)
        }


def short_answers(config: Config, accounts: Sequence[Account]) -> list[ShortAnswer]:
    """Judge the accounts by their stored backtests."""
    answers = []
    for account in accounts:
        with open_reader(config.state_dir) as reader:  # a long transaction would let the daemon's WAL grow
            answers.append(judge(config, reader, account, {}).short_answer())
    return answers


def judge(config: Config, reader: Reader, account: Account, backtests: Mapping[int, Backtest]) -> AccountVerdict:
    """Return the verdict on an account. `backtests`, by the id of their settings, are those that are not stored."""
    session, needed = reader.session, min_days(account)
    steps = steps_of(session, account)
    periods = evidence_periods(steps)
    days = pd.DatetimeIndex(periods).floor("D").nunique()
    snapshot, trials = reader.snapshot(account), verdicts.count_trials(session, account)
    facts = account, steps, days, trials, stopped_state(snapshot)
    if days < needed:
        too_short = TrackFinding(None, "The record is too short to compare with anything.")
        return AccountVerdict(*facts, SkillFinding.too_short(days, needed), too_short)

    days_a_year = VENUES[cast(Market, account.market)].days_a_year
    record = record_of(session, account, steps, SizeReader.of(config, session, account).add_sizes)
    skill = SkillFinding.of(record, periods, trials, needed, days_a_year)
    if skill.verdict == SKILL and snapshot.hindsight:
        fix = "More of these dates will not help. Rehearse on data with the missing symbols, or trade live."
        skill = SkillFinding(
            TOO_LITTLE, f"Its edge may come from the choice of symbols. {snapshot.hindsight}", None, fix
        )

    assert snapshot.step
    version = verdicts.promising_version(reader.settings(account), snapshot.step)
    backtest = backtests.get(version.id) or verdicts.stored_backtest(session, version.id)
    since = steps.index[steps["setting_id"].to_numpy() >= version.id][0]
    actual = record.by_day(periods[periods >= since])
    track = TrackFinding.of(actual, _promise(config, account, backtest), needed, days_a_year)
    return AccountVerdict(*facts, skill, track, yearly_attribution(record.edge, record.factors, days_a_year))


def _promise(config: Config, account: Account, backtest: Backtest | None) -> Promise | str:
    """Return what the backtest promises, or a clause on why there is none."""
    if backtest and backtest.source:
        return Promise(backtest.source, backtest.description, pd.DataFrame(backtest.days))
    if backtest:
        return backtest.description
    if not config.settings.verdicts.backtest:
        return "verdicts.backtest is false"
    return "its agent has failed" if account.fault else "its settings are new"
