"""Working on history: replay and training."""

import sys
import time
from contextlib import redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from paperdesk.errors import InputError

from .options import (
    AsJson,
    First,
    InMarket,
    Last,
    Symbols,
    Universe,
    parse_assignments,
    parse_date,
    parse_duration,
    parse_span,
    parse_symbols,
    require_folder,
)

if TYPE_CHECKING:
    from paperdesk.broker.terms import Terms

app = Typer()
STUDY = "Study history"


class Costs(StrEnum):
    market = "market"
    none = "none"


AgentName = Annotated[str, Argument(metavar="AGENT", help="An installed agent, or file.py:Class.")]
Data = Annotated[Path, Option(help="A dataset, one price file or a folder of them.")]
Cash = Annotated[float | None, Option(help="The opening cash.  [default: by currency]")]
WithCosts = Annotated[Costs, Option(case_sensitive=False, help="`none` drops fees, taxes, borrow and slippage.")]
Slippage = Annotated[float | None, Option(metavar="BPS", help="In basis points.  [default: by market]")]
Params = Annotated[list[str] | None, Option("--set", metavar="K=V", help="A parameter of the agent.")]
MoreTerms = Annotated[list[str] | None, Option("--term", metavar="K=V", help="A term, such as risk.stop_loss=0.1.")]


def _terms(cash: float | None, costs: Costs, slippage: float | None, more: list[str] | None) -> "Terms":
    from paperdesk.broker.terms import Terms
    from paperdesk.strict import validated

    given = {"cash": cash, "costs": costs.value, "slippage": slippage} | parse_assignments(more, "--term")
    return validated(Terms, given, "The command line")


@app.command(rich_help_panel=STUDY)
def replay(
    agent: AgentName,
    data: Data,
    market: InMarket,
    symbols: Symbols = None,
    universe: Universe = None,
    first: First = None,
    last: Last = None,
    model: Annotated[Path | None, Option(metavar="DIR", help="What `train` wrote.")] = None,
    cash: Cash = None,
    costs: WithCosts = Costs.market,
    slippage: Slippage = None,
    params: Params = None,
    more_terms: MoreTerms = None,
    benchmark: Annotated[str | None, Option(metavar="SYMBOL", help="Hold this to compare.  [default: all]")] = None,
    each: Annotated[bool, Option("--each", help="Trade each symbol alone, and give the mean and spread.")] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write equity.csv, fills.csv and report.html.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run an agent over history, beside buy-and-hold. Bars before --from, which may be a time, are its warm-up."""
    span, given = parse_span(first, last, times=True), parse_assignments(params, "--set")
    terms = _terms(cash, costs, slippage, more_terms)
    if out:
        require_folder(out)
    if each and benchmark:
        raise InputError("--each compares each symbol with holding that symbol. Leave out --benchmark.")

    from paperdesk.hiring import hire
    from paperdesk.learning.model import Model
    from paperdesk.market.build import load_panel
    from paperdesk.research.each import Each, run_each
    from paperdesk.research.trial import run_trial

    from ...plugins.baselines.hold import Hold
    from ..views.results import render_each, render_trial
    from ..views.style import console, print_json

    with redirect_stdout(sys.stderr):  # an agent's prints are not part of the report
        hired = hire(agent, given, Model.load(model) if model else None)
        panel = load_panel(data, market.value, parse_symbols(symbols), universe, hired.series, hired.reads_news)
        held = load_panel(data, market.value, [benchmark]) if benchmark else panel
        if each:
            result = run_each(agent, hired, panel, Hold(), terms, *span)
        else:
            result = run_trial(agent, hired, panel, Hold(), held, terms, *span)
    if out:
        from paperdesk.research.report import write_each_report, write_report

        write_each_report(result, out) if isinstance(result, Each) else write_report(result, out)
    if as_json:
        print_json(result.summary())
    else:
        console().print(render_each(result, out) if isinstance(result, Each) else render_trial(result, out))


@app.command(rich_help_panel=STUDY)
def train(
    agent: AgentName,
    data: Data,
    market: InMarket,
    out: Annotated[Path, Option(metavar="DIR", help="The model's folder. A checkpoint there is resumed.")],
    symbols: Symbols = None,
    universe: Universe = None,
    first: First = None,
    last: Last = None,
    validate_from: Annotated[str | None, Option(metavar="DATE", help="[default: the span's last part]")] = None,
    seed: Annotated[int, Option(min=0, max=2**31, help="The first seed.")] = 0,
    seeds: Annotated[int | None, Option(min=1, max=256, help="How many seeds train together.  [default: 5]")] = None,
    budget: Annotated[str | None, Option(metavar="90s", help="End within about this long.")] = None,
    device: Annotated[str, Option(help="cpu or cuda; auto takes CUDA where there is one.")] = "auto",
    cash: Cash = None,
    costs: WithCosts = Costs.market,
    slippage: Slippage = None,
    params: Params = None,
    more_terms: MoreTerms = None,
    adjust: Annotated[bool, Option("--adjust", help="Go on from the checkpoint with new settings.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Start again, replacing the folder's model.")] = False,
    as_json: AsJson = False,
) -> None:
    """Train a learning agent on the span, validating on its last part."""
    deadline = time.monotonic() + parse_duration(budget)
    span, terms = parse_span(first, last, times=True), _terms(cash, costs, slippage, more_terms)
    require_folder(out)

    from paperdesk.hiring import learner_of
    from paperdesk.learning.training import CURVES, DEFAULT_SEEDS, Training, train_into
    from paperdesk.market.build import load_panel

    from ..views.progress import progress_bar
    from ..views.results import render_model
    from ..views.style import console, print_json

    name, kind, settings = learner_of(agent, parse_assignments(params, "--set"))
    needs = kind.training_series(settings), kind.training_news(settings)
    panel = load_panel(data, market.value, parse_symbols(symbols), universe, *needs)
    rows = panel.rows(*span)
    with redirect_stdout(sys.stderr), progress_bar("Training") as progress:
        training = Training(
            name,
            panel[: rows.stop],
            rows.start,
            parse_date(validate_from, "--validate-from"),
            terms,
            range(seed, seed + (seeds or DEFAULT_SEEDS)),
            device,
            deadline,
            out,
            progress,
            resumes=not overwrite,
            adjusts=adjust,
        )
        model = train_into(out, kind, settings, training)
    if model.manifest.steps and (out / CURVES).exists():
        from paperdesk.research.report import write_training_report

        write_training_report(model.manifest, out)
    summary: dict[str, Any] = {"out": str(out), "model": model.digest, **model.manifest.model_dump(mode="json")}
    print_json(summary) if as_json else console().print(render_model(model, out, panel.defects))
