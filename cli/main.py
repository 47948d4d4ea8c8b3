"""The `paperdesk` command. It exits with 0 on success, 1 on a failed check and 2 on bad input."""

import atexit
import gc
import sys
from typing import Annotated, NoReturn

from typer import Exit, Option, Typer

from paperdesk.errors import InputError
from paperdesk.redaction import redact_output

from . import commands
from .commands import admin, agents, backtest, data, desk, models, research, run, tables, trials
from .output import console, plain

app = Typer(
    help="Paper trading for learning agents. No real order is ever sent.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)
for module in (run, backtest, research, desk, tables, models, admin, agents):
    app.add_typer(module.app)
app.add_typer(data.app, name="data", rich_help_panel=commands.RESEARCH_HEADING)
app.add_typer(trials.app, name="trials", rich_help_panel=commands.RESEARCH_HEADING)
app.add_typer(desk.accounts_app, name="accounts", rich_help_panel=commands.CONTROL_HEADING)


def _show_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"paperdesk {version('paperdesk')}")
        raise Exit


@app.callback()
def _options(_: Annotated[bool, Option("--version", callback=_show_version, help="Show the version.")] = False) -> None:
    pass


def main() -> None:
    # The imports create a few hundred thousand long-lived objects, which the garbage collector would keep scanning.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    redact_output()
    try:
        app()
    except InputError as error:
        _exit_with_error(str(error), *getattr(error, "__notes__", ()))
    except OSError as error:
        fix = "Check the path, its permissions and the free space."
        _exit_with_error(f"{error.filename or 'A file'}: {error.strerror}. {fix}")


def _exit_with_error(message: str, *more_lines: str) -> NoReturn:
    for line in (plain("Error: ", "bold red") + plain(message, "not bold default"), *map(plain, more_lines)):
        console(stderr=True).print(line, soft_wrap=True)
    sys.exit(2)
