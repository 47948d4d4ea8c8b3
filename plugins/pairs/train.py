"""Select a pair, and teach the network to trade it."""

from dataclasses import asdict
from typing import Any

import numpy as np

from paperdesk.learning.dqn.learner import DQN
from paperdesk.learning.dqn.train import fit, play_greedily
from paperdesk.learning.model import Model
from paperdesk.learning.training import TooLittleData, Training, account_metrics
from paperdesk.market.venues import require_shorts

from .env import PairsEnvironment, reward_unit
from .features import Pair, history_of, input_names, pair_features
from .params import PairsParams
from .rules import build_network
from .selection import Selection, select

_MIN_BARS = 60
_CANDIDATES_SHOWN = 10


def train_pairs(params: PairsParams, training: Training) -> Model:
    panel = training.panel
    require_shorts(panel.market, "pairs")
    span, validation = training.split(params.validation_share)
    _require_bars(range(max(span.start, history_of(params) - 1), span.stop), params)
    validation = validation if len(validation) > 1 else range(0)
    selection = select(panel, span, validation, params)
    facts, features = _facts(selection), input_names(params)
    if selection.chosen is None:
        facts["summary"] = f"None of {selection.considered:,} pairs passed, so this model stays flat."
        return training.model(params, validation, {}, features=features, steps=0, metrics={}, facts=facts)

    pair, seeds = selection.chosen, len(training.seeds)
    others = [other.pair for other in selection.candidates if other.p_value < params.max_p and other.pair != pair]
    pool = [pair, *others][: params.pool]
    # A symbol that listed just before the span has no inputs until its windows are full.
    ready = np.all([np.isfinite(pair_features(member, panel, params)).all(axis=1) for member in pool], axis=0)
    rows = range(max(span.start, int(np.flatnonzero(~ready).max(initial=-1)) + 1), span.stop)
    _require_bars(rows, params)
    pool += [member.mirrored for member in pool] if params.mirror else []

    def environment(pairs: list[Pair], rows: range, accounts: int, episode: int | None = None) -> PairsEnvironment:
        return PairsEnvironment(panel, pairs, rows, params, training.terms, (seeds, accounts), episode)

    unseen = environment(pool, validation, len(pool)) if validation else None
    fitted = fit(
        build_network(params, training.seeds),
        environment(pool, rows, params.accounts, params.episode),
        params,
        training,
        (lambda learner: play_greedily(learner, unseen) * 252**0.5) if unseen else None,
    )

    metrics = _metrics("train", fitted.learner, environment([pair], rows, 1))
    if validation:
        metrics |= _metrics("validation", fitted.learner, environment([pair], validation, 1))
    how = "as asked" if len(panel.symbols) == 2 else f"the best of {selection.considered:,} pairs"
    facts |= {
        "pair": asdict(pair),
        "reward_unit": reward_unit(pair, panel[rows.start : rows.stop], params),
        "summary": f"Trades {pair}, {how}, hedge ratio {pair.hedge:.2f}. Training ended as {fitted.stop_reason}.",
    }
    tensors = fitted.tensors | {"covariance": selection.covariance}
    return training.model(
        params, validation, tensors, features=features, steps=fitted.steps, metrics=metrics, facts=facts
    )


def _require_bars(rows: range, params: PairsParams) -> None:
    if len(rows) < _MIN_BARS:
        raise TooLittleData(
            f"pairs has {len(rows)} bars to learn from and needs {_MIN_BARS}, each with {history_of(params)} "
            "unbroken bars of prices and series up to it. Give a longer span, or shorter windows with "
            "--set windows=[5,60]."
        )


def _metrics(name: str, learner: DQN, environment: PairsEnvironment) -> dict[str, list[float]]:
    play_greedily(learner, environment)
    return account_metrics(name, environment.broker)


def _facts(selection: Selection) -> dict[str, Any]:
    first = sorted(selection.candidates, key=lambda candidate: candidate.pair != selection.chosen)
    candidates = [
        {
            "pair": str(candidate.pair),
            "correlation": round(candidate.correlation, 3),
            "p": float(f"{candidate.p_value:.2g}"),
            "corrected p": float(f"{candidate.corrected_p:.2g}"),
            "verdict": candidate.rejection or "passed",
        }
        for candidate in first[:_CANDIDATES_SHOWN]
    ]
    return {"pair": None, "symbols": selection.symbols, "considered": selection.considered, "candidates": candidates}
