"""Inspecting and downloading market data."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from .options import (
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

app = Typer(help="Inspect or download market data.", no_args_is_help=True)


@app.command()
def show(
    path: Annotated[Path, Argument(help="A dataset, one price file or a folder of them.")],
    market: InMarket,
    symbols: Symbols = None,
    as_json: AsJson = False,
) -> None:
    """What a file or dataset holds, and which of its rows are defective."""
    from paperdesk.market.build import load_panel

    from ..views.dataset import describe_panel, render_description
    from ..views.style import console, print_json

    description = describe_panel(load_panel(path, market.value, parse_symbols(symbols), news=True))
    print_json(description) if as_json else console().print(render_description(description))


@app.command()
def fetch(
    feed: Annotated[str, Argument(help="yahoo, akshare, ccxt or any other feed; A,B falls back from A to B.")],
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

    from paperdesk.fetching.download import Order, download
    from paperdesk.fetching.supplier import Supplier, open_feed

    from ..settings import Config
    from ..supplies import supplier_of
    from ..views.dataset import render_download
    from ..views.progress import progress_bar
    from ..views.style import console, print_json

    names, configured = parse_symbols(feed), Config(config) if config else None
    suppliers = [
        supplier_of(configured, name)
        if configured and name in configured.settings.feeds
        else Supplier(name, open_feed(name, given, Path(), "The feed"))
        for name in names
    ]
    order = Order(market.value, interval, parse_symbols(symbols), universe, parse_symbols(series), news, *span, repair)
    with progress_bar("Fetching") as progress:
        summary = download(out, suppliers, order, progress)
    print_json(summary) if as_json else console().print(render_download(summary))
