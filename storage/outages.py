"""The JSON file that lists the data which a desk cannot get at present. `status` reads it, so it needs no pandas."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from paperdesk.fileio import write_atomically


class WaitingSymbols(BaseModel):
    """The symbols for which one account gets no bars at present, each with the cause."""

    feed: str  # the name of the feed, or of the store that it fills
    causes: dict[str, str]


class Outages(BaseModel):
    """The data outages that have been reported to the user and have not yet ended."""

    subjects: list[str] = []  # news, series, lists of members and feeds with a fallback, each with its store's name
    accounts: dict[int, WaitingSymbols] = {}


def read_outages(state_dir: Path) -> Outages:
    """Return the saved data outages. A missing or damaged file counts as empty, as the daemon finds them again."""
    try:
        return Outages.model_validate_json(_path(state_dir).read_bytes())
    except (OSError, ValidationError):
        return Outages()


def write_outages(state_dir: Path, outages: Outages) -> None:
    _path(state_dir).parent.mkdir(exist_ok=True)
    write_atomically(_path(state_dir), outages.model_dump_json().encode())


def _path(state_dir: Path) -> Path:
    return state_dir / "data" / "outages.json"
