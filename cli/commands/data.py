"""`data show`, `data import` and `data fetch`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from paperdesk.files.infer.hints import Hints
from paperdesk.reporting.text import describe_inconsistencies

from .. import options as opt
from ..options import parse_assignments, parse_span, parse_symbols, require_folder
from ..output import emit, print_note, progress_bar
from ..views.data import render_description, render_download, render_import

app = Typer(help="Inspect, import or download market data.", no_args_is_help=True)

_MAX_INCONSISTENCIES = 20
_hint_option = partial(Option, rich_help_panel="How to read the files, where they do not show it")
Symbol = Annotated[str | None, _hint_option(metavar="NAME", help="The symbol, instead of the file's name.")]
Columns = Annotated[str | None, _hint_option(metavar="A,B", help="The columns in their order; - skips one.")]
Dates = Annotated[Literal["dmy", "mdy", "ymd"] | None, _hint_option(help="The order in 01/02/03.")]
Decimal = Annotated[Literal["point", "comma"] | None, _hint_option(help="What comes before decimals.")]
Zone = Annotated[str | None, _hint_option(metavar="NAME", help="Of times without one: Asia/Shanghai.")]
Label = Annotated[Literal["open", "close"] | None, _hint_option(help="Which end of a bar its time is.")]
Volume = Annotated[Literal["shares", "lots", "ticks"] | None, _hint_option(help="A lot is 100 shares.")]
Prices = Annotated[Literal["raw", "adjusted"] | None, _hint_option(help="Adjusted ones take no actions.")]


@app.command()
def show(
    path: Annotated[Path, Argument(help="A dataset, one price file or a folder of them.")],
    market: opt.InMarket,
    symbols: opt.Symbols = None,
    symbol: Symbol = None,
    columns: Columns = None,
    dates: Dates = None,
    decimal: Decimal = None,
    zone: Zone = None,
    label: Label = None,
    volume: Volume = None,
    prices: Prices = None,
    as_json: opt.AsJson = False,
) -> None:
    """What a file or dataset holds, what was assumed in reading it, and which of its rows are defective."""
    hints = Hints.checked(
        symbol, columns, zone, dates=dates, decimal=decimal, label=label, volume=volume, prices=prices
    )

    from paperdesk.files.summary import describe_dataset

    emit(describe_dataset(path, market, parse_symbols(symbols), hints), as_json, render_description)


@app.command("import")
def import_(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Price files, or folders of them.")],
    market: opt.InMarket,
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
    as_json: opt.AsJson = False,
) -> None:
    """Convert price files into a dataset, or add them to one. Importing twice changes nothing."""
    hints = Hints.checked(
        symbol, columns, zone, dates=dates, decimal=decimal, label=label, volume=volume, prices=prices
    )
    require_folder(out)

    from paperdesk.files.summary import import_and_check

    with progress_bar("Importing") as progress:
        summary = import_and_check(paths, out, market, hints, replace, progress)
    emit(summary, as_json, render_import)
    for line in describe_inconsistencies(summary["inconsistencies"], _MAX_INCONSISTENCIES):
        print_note(line)
    for refusal in summary["refusals"]:
        print_note(f"Until this is corrected, the data will be refused: {refusal}")


@app.command()
def fetch(
    feed: Annotated[str, Argument(help="yahoo, baostock, akshare, ccxt or another feed; A,B falls back to B.")],
    market: opt.InMarket,
    out: Annotated[Path, Option(metavar="DIR", help="The dataset. One that was fetched before is topped up.")],
    symbols: Annotated[str | None, Option(metavar="A,B", help="[default: those that the dataset has]")] = None,
    universe: opt.Universe = None,
    interval: Annotated[str | None, Option(metavar="1d", help="[default: the dataset's, or 1d]")] = None,
    first: opt.First = None,
    last: opt.Last = None,
    series: Annotated[str | None, Option(metavar="A,B", help="Macro and index series, such as VIX.")] = None,
    news: Annotated[bool, Option("--news", help="Add the newest headlines too.")] = False,
    params: Annotated[list[str] | None, Option("--set", metavar="K=V", help="A key of the feed.")] = None,
    config: Annotated[Path | None, Option("--config", "-c", help="Take the feeds by name from this config.")] = None,
    repair: Annotated[bool, Option("--repair", help="Ask for the whole span again, to fill old gaps.")] = False,
    as_json: opt.AsJson = False,
) -> None:
    """Download a dataset, or top one up. If it is interrupted, run it again."""
    span = parse_span(first, last)
    feed_params = parse_assignments(params, "--set")
    require_folder(out)

    from ... import api

    with progress_bar("Fetching") as progress:
        added = api.fetch_data(
            parse_symbols(feed), market, out, parse_symbols(symbols), *span, universe=universe, interval=interval,
            series=parse_symbols(series), news=news, params=feed_params, config=config, repair=repair,
            progress=progress,
        )  # fmt: skip
    emit(added.summary(), as_json, render_download)
