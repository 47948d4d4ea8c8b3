"""`trials list` and `trials forget`, which show and prune the log of trials that a verdict counts."""

from typing import Annotated

from typer import Argument, Option, Typer

from paperdesk.errors import InputError
from paperdesk.market.venues import Market

from .. import options as opt
from ..output import emit, plain, pluralised

app = Typer(help="Show or forget the trials that a verdict counts.", no_args_is_help=True)
OfAgent = Annotated[str | None, Option(metavar="NAME", help="Only this agent's trials.")]
InMarket = Annotated[Market | None, Option(case_sensitive=False, help="Only the trials in this market.")]


@app.command("list")
def list_trials(
    agent: OfAgent = None,
    market: InMarket = None,
    everything: Annotated[bool, Option("--all", help="Show all, and not only the newest.")] = False,
    as_json: opt.AsJson = False,
) -> None:
    """List the logged runs of `replay`, `evaluate` and `tune`, oldest first."""
    from paperdesk.evaluation.trial_files import find_trials, log_folder, without_copies

    from ..views.trials import render_trials

    trials = [trial.summary() for trial in without_copies(find_trials(agent=agent, market=market))]
    report = {"folder": log_folder(), "count": len(trials), "trials": trials}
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
    if everything == bool(ids or agent or market):
        raise InputError("Say which trials to forget: give their ids, --agent or --market, or else --all alone.")

    from paperdesk.evaluation.trial_files import find_trials, forget_trials

    count = forget_trials(find_trials(ids or (), agent, market))
    text = f"Forgot {pluralised(count, 'trial')}." if count else "No trial matches, so none was forgotten."
    emit({"forgotten": count}, as_json, lambda _: plain(text))
