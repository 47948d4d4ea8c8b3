"""`trials list` and `trials forget`, which show and prune the log of trials that a verdict counts."""

import json
from typing import Annotated

from typer import Argument, Option, Typer

from paperdesk.market.venues import Market

from .. import options as opt
from ..output import emit, plain, pluralised, print_csv

app = Typer(help="Show or forget the trials that a verdict counts.", no_args_is_help=True)
OfAgent = Annotated[str | None, Option(metavar="NAME", help="Only this agent's trials.")]
InMarket = Annotated[Market | None, Option(case_sensitive=False, help="Only the trials in this market.")]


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
    from paperdesk.evaluation import trial_files

    from ..views.trials import render_trials

    opt.require_one_format(as_json, as_csv)
    trials = trial_files.list_trials(agent, market, opt.parse_selection(first, last, symbols))
    if as_csv:
        rows = (trial | {"params": json.dumps(trial["params"], ensure_ascii=False)} for trial in trials)
        print_csv(trial_files.TRIAL_COLUMNS, rows)
        return
    report = {"folder": trial_files.log_folder(), "count": len(trials), "trials": trials}
    emit(report, as_json, lambda report: render_trials(report["trials"], everything))


@app.command()
def forget(
    ids: Annotated[list[str] | None, Argument(metavar="[ID]...", help="As `trials list` shows them.")] = None,
    agent: OfAgent = None,
    market: InMarket = None,
    everything: Annotated[bool, Option("--all", help="Forget every trial.")] = False,
    as_json: opt.AsJson = False,
) -> None:
    """Forget trials that were no part of a search. Forgetting those that were makes luck look like skill."""
    from paperdesk.evaluation.trial_files import forget_chosen

    count = forget_chosen(ids or (), agent, market, everything)
    text = f"Forgot {pluralised(count, 'trial')}." if count else "No trial matches, so none was forgotten."
    emit({"forgotten": count}, as_json, lambda _: plain(text))
