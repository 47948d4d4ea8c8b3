"""The files of the log of trials: a folder for each dataset, with a JSON file for each trial."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar

import pandas as pd
from platformdirs import user_data_path
from pydantic import BaseModel, ValidationError

from ..errors import InputError
from ..market.times import DAY, day_date, day_number
from ..secrets import without_secrets
from ..selection import Selection
from .run_summary import Returns

Command = Literal["replay", "evaluate", "tune"]
Stored = TypeVar("Stored", bound=BaseModel)
TRIAL_FILES = "*_*_*.json"  # the first and last period, and a hash of the result
TRIAL_COLUMNS = ("id", "agent", "market", "period", "symbols", "first", "last", "command", "params", "failure")
_ID_LENGTH = 10


class TrialFacts(BaseModel):
    """What was tried in one trial, and why it failed if it did."""

    agent: str
    params: str
    failure: str = ""
    command: Command = "replay"
    symbols: str = ""  # their names, or their number if they are many
    symbols_hash: str = ""

    @property
    def agent_key(self) -> str:
        return agent_key(self.agent)


class TrialRecord(TrialFacts):
    """The contents of a trial's file."""

    edge: Returns  # all zero for a trial that failed


@dataclass(frozen=True)
class Trial:
    """One logged trial. Its file is read only as far as it is needed."""

    path: Path

    @property
    def id(self) -> str:
        return self.path.stem.rpartition("_")[2][:_ID_LENGTH]

    @cached_property
    def span(self) -> tuple[int, int]:
        """The first and the last period, in Unix seconds."""
        try:
            first, last, _ = self.path.name.split("_")
            return int(first), int(last)
        except ValueError:
            raise InputError(f"{self.path} does not belong in the log of trials. Delete that file.") from None

    @cached_property
    def facts(self) -> TrialFacts:
        return read_stored(self.path, TrialFacts)

    def edge(self) -> pd.Series:
        return read_stored(self.path, TrialRecord).edge.series

    def summary(self) -> dict[str, Any]:
        market, _, period = self.path.parent.parent.name.partition("-")
        first, last = (day_date(time // DAY) for time in self.span)
        params = without_secrets(json.loads(self.facts.params))  # an earlier release may have logged some
        facts = self.facts.model_dump(exclude={"symbols_hash"}) | {"params": params}
        return {"id": self.id, **facts, "market": market, "period": period, "first": first, "last": last}


def agent_key(agent: str) -> str:
    """Return the name by which an agent's trials are matched, whichever file or spelling named it."""
    return agent.rpartition(":")[2].lower()


def log_folder() -> Path:
    return user_data_path("paperdesk") / "trials"


def find_trials(ids: Sequence[str] = (), agent: str | None = None, market: str | None = None) -> list[Trial]:
    """Return the logged trials that match all that is given, oldest first. An unknown id raises InputError."""
    paths = log_folder().glob(f"{market or '*'}-*/*/{TRIAL_FILES}")
    trials = [Trial(path) for path in sorted(paths, key=lambda path: path.stat().st_mtime_ns)]
    if unknown := set(ids) - {trial.id for trial in trials}:
        raise InputError(f"There is no trial {min(unknown)!r}. `paperdesk trials list` shows their ids.")
    trials = [trial for trial in trials if not ids or trial.id in ids]
    return [trial for trial in trials if not agent or trial.facts.agent_key == agent_key(agent)]


def list_trials(agent: str | None, market: str | None, selection: Selection) -> list[dict[str, Any]]:
    """Return a dict of TRIAL_COLUMNS for each trial that matches all that is given, oldest first."""
    trials = (trial.summary() for trial in without_copies(find_trials(agent=agent, market=market)))
    return [trial for trial in trials if _is_selected(trial, selection)]


def _is_selected(trial: dict[str, Any], selection: Selection) -> bool:
    """Return whether a trial's dates overlap the span, and it names one of the symbols. A wide one names none."""
    where = selection.in_market(trial["market"], DAY)
    first, last = (day_number(trial[key]) * DAY for key in ("first", "last"))
    names = re.split(r", | and ", trial["symbols"])
    return first <= where.last and where.first < last + DAY and any(map(where.has_symbol, names))


def without_copies(trials: Sequence[Trial]) -> Iterator[Trial]:
    """Yield each trial once. One that was run again on a copy of its data has a file in the folder of each."""
    yield from {trial.path.name: trial for trial in trials}.values()


def forget_chosen(ids: Sequence[str], agent: str | None, market: str | None, everything: bool) -> int:
    """Forget the trials that match all that is given, or else `everything`, and return how many they were."""
    if everything == bool(ids or agent or market):
        raise InputError("Say which trials to forget: give their ids, --agent or --market, or else --all alone.")
    return forget_trials(find_trials(ids, agent, market))


def forget_trials(trials: Sequence[Trial]) -> int:
    """Delete the trials' files, and return how many different trials they were."""
    for trial in trials:
        trial.path.unlink(missing_ok=True)
    return len(list(without_copies(trials)))


def read_stored(path: Path, model_cls: type[Stored]) -> Stored:
    try:
        return model_cls.model_validate_json(path.read_bytes())
    except ValidationError:
        raise InputError(f"{path}, in the log of trials, is damaged. Delete that file.") from None
