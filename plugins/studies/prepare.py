"""Setting up a study."""

from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from paperdesk.history import History

from .context import StudyContext
from .plan import Study
from .result_store import ResultStore
from .split import Split


def prepare_study(
    agent: str, history: History, split: Split, size: Literal["quick", "full"], out: Path, **overrides: Any
) -> tuple[Study, StudyContext]:
    """Return a built-in agent's study and the context to run it in, for `run_study`.

    Dates that `split` leaves open come from the data. The `overrides` are the optional fields of StudyContext.
    """
    study = import_module(f".{agent}", __package__).STUDY
    split = split.settled(history.panel(), study.test_share)
    return study, StudyContext(agent, history, split, size, ResultStore(out), **overrides)
