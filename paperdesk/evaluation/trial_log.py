"""The log of every trial, and the choice of those that belong to one search, whose luck a verdict must allow for.

Data is recognised by how its prices moved, so a copy, a shorter span or a few more symbols count as the same data.
"""

from functools import cache
from hashlib import sha256
from importlib.metadata import entry_points
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from filelock import FileLock

from ..fileio import write_atomically
from ..loading import agent_class
from ..market.bars import run_starts, seconds_of
from ..market.panel import Panel
from ..market.times import HOUR, interval_name
from .backtest import describe_symbols
from .run_summary import Returns
from .trial_files import TRIAL_FILES, Command, Trial, TrialFacts, TrialRecord, log_folder, read_stored

SAME_DATA, OTHER_DATES, OTHER_SYMBOLS = "on these dates", "on other dates", "on other symbols"  # why a trial counts

_MIN_CORRELATION = 0.95  # two datasets count as the same if their mean moves correlate more than this
_MIN_OVERLAP = 20  # periods
_MOVES = "moves.json"
_BASELINES = "paperdesk.plugins.baselines."
_COIN_FLIP = "random"  # nobody would choose it over another agent, whatever its seed


class Rival(NamedTuple):
    """Another trial that a verdict allows for, and why."""

    trial: Trial
    reason: str


class TrialLog:
    """The user's log of trials, kept on disk, as it applies to the data of one panel."""

    def __init__(self, panel: Panel) -> None:
        self._moves = _mean_moves(panel)
        self._symbols = describe_symbols(panel)
        self._symbols_hash = sha256(repr(sorted(panel.symbols)).encode()).hexdigest()[:16]
        text = Returns.of(self._moves).model_dump_json().encode()
        self._root = log_folder() / f"{panel.market}-{interval_name(max(panel.interval, HOUR))}"
        self._folder = self._root / sha256(text).hexdigest()[:16]
        self._write(_MOVES, text, replace=False)  # so that a log that cannot be written fails before the work

    def log(self, command: Command, agent: str, params: str, returns: pd.Series, edge: pd.Series) -> Trial:
        """Record a trial and return it. Equal `returns`, unless all zero, count as the same trial."""
        identity = Returns.of(returns.round(10) + 0.0).model_dump_json()
        if not returns.any():  # different trials can all stay in cash
            identity += agent + params
        return self._log(TrialFacts(command=command, agent=agent, params=params), edge, identity)

    def log_failure(self, agent: str, params: str, failure: str) -> Trial:
        facts = TrialFacts(command="tune", agent=agent, params=params, failure=failure)
        return self._log(facts, self._moves * 0, agent + params)

    def rivals(self, own: Trial, agent: str, params: str, periods: pd.Index) -> list[Rival]:
        """Return the other trials that were part of the same search as `own`, which ran over these `periods`."""
        times = seconds_of(periods)
        facts = TrialFacts(agent=agent, params=params, symbols_hash=self._symbols_hash)
        rivals = {}
        for folder in sorted(self._root.glob("*/")):
            trials = [Trial(path) for path in sorted(folder.glob(TRIAL_FILES)) if path.name != own.path.name]
            is_same_data = self._is_same_data(folder, periods) if trials else None
            for trial in trials:
                first, last = trial.span
                overlaps = bool(times.searchsorted(last, "right") - times.searchsorted(first) >= _MIN_OVERLAP)
                if reason := _reason_to_count(trial.facts, facts, is_same_data, overlaps, trial.span == own.span):
                    rivals[trial.path.name] = Rival(trial, reason)
        return list(rivals.values())

    def _log(self, facts: TrialFacts, edge: pd.Series, identity: str) -> Trial:
        data = {"symbols": self._symbols, "symbols_hash": self._symbols_hash, "edge": Returns.of(edge.round(10) + 0.0)}
        record = TrialRecord.model_validate(facts.model_dump() | data)
        name = f"{record.edge.times[0]}_{record.edge.times[-1]}_{sha256(identity.encode()).hexdigest()[:16]}.json"
        # A replay leaves a record as it is, since one that was judged or tuned counts in more cases.
        self._write(name, record.model_dump_json().encode(), replace=facts.command != "replay")
        return Trial(self._folder / name)

    def _write(self, name: str, text: bytes, replace: bool) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self._folder / ".lock"):
            if replace or not (self._folder / name).exists():
                write_atomically(self._folder / name, text)

    def _is_same_data(self, folder: Path, periods: pd.Index) -> bool | None:
        """Return whether a folder's data moved like this panel's, or None if they share too few periods to tell."""
        if folder == self._folder or not (folder / _MOVES).exists():
            return folder == self._folder
        moves = read_stored(folder / _MOVES, Returns).series
        for compared in (periods, self._moves.index):
            shared = moves.reindex(compared).dropna()
            if len(shared) >= _MIN_OVERLAP:
                with np.errstate(invalid="ignore"):
                    correlation = np.corrcoef(shared, self._moves.reindex(shared.index, fill_value=0.0))[0, 1]
                return bool(correlation > _MIN_CORRELATION)
        return None


def _reason_to_count(
    other: TrialFacts, own: TrialFacts, is_same_data: bool | None, overlaps: bool, has_same_span: bool
) -> str | None:
    """Return why the `other` trial belongs to the search that led to `own`, or None if it does not."""
    is_same_agent = other.agent_key == own.agent_key
    # Trying other settings on earlier dates is how one should choose them, and leaves later dates a fair test.
    is_repeat = is_same_agent and other.params == own.params and other.command != "tune"
    if other.command == "replay":
        is_coin_flip = other.agent_key == _COIN_FLIP
        is_baseline = not is_coin_flip and other.params == _baseline_defaults(other.agent)
        # A baseline is replayed for comparison, unless it is itself being tried on one span or stock after another.
        is_tried_in_turn = is_repeat and not (is_same_data and has_same_span)
        if (is_coin_flip and not is_same_agent) or (is_baseline and not is_tried_in_turn):
            return None
    if is_same_data and overlaps:
        return SAME_DATA
    if not is_same_data and other.symbols_hash not in ("", own.symbols_hash):
        return OTHER_SYMBOLS if is_repeat or (is_same_agent and overlaps) else None
    return OTHER_DATES if is_repeat and is_same_data is not False else None


@cache
def _baseline_defaults(agent: str) -> str | None:
    """Return a built-in baseline's default parameters as JSON, or None for any other agent."""
    installed = entry_points(group="paperdesk.agents", name=agent.lower())
    if not any(point.module.startswith(_BASELINES) for point in installed):
        return None
    params = agent_class(agent).Params
    needs_settings = any(field.is_required() for field in params.model_fields.values())
    return None if needs_settings else params().model_dump_json()


def _mean_moves(panel: Panel) -> pd.Series:
    """Return a series of the universe's mean log return by day, or by hour if intraday, which identifies the data."""
    prices = panel.adjusted()
    moves = np.log(prices[1:] / prices[:-1]).clip(-0.2, 0.2)  # one absurd print must not disguise the data
    known = np.isfinite(moves) & panel.bars["member"][1:]
    means = np.append(0.0, np.sum(moves, axis=1, where=known) / known.sum(axis=1).clip(1))
    hours = panel.clock["time"] // HOUR * HOUR
    firsts = run_starts(hours)
    return pd.Series(np.add.reduceat(means, firsts).round(8), hours[firsts].astype("datetime64[s]"))
