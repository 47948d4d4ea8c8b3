"""Options that several commands share, and how their text is read."""

import json
import math
import re
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from tempfile import TemporaryFile
from typing import Annotated, Any

from typer import Argument, Option

from paperdesk.errors import InputError
from paperdesk.market.times import parse_moment
from paperdesk.market.venues import Market

DEFAULT_CONFIG = Path("config.toml")


ConfigFile = Annotated[Path, Option("--config", "-c", help="The desk's config file.")]
AsJson = Annotated[bool, Option("--json", help="Print only JSON.")]
First = Annotated[str | None, Option("--from", metavar="DATE", help="The first day.")]
Last = Annotated[str | None, Option("--to", metavar="DATE", help="The last day, inclusive.")]
InMarket = Annotated[Market, Option(case_sensitive=False, help="Whose rules apply.")]
Symbols = Annotated[str | None, Option(metavar="A,B", help="Only these symbols.  [default: all]")]
Universe = Annotated[str | None, Option(metavar="INDEX", help="An index's members as of each day.")]
OneAccount = Annotated[str, Argument(metavar="ACCOUNT", help="The account's name.")]
AnyAccount = Annotated[str | None, Argument(metavar="[ACCOUNT]", help="Only this account.")]


def parse_span(first: str | None, last: str | None, times: bool = False) -> tuple[date | None, date | None]:
    """With `times`, either end may also be a bar's label in UTC."""
    start, end = parse_date(first, "--from", times), parse_date(last, "--to", times)
    if start and end and str(start)[:10] > str(end)[:10]:
        raise InputError(f"--from {start} is after --to {end}, so the span is empty. Swap or correct them.")
    return start, end


def parse_date(text: str | None, option: str, times: bool = False) -> date | None:
    if text is None:
        return None
    if ":" in text and not times:
        raise InputError(f"{option} {text!r} has a time of day, which this command cannot use. Give only the date.")
    return parse_moment(text, option) if ":" in text else parse_moment(text, option).date()


def parse_assignments(assignments: Sequence[str] | None, option: str) -> dict[str, Any]:
    """KEY=VALUE pairs. Dots in a key nest it; a value is text unless it is a JSON list, table or `none`."""
    parsed: dict[str, Any] = {}
    for assignment in assignments or ():
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals):
            raise InputError(f"{option} {assignment!r} has no value. Write it as KEY=VALUE.")
        *tables, name = key.split(".")
        place = parsed
        for table in tables:
            place = place.setdefault(table, {})
            if not isinstance(place, dict):
                raise InputError(f"{option} {assignment!r}: {table} already has a value. Give only one of the two.")
        try:
            place[name] = json.loads(text) if text[:1] in ("[", "{") else None if text.lower() == "none" else text
        except (ValueError, RecursionError):
            raise InputError(f'{option} {assignment!r} is not a list. Write it like [20,60] or ["A","B"].') from None
    return parsed


def parse_duration(text: str | None) -> float:
    """Seconds; without a text, no end."""
    if text is None:
        return math.inf
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(s|sec|m|min|h|)", text.strip().lower())
    if not match or not float(match[1]):
        raise InputError(f"--budget {text!r} is not a length of time. Write it like 90s, 5m or 1h.")
    return float(match[1]) * {"m": 60, "h": 3_600}.get(match[2][:1], 1)


def state_dir_of(config: Path) -> Path:
    from ..daemon.settings import Config

    return Config(config).state_dir


def parse_symbols(text: str | None) -> list[str]:
    return [symbol for symbol in (text or "").replace(",", " ").split() if symbol]


def require_folder(out: Path) -> None:
    """Fail before the work, not after it."""
    existing = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"--out {out}: {existing} is a file. Name a folder.")
    try:
        TemporaryFile(dir=existing).close()
    except OSError as error:
        raise InputError(f"--out {out}: {existing} cannot be written ({error.strerror}). Name another.") from None
