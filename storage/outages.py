"""What a desk is going without, as a file beside its data. Needs neither numpy nor pandas."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from paperdesk.fileio import write_atomically


class WaitingSymbols(BaseModel):
    """The symbols that one account is trading without."""

    feed: str  # or store
    causes: dict[str, str]


class Outages(BaseModel):
    """Each one that the user has been told of, and that has not ended."""

    subjects: list[str] = []  # news, series and lists of members, each with its store's name
    accounts: dict[int, WaitingSymbols] = {}


def read_outages(state_dir: Path) -> Outages:
    """Return the outages, or none if their file is missing or damaged. The daemon then finds them again."""
    try:
        return Outages.model_validate_json(_path(state_dir).read_bytes())
    except (OSError, ValidationError):
        return Outages()


def write_outages(state_dir: Path, outages: Outages) -> None:
    _path(state_dir).parent.mkdir(exist_ok=True)
    write_atomically(_path(state_dir), outages.model_dump_json().encode())


def _path(state_dir: Path) -> Path:
    return state_dir / "data" / "outages.json"
