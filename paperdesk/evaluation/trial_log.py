"""Every trial that was run on some data, so that a verdict can allow for the luck of the best.

Data is known by how its prices moved, not by its name. A copy, a shorter span or a few more symbols are the same data.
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
from .fold_results import Returns

_ALIKE = 0.95  # the correlation of two datasets' mean moves
_MIN_SHARED = 20  # periods
_MOVES = "moves.json"

Stored = TypeVar("Stored", bound=BaseModel)


class TrialRecord(BaseModel):
    agent: str
    params: str
    edge: Returns  # all zero for a trial that failed
    failure: str = ""


@dataclass(frozen=True)
class OtherTrials:
    """The other trials on some of the same bars."""

    edges: list[pd.Series]
    count: int


class TrialLog:
    def __init__(self, panel: Panel) -> None:
        self._moves = _mean_moves(panel)
        text = Returns.of(self._moves).model_dump_json().encode()
        period = interval_name(max(panel.interval, HOUR))
        self._shelf = user_data_path("paperdesk") / "trials" / f"{panel.market}-{period}"
        self._folder = self._shelf / sha256(text).hexdigest()[:16]
        self._keep(_MOVES, text)  # so that a log that cannot be written fails before the work

    def log(self, agent: str, params: str, edge: pd.Series) -> str:
        """Returns the entry's name. The same result is the same trial, however often it is run."""
        entry = TrialRecord(agent=agent, params=params, edge=Returns.of(edge.round(10) + 0.0))
        return self._write(entry, entry.edge.model_dump_json() + (agent + params) * (not edge.any()))

    def log_failure(self, agent: str, params: str, failure: str) -> str:
        entry = TrialRecord(agent=agent, params=params, edge=Returns.of(self._moves * 0), failure=failure)
        return self._write(entry, agent + params)

    def others(self, own: str, periods: pd.Index) -> OtherTrials:
        """`own` is the name of the entry to leave out."""
        edges = [_read(path, TrialRecord).edge.series for path in self._overlapping(own, periods)]
        return OtherTrials([edge for edge in edges if edge.any()], len(edges))

    def count(self, own: str, periods: pd.Index) -> int:
        return len(self._overlapping(own, periods)) + 1

    def _overlapping(self, own: str, periods: pd.Index) -> list[Path]:
        """An entry's name begins with its first and last period, so that counting opens none."""
        times, paths = seconds_of(periods), {}
        for folder in sorted(self._shelf.glob("*/")):
            for path in sorted(folder.glob("*_*_*.json")) if self._is_same_data(folder, periods) else ():
                first, last = map(int, path.name.split("_")[:2])
                if path.name != own and ((first <= times) & (times <= last)).sum() >= _MIN_SHARED:
                    paths[path.name] = path
        return list(paths.values())

    def _write(self, entry: TrialRecord, identity: str) -> str:
        name = f"{entry.edge.times[0]}_{entry.edge.times[-1]}_{sha256(identity.encode()).hexdigest()[:16]}.json"
        self._keep(name, entry.model_dump_json().encode())
        return name

    def _keep(self, name: str, text: bytes) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self._folder / ".lock"):
            if not (self._folder / name).exists():
                write_atomically(self._folder / name, text)

    def _is_same_data(self, folder: Path, periods: pd.Index) -> bool:
        if folder == self._folder or not (folder / _MOVES).exists():
            return folder == self._folder
        theirs = _read(folder / _MOVES, Returns).series.reindex(periods).dropna()
        ours = self._moves.reindex(theirs.index, fill_value=0.0)
        with np.errstate(invalid="ignore"):
            return len(theirs) >= _MIN_SHARED and np.corrcoef(theirs, ours)[0, 1] > _ALIKE


def _mean_moves(panel: Panel) -> pd.Series:
    prices = panel.adjusted()
    moves = np.log(prices[1:] / prices[:-1]).clip(-0.2, 0.2)  # one absurd print must not disguise the data
    known = np.isfinite(moves) & panel.bars["member"][1:]
    means = np.append(0.0, np.sum(moves, axis=1, where=known) / known.sum(axis=1).clip(1))
    periods, firsts = np.unique(panel.clock["time"] // HOUR * HOUR, return_index=True)
    return pd.Series(np.add.reduceat(means, firsts).round(8), periods.astype("datetime64[s]"))


def _read(path: Path, kind: type[Stored]) -> Stored:
    try:
        return kind.model_validate_json(path.read_bytes())
    except ValidationError:
        raise InputError(f"{path}, in the log of trials, is damaged. Delete that file.") from None
