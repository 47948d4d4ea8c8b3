"""Lets `paperdesk factor --model` score a mined pool: as a whole, each of its seeds alone, and each of its formulas."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, cast

import numpy as np

from paperdesk.agent import DataNeeds
from paperdesk.evaluation.backtest import IN_SAMPLE, is_in_sample
from paperdesk.factor_sheet.block import Block
from paperdesk.factor_sheet.evaluator import Factor, FactorEvaluator
from paperdesk.factor_sheet.metrics import Headline
from paperdesk.factor_sheet.sheet import ModelFigures
from paperdesk.learning.model import Model
from paperdesk.loading import make_agent
from paperdesk.market.panel import Panel

from .agent import Factors


class ScoredPool:
    """A model of the factors agent, as a sheet's ScoredModel. Its parts are its seeds, and then its formulas."""

    def __init__(self, model: Model) -> None:
        self._agent = cast(Factors, make_agent("factors", {}, model))

    @property
    def needs(self) -> DataNeeds:
        return DataNeeds.to_trade(self._agent)

    def is_in_sample(self, span: Panel) -> bool:
        return is_in_sample(self._agent, span)

    def values(self, evaluator: FactorEvaluator, block: Block) -> tuple[np.ndarray, Iterator[np.ndarray]]:
        agent, panel = self._agent, evaluator.panel
        if block.rows[0] == evaluator.rows[0]:
            agent.prepare(panel.market, panel.interval, panel.symbols)
            agent.ranker.require_features(panel)
        scores, *seed_scores = agent.ranker.scores(panel, block.rows)
        return scores, chain(seed_scores, evaluator.values(block, agent.ranker.formulas, agent.params.lenient))

    def figures(self, evaluator: FactorEvaluator, parts: Sequence[Headline]) -> ModelFigures:
        ranker, headlines = self._agent.ranker, [part.headline for part in parts]
        seeds = dict(zip(ranker.seeds, headlines, strict=False))
        weighted = zip(ranker.formulas, headlines[len(seeds) :], ranker.weights.mean(axis=0), strict=True)
        members = [{"formula": str(formula), **headline, "weight": weight} for formula, headline, weight in weighted]
        in_sample = self.is_in_sample(evaluator.panel[evaluator.rows[0] :])
        tried = self._agent.model.manifest.facts.get("tried", 0)

        remarks = [IN_SAMPLE] if in_sample else []
        if tried:
            remarks.append(f"The pool has {len(members)} formulas, of {tried:,} that were tried.")
        if len(seeds) > 1:
            ics, ratios = (sorted(seed[key] for seed in seeds.values()) for key in ("rank_ic", "icir"))
            remarks.append(
                f"Its {len(seeds)} seeds score together. Alone, their rank ICs run from {ics[0]:.2%} to {ics[-1]:.2%}, "
                f"and their ICIRs from {ratios[0]:.2f} to {ratios[-1]:.2f}."
            )
        return ModelFigures({"in_sample": in_sample, "tried": tried, "seeds": seeds}, members, remarks)


def pool_figures(evaluator: FactorEvaluator, model: Model) -> dict[str, Any]:
    """Return the figures of a mined pool over an evaluator's span, with its `tried`, `seeds` and `members`."""
    pool = ScoredPool(model)

    def compute(block: Block) -> Iterator[np.ndarray]:
        scores, parts = pool.values(evaluator, block)
        return chain([scores], parts)

    scores = evaluator.score([Factor("pool", "score")], compute)
    facts, members, _ = pool.figures(evaluator, scores.extras)
    return scores.factors[0].figures() | facts | {"members": members}
