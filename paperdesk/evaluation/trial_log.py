"""The log of every trial that was run on some data, so that a verdict can allow for the luck of the best.

Data is recognised by how its prices moved, so a copy, a shorter span or a few more symbols count as the same data.
"""

from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd
from filelock import FileLock
from platformdirs import user_data_path
from pydantic import BaseModel, ValidationError

from ..errors import InputError
from ..fileio import write_atomically
from ..market.bars import seconds_of
from ..market.panel import Panel
from ..market.times import HOUR, interval_name
from .run_summary import Returns

_MIN_CORRELATION = 0.95  # two datasets count as the same if their mean moves correlate more than this
_MIN_OVERLAP = 20  # periods
_MOVES = "moves.json"

Stored = TypeVar("Stored", bound=BaseModel)


class TrialRecord(BaseModel):
    """One logged trial: the agent, its parameters, and its edge or the reason why it failed."""

    agent: str
    params: str
    edge: Returns  # all zero for a trial that failed
    failure: str = ""


@dataclass(frozen=True)
class OtherTrials:
    """The number of other trials on overlapping dates of the same data, and those of their edges that are not zero."""

    edges: list[pd.Series]
    count: int


class TrialLog:
    """The user's log of trials, kept on disk, as it applies to the data of one panel."""

    def __init__(self, panel: Panel) -> None:
        self._moves = _mean_moves(panel)
        text = Returns.of(self._moves).model_dump_json().encode()
        period = interval_name(max(panel.interval, HOUR))
        self._root = user_data_path("paperdesk") / "trials" / f"{panel.market}-{period}"
        self._folder = self._root / sha256(text).hexdigest()[:16]
        self._write_once(_MOVES, text)  # so that a log that cannot be written fails before the work

    def log(self, agent: str, params: str, edge: pd.Series) -> str:
        """Record a trial and return its file's name. An equal `edge`, unless all zero, counts as the same trial."""
        entry = TrialRecord(agent=agent, params=params, edge=Returns.of(edge.round(10) + 0.0))
        identity = entry.edge.model_dump_json()
        if not edge.any():  # different trials can all have an edge of zero
            identity += agent + params
        return self._write(entry, identity)

    def log_failure(self, agent: str, params: str, failure: str) -> str:
        entry = TrialRecord(agent=agent, params=params, edge=Returns.of(self._moves * 0), failure=failure)
        return self._write(entry, agent + params)

    def others(self, own_entry: str, periods: pd.Index) -> OtherTrials:
        """Return the trials on this data that share at least 20 of the `periods`, except the file named `own_entry`."""
        edges = [_read(path, TrialRecord).edge.series for path in self._overlapping(own_entry, periods)]
        return OtherTrials([edge for edge in edges if edge.any()], len(edges))

    def count(self, own_entry: str, periods: pd.Index) -> int:
        """Return 1 for the trial `own_entry`, plus the others on this data that share at least 20 of the `periods`."""
        return len(self._overlapping(own_entry, periods)) + 1

    def _overlapping(self, own_entry: str, periods: pd.Index) -> list[Path]:
        times = seconds_of(periods)
        paths = {}
        for folder in sorted(self._root.glob("*/")):
            for path in sorted(folder.glob("*_*_*.json")) if self._is_same_data(folder, periods) else ():
                # An entry's name begins with its first and last period, so that counting opens no file.
                first, last = map(int, path.name.split("_")[:2])
                if path.name != own_entry and ((first <= times) & (times <= last)).sum() >= _MIN_OVERLAP:
                    paths[path.name] = path
        return list(paths.values())

    def _write(self, entry: TrialRecord, identity: str) -> str:
        name = f"{entry.edge.times[0]}_{entry.edge.times[-1]}_{sha256(identity.encode()).hexdigest()[:16]}.json"
        self._write_once(name, entry.model_dump_json().encode())
        return name

    def _write_once(self, name: str, text: bytes) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self._folder / ".lock"):
            if not (self._folder / name).exists():
                write_atomically(self._folder / name, text)

    def _is_same_data(self, folder: Path, periods: pd.Index) -> bool:
        if folder == self._folder or not (folder / _MOVES).exists():
            return folder == self._folder
        other_moves = _read(folder / _MOVES, Returns).series.reindex(periods).dropna()
        own_moves = self._moves.reindex(other_moves.index, fill_value=0.0)
        with np.errstate(invalid="ignore"):
            return len(other_moves) >= _MIN_OVERLAP and np.corrcoef(other_moves, own_moves)[0, 1] > _MIN_CORRELATION


def _mean_moves(panel: Panel) -> pd.Series:
    """Return a series of the universe's mean log return by day, or by hour if intraday, which identifies the data."""
    prices = panel.adjusted()
    moves = np.log(prices[1:] / prices[:-1]).clip(-0.2, 0.2)  # one absurd print must not disguise the data
    known = np.isfinite(moves) & panel.bars["member"][1:]
    means = np.append(0.0, np.sum(moves, axis=1, where=known) / known.sum(axis=1).clip(1))
    periods, firsts = np.unique(panel.clock["time"] // HOUR * HOUR, return_index=True)
    return pd.Series(np.add.reduceat(means, firsts).round(8), periods.astype("datetime64[s]"))


def _read(path: Path, model_cls: type[Stored]) -> Stored:
    try:
        return model_cls.model_validate_json(path.read_bytes())
    except ValidationError:
        raise InputError(f"{path}, in the log of trials, is damaged. Delete that file.") from None
