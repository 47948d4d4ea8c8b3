"""The `paperdesk` command. Exit 0 is success, 1 a failed check, and 2 bad input."""

import atexit
import gc
import sys
from typing import Annotated, NoReturn

from typer import Exit, Option, Typer

from paperdesk.errors import InputError

from .commands import (
    admin,
    agents,
    backtest,
    control,
    data,
    evaluate,
    factor,
    inspect,
    models,
    report,
    run,
    study,
    verify,
)

app = Typer(
    help="Paper trading for learning agents. No real order is ever sent.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)
for commands in (run, backtest, evaluate, factor, study, inspect, report, control, models, admin, verify, agents):
    app.add_typer(commands.app)
app.add_typer(data.app, name="data", rich_help_panel=backtest.STUDY)
app.add_typer(control.accounts_app, name="accounts", rich_help_panel=control.STEER)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"paperdesk {version('paperdesk')}")
        raise Exit


@app.callback()
def _options(_: Annotated[bool, Option("--version", callback=_show_version, help="Show the version.")] = False) -> None:
    pass


def main() -> None:
    # The libraries make a few hundred thousand lasting objects, which the collector would go over again and again.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        app()
    except InputError as error:
        _refuse(str(error), *getattr(error, "__notes__", ()))
    except OSError as error:
        _refuse(f"{error.filename or 'A file'}: {error.strerror}. Check the path, its permissions and the free space.")


def _refuse(message: str, *more_lines: str) -> NoReturn:
    from .output import console, plain

    for line in (plain("Error: ", "bold red") + plain(message, "not bold default"), *map(plain, more_lines)):
        console(stderr=True).print(line, soft_wrap=True)
    sys.exit(2)
