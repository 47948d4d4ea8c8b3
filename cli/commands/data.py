"""Inspecting, importing and downloading market data."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal
from zoneinfo import available_timezones

from typer import Argument, Option, Typer

from paperdesk.errors import InputError, suggest
from paperdesk.files.infer.hints import Hints
from paperdesk.files.limits import LONGEST_SYMBOL

from ..options import (
    AsJson,
    First,
    InMarket,
    Last,
    Symbols,
    Universe,
    parse_assignments,
    parse_span,
    parse_symbols,
    require_folder,
)

app = Typer(help="Inspect, import or download market data.", no_args_is_help=True)

_MAX_INCONSISTENCIES = 20
_reading = partial(Option, rich_help_panel="How to read the files, where they do not show it")
Symbol = Annotated[str | None, _reading(metavar="NAME", help="The symbol, instead of the file's name.")]
Columns = Annotated[str | None, _reading(metavar="A,B", help="The columns in their order; - skips one.")]
Dates = Annotated[Literal["dmy", "mdy", "ymd"] | None, _reading(help="The order in 01/02/03.")]
Decimal = Annotated[Literal["point", "comma"] | None, _reading(help="What comes before decimals.")]
Zone = Annotated[str | None, _reading(metavar="NAME", help="Of times without one: Asia/Shanghai.")]
Label = Annotated[Literal["open", "close"] | None, _reading(help="Which end of a bar its time is.")]
Volume = Annotated[Literal["shares", "lots", "ticks"] | None, _reading(help="A lot is 100 shares.")]
Prices = Annotated[Literal["raw", "adjusted"] | None, _reading(help="Adjusted ones take no actions.")]


@app.command()
def show(
    path: Annotated[Path, Argument(help="A dataset, one price file or a folder of them.")],
    market: InMarket,
    symbols: Symbols = None,
    symbol: Symbol = None,
    columns: Columns = None,
    dates: Dates = None,
    decimal: Decimal = None,
    zone: Zone = None,
    label: Label = None,
    volume: Volume = None,
    prices: Prices = None,
    as_json: AsJson = False,
) -> None:
    """What a file or dataset holds, what was assumed in reading it, and which of its rows are defective."""
    hints = Hints(_symbol(symbol), _names(columns), dates, decimal, _zone(zone), label, volume, prices)

    from paperdesk.files.dataset import read_dataset
    from paperdesk.market.build import build_panel

    from ..output import console, print_json
    from ..views.dataset import describe_panel, render_description

    dataset = read_dataset(path, market, parse_symbols(symbols), news=True, hints=hints)
    description = describe_panel(build_panel(dataset, market, news=True), dataset)
    print_json(description) if as_json else console().print(render_description(description))


@app.command("import")
def import_(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Price files, or folders of them.")],
    market: InMarket,
    out: Annotated[Path, Option(metavar="DIR", help="The dataset. One that was imported before is added to.")],
    replace: Annotated[bool, Option("--replace", help="Where a bar differs from the dataset's, take it.")] = False,
    symbol: Symbol = None,
    columns: Columns = None,
    dates: Dates = None,
    decimal: Decimal = None,
    zone: Zone = None,
    label: Label = None,
    volume: Volume = None,
    prices: Prices = None,
    as_json: AsJson = False,
) -> None:
    """Convert price files into a dataset, or add them to one. Importing twice changes nothing."""
    hints = Hints(_symbol(symbol), _names(columns), dates, decimal, _zone(zone), label, volume, prices)
    require_folder(out)

    from paperdesk.files.import_checks import check_imported
    from paperdesk.files.importing import import_files
    from paperdesk.reporting.text import describe_inconsistencies

    from ..output import console, print_json
    from ..progress import progress_bar, say
    from ..views.dataset import describe_assumed, render_import

    with progress_bar("Importing") as progress:
        summary = import_files(paths, out, market, hints, replace, progress)
        progress(summary["files"], summary["files"], "checking")
        found = check_imported(out, market)
    summary |= {"assumed": describe_assumed(summary["assumed"]), **found._asdict()}
    print_json(summary) if as_json else console().print(render_import(summary))
    for line in describe_inconsistencies(found.inconsistencies, _MAX_INCONSISTENCIES):
        say(line)
    for refusal in found.refusals:
        say(f"Until this is corrected, the data will be refused: {refusal}")


@app.command()
def fetch(
    feed: Annotated[str, Argument(help="yahoo, baostock, akshare, ccxt or another feed; A,B falls back to B.")],
    market: InMarket,
    out: Annotated[Path, Option(metavar="DIR", help="The dataset. One that was fetched before is topped up.")],
    symbols: Annotated[str | None, Option(metavar="A,B", help="[default: those that the dataset has]")] = None,
    universe: Universe = None,
    interval: Annotated[str | None, Option(metavar="1d", help="[default: the dataset's, or 1d]")] = None,
    first: First = None,
    last: Last = None,
    series: Annotated[str | None, Option(metavar="A,B", help="Macro and index series, such as VIX.")] = None,
    news: Annotated[bool, Option("--news", help="Add the newest headlines too.")] = False,
    params: Annotated[list[str] | None, Option("--set", metavar="K=V", help="A key of the feed.")] = None,
    config: Annotated[Path | None, Option("--config", "-c", help="Take the feeds by name from this config.")] = None,
    repair: Annotated[bool, Option("--repair", help="Ask for the whole span again, to fill old gaps.")] = False,
    as_json: AsJson = False,
) -> None:
    """Download a dataset, or top one up. If it is interrupted, run it again."""
    span, given = parse_span(first, last), parse_assignments(params, "--set")
    require_folder(out)

    from paperdesk.fetching.adapter import FeedAdapter, open_feed
    from paperdesk.fetching.download import DownloadRequest, download

    from ...daemon.data.market_data import adapter_of
    from ...daemon.settings import Config
    from ..output import console, print_json
    from ..progress import progress_bar
    from ..views.dataset import render_download

    names, configured = parse_symbols(feed), Config(config) if config else None
    adapters = [
        adapter_of(configured, name)
        if configured and name in configured.settings.feeds
        else FeedAdapter(name, open_feed(name, given, Path(), "The feed"))
        for name in names
    ]
    order = DownloadRequest(
        market, interval, parse_symbols(symbols), universe, parse_symbols(series), news, *span, repair
    )
    with progress_bar("Fetching") as progress:
        summary = download(out, adapters, order, progress)
    print_json(summary) if as_json else console().print(render_download(summary))


def _symbol(text: str | None) -> str | None:
    if text is not None and not (0 < len(text.strip()) <= LONGEST_SYMBOL and text.isprintable()):
        raise InputError(f"--symbol {text[:40]!r} is no symbol. Give 1 to {LONGEST_SYMBOL} printable characters.")
    return text


def _names(text: str | None) -> tuple[str, ...] | None:
    return tuple(name.strip() for name in text.split(",")) if text else None


def _zone(text: str | None) -> str | None:
    if text is None:
        return None
    # EST and the like are in the list too, but keep no summer time.
    zones = {name.lower(): name for name in available_timezones() if "/" in name or name == "UTC"}
    if text.lower() not in zones:
        nearest = suggest(text, zones.values()) if "/" in text else "Name one like America/New_York, or UTC."
        raise InputError(f"--zone {text!r} is not a time zone. {nearest}")
    return zones[text.lower()]
