"""The four DQN variants, against GGR, chance and holding."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import pandas as pd

from paperdesk.learning.model import Model

from .context import PAPER, Settings, StudyContext
from .plan import TRADING, Experiment, ExperimentResult, Study, Table, spread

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


def runs(lab: StudyContext) -> Iterator[Experiment]:
    yield AGENTS.run("default", work=partial(_learner, lab, "default", {}))
    yield AGENTS.run("ggr", work=lambda: ExperimentResult.of(lab.test("ggr")))
    yield AGENTS.run("random", work=partial(_chance, lab))
    yield AGENTS.run("hold", work=lambda: ExperimentResult.held(lab.test("hold")))
    presets = {"paper": {**PAPER, **({"macro": ()} if lab.lacks_series else {})}, "default": {}}
    for preset, variant in product(presets, VARIANTS):
        switches = {switch: switch == VARIANTS[variant] for switch in VARIANTS.values() if switch}
        work = partial(_learner, lab, f"{preset}-{variant}", presets[preset] | switches)
        yield LEARNERS.run(preset, variant, work=work)
    yield lab.verdict(_effort(lab))


def _effort(lab: StudyContext) -> Settings:
    return lab.sized({"rounds": 4}, {})


def _legs(model: Model) -> list[str]:
    pair = model.manifest.facts["pair"]
    return [pair["a"], pair["b"]] if pair else []


def _learner(lab: StudyContext, name: str, variant: Settings) -> ExperimentResult:
    model = lab.train(name, variant, _effort(lab))
    return ExperimentResult.of(lab.test(model), symbol="/".join(_legs(model)) or "none passed")


def _chance(lab: StudyContext) -> ExperimentResult:
    if not (legs := _legs(lab.train("default", {}, _effort(lab)))):
        return ExperimentResult(rows=[{"symbol": "none passed"}])
    pair = lab.only(legs)
    trials = [pair.test("random", params={"pair_shares": 100, "seed": seed}) for seed in range(_DRAWS)]
    draws = pd.DataFrame(vars(trial.result.performance) for trial in trials)
    means = {key: draws[key].mean() for key in ("total_return", "sharpe", "max_drawdown", "turnover", "fills")}
    return ExperimentResult(rows=[{"symbol": "/".join(legs)} | means | spread(draws, "total_return", "sharpe")])


STUDY = Study("Pairs trading by four DQN variants", 0.15, runs)
