"""The options that several commands share, and the functions that parse their text."""

import json
import math
import re
import time
from collections.abc import Callable, Sequence
from datetime import date
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from paperdesk.errors import InputError
from paperdesk.input_limits import TOO_DEEP, is_too_deep, locate
from paperdesk.market.times import parse_moment
from paperdesk.market.venues import Market
from paperdesk.selection import Selection

if TYPE_CHECKING:
    from paperdesk.broker.terms import Terms

DEFAULT_CONFIG = Path("config.toml")

Costs = Literal["market", "none"]

ConfigFile = Annotated[Path, Option("--config", "-c", help="The desk's config file.")]
AsJson = Annotated[bool, Option("--json", help="Print only JSON.")]
AsCsv = Annotated[bool, Option("--csv", help="Print the table as CSV, for a spreadsheet: add > FILE.csv.")]
First = Annotated[str | None, Option("--from", metavar="DATE", help="The first day.")]
Last = Annotated[str | None, Option("--to", metavar="DATE", help="The last day, inclusive.")]
InMarket = Annotated[Market, Option(case_sensitive=False, help="Whose rules apply.")]
Symbols = Annotated[str | None, Option(metavar="A,B", help="Only these symbols.  [default: all]")]
OnlySymbols = Annotated[list[str] | None, Option("--symbol", metavar="A,B", help="Only these symbols.")]
Universe = Annotated[str | None, Option(metavar="INDEX", help="An index's members as of each day.")]
OneAccount = Annotated[str, Argument(metavar="ACCOUNT", help="The account's name.")]
AnyAccount = Annotated[str | None, Argument(metavar="[ACCOUNT]", help="Only this account.")]
WithArchived = Annotated[bool, Option("--all", help="Include archived accounts.")]

_AGENTS = "istg, minute, pairs, sarl, factors, a baseline such as sma-cross, any other installed, or file.py:Class."
AgentName = Annotated[str, Argument(metavar="AGENT", help=_AGENTS)]
Data = Annotated[Path, Option(help="A dataset, one price file or a folder of them.")]
Cash = Annotated[float | None, Option(help="The opening cash.  [default: by currency]")]
WithCosts = Annotated[Costs, Option(case_sensitive=False, help="`none` drops every cost, and keeps the rules.")]
Slippage = Annotated[
    float | None,
    Option(metavar="BPS", help="A fixed cost in basis points, in place of the estimated spread and impact."),
]
Params = Annotated[list[str] | None, Option("--set", metavar="K=V", help="A parameter of the agent.")]
MoreTerms = Annotated[list[str] | None, Option("--term", metavar="K=V", help="A term, such as risk.stop_loss=0.1.")]
Seed = Annotated[int, Option(min=0, max=2**31, help="The first seed.")]
Seeds = Annotated[int, Option(min=1, max=256, help="How many seeds train together.")]
Budget = Annotated[str | None, Option(metavar="90s", help="End within about this long.")]
Device = Annotated[str, Option(help="cpu or cuda; auto takes CUDA for a large enough job.")]


def parse_span(first: str | None, last: str | None, times: bool = False) -> tuple[date | None, date | None]:
    """Return --from and --to as dates, or None if not given. With `times`, one with a time gives a UTC datetime."""
    start, end = parse_date(first, "--from", times), parse_date(last, "--to", times)
    if start and end and str(start)[:10] > str(end)[:10]:
        raise InputError(f"--from {start} is after --to {end}, so the span is empty. Swap or correct them.")
    return start, end


def parse_date(text: str | None, option: str, times: bool = False) -> date | None:
    if text is None:
        return None
    if ":" not in text:
        return parse_moment(text, option).date()
    if not times:
        raise InputError(f"{option} {text!r} has a time of day, which this command cannot use. Give only the date.")
    return parse_moment(text, option)


def parse_assignments(assignments: Sequence[str] | None, option: str) -> dict[str, Any]:
    """Parse KEY=VALUE pairs into a dict nested at dots. A value is text, but JSON if […] or {…}, and None if `none`."""
    from paperdesk.secrets import HIDDEN, is_secret

    parsed: dict[str, Any] = {}
    for assignment in assignments or ():
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals):
            raise InputError(f"{option} {assignment!r} has no value. Write it as KEY=VALUE.")
        *tables, name = key.split(".")
        shown = f"{key}={HIDDEN}" if any(map(is_secret, key.split("."))) else assignment
        parent = parsed
        for table in tables:
            parent = parent.setdefault(table, {})
            if not isinstance(parent, dict):
                raise InputError(f"{option} {shown!r}: {table} already has a value. Give only one of the two.")
        value = None if text.lower() == "none" else text
        try:
            parent[name] = json.loads(text) if text.startswith(("[", "{")) else value
        except RecursionError:
            raise InputError(f"{option} {key[:100]}: {TOO_DEEP}") from None
        except ValueError:
            raise InputError(f'{option} {shown!r} is not a list. Write it like [20,60] or ["A","B"].') from None
        if is_too_deep(parsed):
            raise InputError(f"{option} {key[:100]}: {TOO_DEEP}")
    return parsed


def countdown(budget: str | None) -> Callable[[], float]:
    """Return a function that gives the seconds left from now of a --budget such as 90s or 5m, or inf without one."""
    if budget is None:
        return lambda: math.inf
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(s|sec|m|min|h|)", budget.strip().lower())
    if not match or not float(match[1]):
        raise InputError(f"--budget {budget!r} is not a length of time. Write it like 90s, 5m or 1h.")
    deadline = time.monotonic() + float(match[1]) * {"m": 60, "h": 3_600}.get(match[2][:1], 1)
    return lambda: deadline - time.monotonic()


def parse_terms(cash: float | None, costs: Costs, slippage: float | None, more_terms: list[str] | None) -> "Terms":
    from paperdesk.broker.terms import Terms
    from paperdesk.settings import validated

    values = {"cash": cash, "costs": costs, "slippage": slippage} | parse_assignments(more_terms, "--term")
    return validated(Terms, values, "The command line")


def state_dir_of(config: Path) -> Path:
    from ..daemon.settings import Config

    return Config(config).state_dir


def read_ledger(config: Path, query: Callable[..., Any], *arguments: Any) -> Any:
    """Return the result of a query, which takes a Reader of the desk's ledger and then the `arguments`."""
    from ..storage.reader import open_reader

    with open_reader(state_dir_of(config)) as reader:
        return query(reader, *arguments)


def parse_selection(first: str | None, last: str | None, symbols: Sequence[str] | None = None) -> Selection:
    """Return --from, --to and --symbol, of which the last may be repeated or hold a list."""
    named = [symbol.strip() for text in symbols or () for symbol in re.split("[,，]", text) if symbol.strip()]
    if symbols and not named:
        raise InputError("--symbol is empty. Name a symbol, or leave the option out.")
    return Selection(*parse_span(first, last, times=True), named)


def require_one_format(as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise InputError("--json and --csv each print the whole result. Give only one of them.")


def parse_symbols(text: str | None) -> list[str]:
    return (text or "").replace(",", " ").split()


def require_folder(out: Path | None) -> None:
    """Raise InputError if --out names a folder that cannot be written, so that a command fails before its work."""
    if out is None:
        return
    existing = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"--out {out}: {existing} is a file. Name a folder.")
    locate(out.absolute(), Path(), "--out")
    try:
        TemporaryFile(dir=existing).close()
    except OSError as error:
        raise InputError(f"--out {out}: {existing} cannot be written ({error.strerror}). Name another.") from None
