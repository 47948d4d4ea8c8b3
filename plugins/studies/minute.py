"""A model for each of five stocks, the Reality Check, and the t-SNE picture."""

from collections.abc import Iterator, Sequence
from functools import partial

from paperdesk import Terms
from paperdesk.metrics.significance import reality_check

from .context import PAPER, Settings, StudyContext
from .plan import Experiment, ExperimentResult, Study, Table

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


def runs(lab: StudyContext) -> Iterator[Experiment]:
    symbols = list(lab.history.symbols or lab.history.panel().symbols[:_STOCKS])
    for symbol in symbols:
        stock, is_main = lab.only([symbol]), symbol == symbols[0]
        variants = {"default": {}, "paper": PAPER} | {name: PAPER | own for name, own in RIVALS.items() if is_main}
        candidates = [
            STOCKS.run(symbol, name, work=partial(_trade, stock, f"{symbol}-{name}", own, is_main and own is PAPER))
            for name, own in variants.items()
        ]
        yield from candidates
        yield REALITY.run(symbol, work=partial(_check, lab, candidates))
    yield lab.only(symbols).verdict(_effort(lab))


def _effort(lab: StudyContext) -> Settings:
    return lab.sized({"rounds": 3}, {})


def _trade(lab: StudyContext, name: str, variant: Settings, draws: bool) -> ExperimentResult:
    if variant:
        model = lab.train(name, variant, lab.sized({"rounds": 1}, {}), costly=True, terms=Terms(costs="none"))
    else:
        model = lab.train(name, variant, _effort(lab))
    result = ExperimentResult.of(trial := lab.test(model))
    for finding in trial.findings:
        if draws and finding.chart:
            result.picture = str(finding.chart().to_json())
    return result


def _check(lab: StudyContext, candidates: Sequence[Experiment]) -> ExperimentResult:
    returns = [lab.shelf.finish(run).returns for run in candidates]
    row: dict[str, float] = {"models": len(returns)}
    for column, key in (("p_value", "own"), ("p_without_costs", "cost_free")):
        first, *rivals = (each[key].series.sub(each["held"].series, fill_value=0) for each in returns)
        row[column] = reality_check(first, rivals)
    return ExperimentResult(rows=[row])


STUDY = Study("Minute trading by an LSTM", 0.2, runs)
