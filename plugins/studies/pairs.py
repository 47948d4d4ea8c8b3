"""The study of the pairs agent: four DQN variants against the GGR distance rule, random trading and holding."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import pandas as pd

from paperdesk.learning.model import Model

from .framework import PAPER, TRADING, Experiment, ExperimentResult, Settings, Study, StudyContext, Table, spread

VARIANTS = {"DQN": None, "Double": "double", "Prioritised": "prioritised", "Dueling": "dueling"}
_DRAWS = 5

AGENTS = Table(
    "agents",
    "The default and the baselines",
    "GGR picks its own pair. Chance trades the default's, and its return is the mean of its draws.",
    labels=("agent",),
    brief=("symbol", *TRADING),
    curves_by=(),
)
LEARNERS = Table(
    "variants",
    "The four variants",
    "Each preset selects its pair on the training span. A model's folder has its curves of Q and loss.",
    labels=("preset", "variant"),
    brief=("symbol", *TRADING[:3]),
    curves_by=("preset",),
)


def runs(context: StudyContext) -> Iterator[Experiment]:
    yield AGENTS.run("default", work=partial(_learner, context, "default", {}))
    yield AGENTS.run("ggr", work=lambda: ExperimentResult.of(context.test("ggr")))
    yield AGENTS.run("random", work=partial(_random_trading, context))
    yield AGENTS.run("hold", work=lambda: ExperimentResult.held(context.test("hold")))
    presets = {"paper": {**PAPER, **({"macro": ()} if context.lacks_series else {})}, "default": {}}
    for preset, variant in product(presets, VARIANTS):
        switches = {switch: switch == VARIANTS[variant] for switch in VARIANTS.values() if switch}
        work = partial(_learner, context, f"{preset}-{variant}", presets[preset] | switches)
        yield LEARNERS.run(preset, variant, work=work)
    yield context.verdict(_effort(context))


def _effort(context: StudyContext) -> Settings:
    return context.sized({"rounds": 4}, {})


def _legs(model: Model) -> list[str]:
    pair = model.manifest.facts["pair"]
    return [pair["a"], pair["b"]] if pair else []


def _learner(context: StudyContext, name: str, variant: Settings) -> ExperimentResult:
    model = context.train(name, variant, _effort(context))
    return ExperimentResult.of(context.test(model), symbol="/".join(_legs(model)) or "none passed")


def _random_trading(context: StudyContext) -> ExperimentResult:
    legs = _legs(context.train("default", {}, _effort(context)))
    if not legs:
        return ExperimentResult(rows=[{"symbol": "none passed"}])
    pair = context.only(legs)
    backtests = [pair.test("random", params={"pair_shares": 100, "seed": seed}) for seed in range(_DRAWS)]
    draws = pd.DataFrame(vars(backtest.result.performance) for backtest in backtests)
    means = {key: draws[key].mean() for key in ("total_return", "sharpe", "max_drawdown", "turnover", "fills")}
    return ExperimentResult(rows=[{"symbol": "/".join(legs)} | means | spread(draws, "total_return", "sharpe")])


STUDY = Study("Pairs trading by four DQN variants", 0.15, runs)
