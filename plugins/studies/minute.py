"""The study of the minute agent: a model for each of five stocks, White's Reality Check, and a t-SNE plot."""

from collections.abc import Iterator, Sequence
from functools import partial

from paperdesk import Terms
from paperdesk.metrics.significance import reality_check

from .framework import PAPER, Experiment, ExperimentResult, Settings, Study, StudyContext, Table

# The source compares several sets of hyper-parameters on its main stock, and names none.
RIVALS = {
    "paper, slow": {"learning_rate": 0.0001},
    "paper, far-sighted": {"discount": 0.99},
    "paper, no dropout": {"dropout": 0.0},
}
_STOCKS = 5

STOCKS = Table(
    "stocks",
    "A model for each stock",
    "The paper preset learns without costs, as the source did. The picture is t-SNE of its LSTM's states.",
    labels=("symbol", "agent"),
    brief=("total_return", "without_costs", "held_total_return", "sharpe", "fills"),
    curves_by=("symbol",),
)
REALITY = Table(
    "reality",
    "White's Reality Check",
    "Could the best of a stock's models be so far ahead of holding it by luck? A p below 0.05 says no.",
    labels=("symbol",),
    brief=("models", "p_value", "p_without_costs"),
)


def runs(context: StudyContext) -> Iterator[Experiment]:
    symbols = list(context.history.symbols or context.history.panel().symbols[:_STOCKS])
    for symbol in symbols:
        stock = context.only([symbol])
        is_main = symbol == symbols[0]
        variants = {"default": {}, "paper": PAPER}
        if is_main:
            variants |= {name: PAPER | changes for name, changes in RIVALS.items()}
        candidates = []
        for name, variant in variants.items():
            work = partial(_trade, stock, f"{symbol}-{name}", variant, keeps_chart=is_main and name == "paper")
            candidates.append(STOCKS.run(symbol, name, work=work))
        yield from candidates
        yield REALITY.run(symbol, work=partial(_reality_check, context, candidates))
    yield context.only(symbols).verdict(_effort(context))


def _effort(context: StudyContext) -> Settings:
    return context.sized({"rounds": 3}, {})


def _trade(context: StudyContext, name: str, variant: Settings, keeps_chart: bool) -> ExperimentResult:
    if variant:
        model = context.train(name, variant, context.sized({"rounds": 1}, {}), costly=True, terms=Terms(costs="none"))
    else:
        model = context.train(name, variant, _effort(context))
    backtest = context.test(model)
    result = ExperimentResult.of(backtest)
    for finding in backtest.findings:
        if keeps_chart and finding.chart:
            result = result.with_picture(f"{name}: {finding.title}", finding.chart())
    return result


def _reality_check(context: StudyContext, candidates: Sequence[Experiment]) -> ExperimentResult:
    returns = [context.store.finish(run).returns for run in candidates]
    row: dict[str, float] = {"models": len(returns)}
    for column, key in (("p_value", "own"), ("p_without_costs", "cost_free")):
        first, *rivals = (curves[key].series.sub(curves["held"].series, fill_value=0) for curves in returns)
        row[column] = reality_check(first, rivals)
    return ExperimentResult(rows=[row])


STUDY = Study("Minute trading by an LSTM", 0.2, runs)
