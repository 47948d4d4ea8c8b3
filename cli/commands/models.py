"""`models list`, `retrain`, `add`, `promote` and `rollback`, and `compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from paperdesk.errors import InputError
from paperdesk.market.venues import Market

from .. import options as opt
from ..options import DEFAULT_CONFIG, parse_assignments, parse_span, parse_symbols, state_dir_of
from ..output import emit, print_csv, prints_to_stderr
from ..views.models import render_comparison, render_models, render_outcome
from . import CONTROL_HEADING, DESK_HEADING

app = Typer()
models_app = Typer(help="Each account's models: list, retrain, add, promote and roll back.", no_args_is_help=True)
app.add_typer(models_app, name="models", rich_help_panel=CONTROL_HEADING)

ModelName = Annotated[str, Argument(metavar="MODEL", help="A folder from `train`, or the start of a listed digest.")]


@models_app.command("list")
def list_models(
    account: opt.AnyAccount = None,
    config: opt.ConfigFile = DEFAULT_CONFIG,
    first: opt.First = None,
    last: opt.Last = None,
    as_json: opt.AsJson = False,
    as_csv: opt.AsCsv = False,
) -> None:
    """The champion, and every challenger with its verdict."""
    from ...daemon.queries.models import MODEL_COLUMNS, models_report

    opt.require_one_format(as_json, as_csv)
    report = models_report(state_dir_of(config), account, opt.parse_selection(first, last))
    if as_csv:
        events = ({"account": name} | event for name, each in report["accounts"].items() for event in each["history"])
        print_csv(MODEL_COLUMNS, events)
    else:
        emit(report, as_json, render_models)


@models_app.command()
def retrain(account: opt.OneAccount, config: opt.ConfigFile = DEFAULT_CONFIG, as_json: opt.AsJson = False) -> None:
    """Have the daemon train a challenger, and judge it by the account's policy."""
    from ...daemon.retraining.models import ModelManager

    emit(ModelManager(config, account).request_retraining(), as_json, render_outcome)


@models_app.command()
def add(
    account: opt.OneAccount,
    model: ModelName,
    shadow: Annotated[bool, Option("--shadow", help="Also trade it in an account of its own.")] = False,
    config: opt.ConfigFile = DEFAULT_CONFIG,
    as_json: opt.AsJson = False,
) -> None:
    """Copy a model into the desk, as a challenger."""
    from ...daemon.retraining.models import ModelManager

    with prints_to_stderr():
        outcome = ModelManager(config, account).add(model, shadow)
    emit(outcome, as_json, render_outcome)


@models_app.command()
def promote(
    account: opt.OneAccount,
    model: ModelName,
    force: Annotated[bool, Option("--force", help="Skip the gate. The record says so.")] = False,
    config: opt.ConfigFile = DEFAULT_CONFIG,
    as_json: opt.AsJson = False,
) -> None:
    """Trade a model from the next close on, if it passes the gate. Exits with 1 if it does not."""
    from ...daemon.retraining.models import ModelManager

    with prints_to_stderr():
        outcome = ModelManager(config, account).promote(model, force)
    emit(outcome, as_json, render_outcome)
    if outcome["verdict"] != "promoted":
        raise Exit(1)


@models_app.command()
def rollback(account: opt.OneAccount, config: opt.ConfigFile = DEFAULT_CONFIG, as_json: opt.AsJson = False) -> None:
    """Go back to the model before the champion. Positions stay."""
    from ...daemon.retraining.models import ModelManager

    emit(ModelManager(config, account).roll_back(), as_json, render_outcome)


@app.command(rich_help_panel=DESK_HEADING)
def compare(
    a: Annotated[str, Argument(metavar="A", help="An account, a model's folder or a listed digest.")],
    b: Annotated[str, Argument(metavar="B", help="Another of the same kind.")],
    data: Annotated[Path | None, Option(help="Replay the models on this.  [default: their account's feed]")] = None,
    market: Annotated[Market | None, Option(case_sensitive=False, help="[default: the models' own]")] = None,
    symbols: opt.Symbols = None,
    universe: opt.Universe = None,
    first: opt.First = None,
    last: opt.Last = None,
    agent: Annotated[str | None, Option(help="file.py:Class, if the agent is not installed.")] = None,
    params: opt.Params = None,
    account: Annotated[str | None, Option(help="Replay the models on its feed and terms.")] = None,
    config: opt.ConfigFile = DEFAULT_CONFIG,
    as_json: opt.AsJson = False,
) -> None:
    """Two accounts or two models, after costs, on the dates that both have and neither was trained on."""
    span = parse_span(first, last)

    from ...daemon.retraining.comparison import DataSelection, compare_on_data, compare_on_desk

    with prints_to_stderr():
        if data:
            dataset = DataSelection(data, market, parse_symbols(symbols), universe)
            report = compare_on_data((a, b), dataset, agent, parse_assignments(params, "--set"), config, *span)
        else:
            if market or symbols or universe or agent or params:
                raise InputError(
                    "--market, --symbols, --universe, --agent and --set go with --data. Add it, or drop them."
                )
            report = compare_on_desk((a, b), account, config, *span)
    emit(report, as_json, render_comparison)
