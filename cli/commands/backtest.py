"""`replay`, `train`, `evaluate` and `tune`, which run an agent over historical data."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option, Typer

from paperdesk.errors import InputError
from paperdesk.settings import Range, Ranges

from .. import options as opt
from ..options import countdown, parse_assignments, parse_date, parse_span, parse_symbols, parse_terms, require_folder
from ..output import emit, print_data_notes, print_note, prints_to_stderr, progress_bar, resumable_progress
from . import RESEARCH_HEADING

app = Typer()
TestFrom = Annotated[str | None, Option(metavar="DATE", help="The first day to test.  [default: by the span]")]
Folds = Annotated[int | None, Option(min=1, max=100, help="How many times to train.  [default: by the span]")]
Gap = Annotated[int | None, Option(min=0, metavar="BARS", help="Between training and test.  [default: the agent's]")]
Retrain = Annotated[
    list[str] | None,
    Option(metavar="POLICY|K=V", help="rolling or gate; or every_days, test_days or level, as on a desk."),
]
TrainDays = Annotated[int | None, Option(min=1, metavar="DAYS", help="To learn from.  [default: as on a desk]")]
Jobs = Annotated[int, Option(min=1, max=256, help="How many processes to use.")]
Vouch = Annotated[bool, Option("--vouch", help="The symbols were not chosen with hindsight, whatever it seems.")]
Benchmark = Annotated[
    str | None, Option(metavar="NAME", help="A symbol, a series such as CSI500, or equal.  [default: hold all]")
]
Interval = Annotated[str | None, Option(metavar="1h", help="Merge the bars into these.  [default: as they are]")]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")]


@app.command(rich_help_panel=RESEARCH_HEADING)
def replay(
    agent: opt.AgentName,
    data: opt.Data,
    market: opt.InMarket,
    symbols: opt.Symbols = None,
    universe: opt.Universe = None,
    first: opt.First = None,
    last: opt.Last = None,
    interval: Interval = None,
    model: Annotated[Path | None, Option(metavar="DIR", help="What `train` wrote.")] = None,
    cash: opt.Cash = None,
    costs: opt.WithCosts = "market",
    slippage: opt.Slippage = None,
    params: opt.Params = None,
    more_terms: opt.MoreTerms = None,
    benchmark: Benchmark = None,
    each: Annotated[bool, Option("--each", help="Trade each symbol alone, and give the mean and spread.")] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write report.html and its CSV files.")] = None,
    as_json: opt.AsJson = False,
) -> None:
    """Run an agent over history, beside a benchmark. Bars before --from, which may be a time, are its warm-up."""
    span = parse_span(first, last, times=True)
    options: dict[str, Any] = {"model": model, "params": parse_assignments(params, "--set")}
    options["terms"] = parse_terms(cash, costs, slippage, more_terms)
    require_folder(out)
    if each and benchmark:
        raise InputError("--each compares each symbol with holding that symbol. Leave out --benchmark.")

    from paperdesk.evaluation.per_symbol import PerSymbolResult

    from ... import api
    from ..views.backtest import render_replay

    history = api.load(data, market, parse_symbols(symbols), universe, interval=interval)
    with prints_to_stderr(), progress_bar("Replaying", estimates=True) as progress:
        if each:
            result = api.replay_each(agent, history, *span, **options)
        else:
            result = api.replay(agent, history, *span, benchmark=benchmark, progress=progress, **options)
    print_data_notes(history)
    if out:
        from paperdesk.reporting.pages import write_backtest_report, write_per_symbol_report

        if isinstance(result, PerSymbolResult):
            write_per_symbol_report(result, out)
        else:
            write_backtest_report(result, out)
    emit(result, as_json, partial(render_replay, out=out))


@app.command(rich_help_panel=RESEARCH_HEADING)
def train(
    agent: opt.AgentName,
    data: opt.Data,
    market: opt.InMarket,
    out: Annotated[Path, Option(metavar="DIR", help="The model's folder. A checkpoint there is resumed.")],
    symbols: opt.Symbols = None,
    universe: opt.Universe = None,
    first: opt.First = None,
    last: opt.Last = None,
    interval: Interval = None,
    validate_from: Annotated[str | None, Option(metavar="DATE", help="[default: the span's last part]")] = None,
    seed: opt.Seed = 0,
    seeds: opt.Seeds = 5,
    budget: opt.Budget = None,
    device: opt.Device = "auto",
    cash: opt.Cash = None,
    costs: opt.WithCosts = "market",
    slippage: opt.Slippage = None,
    params: opt.Params = None,
    more_terms: opt.MoreTerms = None,
    adjust: Annotated[bool, Option("--adjust", help="Go on from the checkpoint with new settings.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Start again, replacing the folder's model.")] = False,
    as_json: opt.AsJson = False,
) -> None:
    """Train a learning agent on the span, validating on its last part."""
    seconds_left = countdown(budget)
    start, end = parse_span(first, last, times=True)
    options: dict[str, Any] = {"seed": seed, "seeds": seeds, "device": device, "adjust": adjust, "overwrite": overwrite}
    options |= {"params": parse_assignments(params, "--set"), "terms": parse_terms(cash, costs, slippage, more_terms)}
    options["validate_from"] = parse_date(validate_from, "--validate-from")
    require_folder(out)

    from ... import api
    from ..views.backtest import render_model

    history = api.load(data, market, parse_symbols(symbols), universe, interval=interval)
    with prints_to_stderr(), progress_bar("Training") as progress:
        model = api.train(agent, history, start, end, out=out, budget=seconds_left(), progress=progress, **options)
    print_data_notes(history)
    hindsight = history.hindsight_from(start)
    manifest = model.manifest.model_dump(mode="json")
    summary = {"out": str(out), "model": model.digest, **manifest, "hindsight": bool(hindsight)}
    emit(summary, as_json, lambda _: render_model(model, out, history.defects, hindsight))


@app.command(rich_help_panel=RESEARCH_HEADING)
def evaluate(
    agent: opt.AgentName,
    data: opt.Data,
    market: opt.InMarket,
    symbols: opt.Symbols = None,
    universe: opt.Universe = None,
    first: opt.First = None,
    last: opt.Last = None,
    interval: Interval = None,
    test_from: TestFrom = None,
    folds: Folds = None,
    gap: Gap = None,
    retrain: Retrain = None,
    train_days: TrainDays = None,
    seed: opt.Seed = 0,
    seeds: opt.Seeds = 5,
    budget: opt.Budget = None,
    jobs: Jobs = 1,
    cluster: Cluster = None,
    device: opt.Device = "auto",
    cash: opt.Cash = None,
    costs: opt.WithCosts = "market",
    slippage: opt.Slippage = None,
    params: opt.Params = None,
    more_terms: opt.MoreTerms = None,
    benchmark: Benchmark = None,
    vouch: Vouch = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write report.html and returns.csv.")] = None,
    as_json: opt.AsJson = False,
) -> None:
    """Skill or luck? Walk forward, retraining as a desk would, and give a verdict."""
    seconds_left = countdown(budget)
    span = parse_span(first, last)
    options: dict[str, Any] = {"folds": folds, "gap": gap, "seed": seed, "seeds": seeds, "jobs": jobs}
    options |= {"cluster": cluster, "device": device, "say": print_note, "params": parse_assignments(params, "--set")}
    options["test_from"] = parse_date(test_from, "--test-from")
    retrain_keys = [text if "=" in text else f"policy={text}" for text in retrain or ()]
    options |= {
        "retrain": parse_assignments(retrain_keys, "--retrain"),
        "train_days": train_days,
        "benchmark": benchmark,
    }
    options["terms"] = parse_terms(cash, costs, slippage, more_terms)
    require_folder(out)

    from ... import api
    from ..views.backtest import render_evaluation

    history = api.load(data, market, parse_symbols(symbols), universe, interval=interval, vouch=vouch)
    with resumable_progress("Evaluating", estimates=True) as progress:
        result = api.evaluate(agent, history, *span, budget=seconds_left(), progress=progress, **options)
    print_data_notes(history)
    if out:
        from paperdesk.reporting.pages import write_evaluation_report

        write_evaluation_report(result, out)
    emit(result, as_json, lambda evaluation: render_evaluation(evaluation, out))


@app.command(rich_help_panel=RESEARCH_HEADING)
def tune(
    agent: opt.AgentName,
    data: opt.Data,
    market: opt.InMarket,
    symbols: opt.Symbols = None,
    universe: opt.Universe = None,
    first: opt.First = None,
    last: opt.Last = None,
    interval: Interval = None,
    test_from: TestFrom = None,
    trials: Annotated[int, Option(min=1, max=10_000, help="How many settings to try.")] = 30,
    ranges: Annotated[
        list[str] | None, Option("--range", metavar="K=LOW:HIGH", help="Or K=LOW:HIGH:log, or K=A,B.")
    ] = None,
    folds: Folds = None,
    gap: Gap = None,
    seed: opt.Seed = 0,
    seeds: opt.Seeds = 5,
    budget: opt.Budget = None,
    jobs: Jobs = 1,
    cluster: Cluster = None,
    device: opt.Device = "auto",
    cash: opt.Cash = None,
    costs: opt.WithCosts = "market",
    slippage: opt.Slippage = None,
    params: opt.Params = None,
    more_terms: opt.MoreTerms = None,
    vouch: Vouch = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="A search there is resumed.  [default: in tuning/]")] = None,
    as_json: opt.AsJson = False,
) -> None:
    """Search an agent's parameters, and judge the best on dates that the search never saw."""
    seconds_left = countdown(budget)
    span = parse_span(first, last)
    options: dict[str, Any] = {"folds": folds, "gap": gap, "seed": seed, "seeds": seeds, "jobs": jobs}
    options |= {"cluster": cluster, "device": device, "say": print_note, "trials": trials, "out": out}
    options["test_from"] = parse_date(test_from, "--test-from")
    options["terms"] = parse_terms(cash, costs, slippage, more_terms)
    options["params"] = parse_assignments(params, "--set")
    options["ranges"] = _parse_ranges(ranges)
    require_folder(out)

    from paperdesk.reporting.pages import write_evaluation_report

    from ... import api
    from ..views.backtest import render_tuning

    history = api.load(data, market, parse_symbols(symbols), universe, interval=interval, vouch=vouch)
    with resumable_progress("Tuning", estimates=True) as progress:
        result = api.tune(agent, history, *span, budget=seconds_left(), progress=progress, **options)
    print_data_notes(history)
    if result.folder:
        write_evaluation_report(result.evaluation, result.folder, result.remarks(), result.trials)
    emit(result, as_json, render_tuning)


def _parse_ranges(texts: list[str] | None) -> Ranges:
    ranges: dict[str, Any] = {}
    for text in texts or ():
        name, _, values = (part.strip() for part in text.partition("="))
        try:
            if values[0] == "[":
                ranges[name] = json.loads(values)
            elif ":" in values:
                low, high, *scale = values.lower().split(":")
                if scale not in ([], ["log"]):
                    raise ValueError
                low, high = (int(end) if end.removeprefix("-").isdigit() else float(end) for end in (low, high))
                ranges[name] = Range(low, high, bool(scale))
            else:
                ranges[name] = [_parse_choice(choice) for choice in values.split(",")]
        except (ValueError, IndexError, RecursionError):
            raise InputError(
                f"--range {text!r} is not a range. Write it like window=5:60, rate=0.0001:0.01:log or loss=a,b."
            ) from None
    return ranges


def _parse_choice(text: str) -> Any:
    """Return a choice as a number, as true, false or none in any letter case, or else as text without its quotes."""
    text = text.strip()
    if text.lower() == "none":
        return None
    try:
        return json.loads(text if '"' in text else text.lower())
    except ValueError:
        return text
