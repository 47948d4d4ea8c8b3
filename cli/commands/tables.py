"""`positions`, `trades`, `orders`, `fills` and `log`: tables that take dates and symbols, and print as JSON or CSV."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from paperdesk.selection import Selection

from .. import options as opt
from ..options import DEFAULT_CONFIG, parse_selection, read_ledger, require_one_format, state_dir_of
from ..output import emit, print_csv, print_json, print_line, print_note
from ..views import activity as views
from ..views.trades import render_trades
from . import DESK_HEADING

app = Typer()
LastRows = Annotated[
    int | None,
    Option(
        "--last", "-n", min=0, help="How many of the newest; 0 for all.  [default: 30, or all with --from or a format]"
    ),
]

_DEFAULT_ROWS = 30


def _row_limit(count: int | None, selection: Selection, as_json: bool, as_csv: bool) -> int | None:
    """Return how many of the newest rows to show, or None for all. Raise InputError if both formats are asked for."""
    require_one_format(as_json, as_csv)
    if count is None:
        return None if as_json or as_csv or selection.first else _DEFAULT_ROWS
    return count or None


def _note_limit(rows: list, limit: int | None, as_json: bool, subject: str = "These") -> None:
    if len(rows) == limit and not as_json:
        print_line(f"{subject} are the last {limit:,}. --last 0 shows all.")


@app.command(rich_help_panel=DESK_HEADING)
def positions(
    account: opt.AnyAccount = None,
    config: opt.ConfigFile = DEFAULT_CONFIG,
    first: Annotated[str | None, Option("--from", hidden=True)] = None,
    last: Annotated[str | None, Option("--to", metavar="DATE", help="As of this day's close.")] = None,
    symbols: opt.OnlySymbols = None,
    as_json: opt.AsJson = False,
    as_csv: opt.AsCsv = False,
) -> None:
    """What is held, with each position's weight, the cash and the total."""
    from ...daemon.queries.positions import POSITION_COLUMNS, position_rows, positions_report

    require_one_format(as_json, as_csv)
    if first:
        print_note("Positions are those of one moment, so --from changes nothing. --to chooses the day.")
    report = read_ledger(config, positions_report, account, parse_selection(first, last, symbols))
    if as_csv:
        print_csv(POSITION_COLUMNS, position_rows(report))
    elif as_json:
        print_json(position_rows(report))
    else:
        emit(report, as_json, views.render_positions)


@app.command(rich_help_panel=DESK_HEADING)
def trades(
    account: Annotated[
        str | None, Argument(metavar="[ACCOUNT]", help="Only this account, or the folder of a `replay --out`.")
    ] = None,
    config: opt.ConfigFile = DEFAULT_CONFIG,
    first: opt.First = None,
    last: opt.Last = None,
    symbols: opt.OnlySymbols = None,
    by_symbol: Annotated[
        bool, Option("--by-symbol", help="List every symbol's profit in place of the trades.")
    ] = False,
    count: LastRows = None,
    as_json: opt.AsJson = False,
    as_csv: opt.AsCsv = False,
) -> None:
    """Round trips, with their win rate, payoff, holding time and profit by symbol. Dates select by the exit."""
    from paperdesk.metrics.trades import SYMBOL_COLUMNS, TRADE_COLUMNS

    from ...daemon.queries.trades import replay_trades_report, trades_report

    selection = parse_selection(first, last, symbols)
    limit = _row_limit(count, selection, as_json, as_csv)
    if account and _is_replay_folder(account, config):
        report = replay_trades_report(Path(account), limit, selection)
    else:
        report = read_ledger(config, trades_report, account, limit, selection)
    if not as_csv:
        emit(report, as_json, partial(render_trades, by_symbol=by_symbol))
        return
    columns, keys = (SYMBOL_COLUMNS, ["by_symbol"]) if by_symbol else (TRADE_COLUMNS, ["closed", "open"])
    rows = ({"account": name} | row for name, each in report["accounts"].items() for key in keys for row in each[key])
    print_csv(("account", *columns), rows)


def _is_replay_folder(name: str, config: Path) -> bool:
    """Return whether `name` means a folder. An account of that name comes first, and ./NAME is always the folder."""
    from ...storage.reader import has_ledger

    if not Path(name).is_dir():
        return False
    if not (config.is_file() and has_ledger(state_dir_of(config))):
        return True
    return all(each.name != name for each in read_ledger(config, lambda reader: reader.accounts(with_archived=True)))


@app.command(rich_help_panel=DESK_HEADING)
def orders(
    account: opt.AnyAccount = None,
    config: opt.ConfigFile = DEFAULT_CONFIG,
    first: opt.First = None,
    last: opt.Last = None,
    symbols: opt.OnlySymbols = None,
    count: LastRows = None,
    as_json: opt.AsJson = False,
    as_csv: opt.AsCsv = False,
) -> None:
    """Past orders with the reason for each cut or refusal, and those that wait."""
    from ...daemon.queries import activity

    selection = parse_selection(first, last, symbols)
    limit = _row_limit(count, selection, as_json, as_csv)
    report = read_ledger(config, activity.orders, account, limit, selection)
    if as_csv:
        print_csv(activity.ORDER_ROW_COLUMNS, activity.order_rows(report))
    else:
        emit(report, as_json, views.render_orders)
        _note_limit(report["past"], limit, as_json, "The past orders")


@app.command(rich_help_panel=DESK_HEADING)
def fills(
    account: opt.AnyAccount = None,
    config: opt.ConfigFile = DEFAULT_CONFIG,
    first: opt.First = None,
    last: opt.Last = None,
    symbols: opt.OnlySymbols = None,
    count: LastRows = None,
    as_json: opt.AsJson = False,
    as_csv: opt.AsCsv = False,
) -> None:
    """Each purchase and sale, with its price and fee."""
    from ...daemon.queries import activity

    selection = parse_selection(first, last, symbols)
    limit = _row_limit(count, selection, as_json, as_csv)
    rows = read_ledger(config, activity.fills, account, limit, selection)
    if as_csv:
        print_csv(activity.FILL_COLUMNS, rows)
    else:
        emit(rows, as_json, views.render_fills)
        _note_limit(rows, limit, as_json)


@app.command(rich_help_panel=DESK_HEADING)
def log(
    account: opt.AnyAccount = None,
    config: opt.ConfigFile = DEFAULT_CONFIG,
    first: opt.First = None,
    last: opt.Last = None,
    symbols: opt.OnlySymbols = None,
    count: LastRows = None,
    as_json: opt.AsJson = False,
    as_csv: opt.AsCsv = False,
) -> None:
    """Starts, halts, changed settings, dividends, splits and charges."""
    from ...daemon.queries import activity

    selection = parse_selection(first, last, symbols)
    limit = _row_limit(count, selection, as_json, as_csv)
    rows = read_ledger(config, activity.log, account, limit, selection)
    if as_csv:
        print_csv(activity.LOG_COLUMNS, rows)
    else:
        emit(rows, as_json, views.render_log)
        _note_limit(rows, limit, as_json)
