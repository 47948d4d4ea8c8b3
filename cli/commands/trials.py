"""`trials list` and `trials forget`, which show and prune the log of trials that a verdict counts."""

import json
import re
from typing import Annotated, Any

from typer import Argument, Option, Typer

from paperdesk.errors import InputError
from paperdesk.market.times import DAY, day_number
from paperdesk.market.venues import Market
from paperdesk.selection import Selection

from .. import options as opt
from ..output import emit, plain, pluralised, print_csv

app = Typer(help="Show or forget the trials that a verdict counts.", no_args_is_help=True)
OfAgent = Annotated[str | None, Option(metavar="NAME", help="Only this agent's trials.")]
InMarket = Annotated[Market | None, Option(case_sensitive=False, help="Only the trials in this market.")]
_COLUMNS = ("id", "agent", "market", "period", "symbols", "first", "last", "command", "params", "failure")


@app.command("list")
def list_trials(
    agent: OfAgent = None,
    market: InMarket = None,
    first: Annotated[
        str | None, Option("--from", metavar="DATE", help="Only those tested up to this day or later.")
    ] = None,
    last: Annotated[
        str | None, Option("--to", metavar="DATE", help="Only those tested from this day or earlier.")
    ] = None,
    symbols: opt.OnlySymbols = None,
    everything: Annotated[bool, Option("--all", help="Show all, and not only the newest.")] = False,
    as_json: opt.AsJson = False,
    as_csv: opt.AsCsv = False,
) -> None:
    """List the logged runs of `replay`, `evaluate` and `tune`, oldest first."""
    from paperdesk.evaluation.trial_files import find_trials, log_folder, without_copies

    from ..views.trials import render_trials

    opt.require_one_format(as_json, as_csv)
    selection = opt.parse_selection(first, last, symbols)
    trials = [trial.summary() for trial in without_copies(find_trials(agent=agent, market=market))]
    trials = [trial for trial in trials if _is_selected(trial, selection)]
    if as_csv:
        print_csv(_COLUMNS, (trial | {"params": json.dumps(trial["params"], ensure_ascii=False)} for trial in trials))
        return
    report = {"folder": log_folder(), "count": len(trials), "trials": trials}
    emit(report, as_json, lambda report: render_trials(report["trials"], everything))


def _is_selected(trial: dict[str, Any], selection: Selection) -> bool:
    """Return whether a trial's dates overlap the span, and it names one of the symbols. A wide one names none."""
    where = selection.in_market(trial["market"], DAY)
    first, last = (day_number(trial[key]) * DAY for key in ("first", "last"))
    names = re.split(r", | and ", trial["symbols"])
    return first <= where.last and where.first < last + DAY and any(map(where.has_symbol, names))


@app.command()
def forget(
    ids: Annotated[list[str] | None, Argument(metavar="[ID]...", help="As `trials list` shows them.")] = None,
    agent: OfAgent = None,
    market: InMarket = None,
    everything: Annotated[bool, Option("--all", help="Forget every trial.")] = False,
    as_json: opt.AsJson = False,
) -> None:
    """Forget trials that were no part of a search. Forgetting those that were makes luck look like skill."""
    if everything == bool(ids or agent or market):
        raise InputError("Say which trials to forget: give their ids, --agent or --market, or else --all alone.")

    from paperdesk.evaluation.trial_files import find_trials, forget_trials

    count = forget_trials(find_trials(ids or (), agent, market))
    text = f"Forgot {pluralised(count, 'trial')}." if count else "No trial matches, so none was forgotten."
    emit({"forgotten": count}, as_json, lambda _: plain(text))
