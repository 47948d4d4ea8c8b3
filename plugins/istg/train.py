"""Teach one network to trade every stock."""

from typing import cast

import numpy as np

from paperdesk.evaluation.backtest import describe_symbols
from paperdesk.learning.dqn.learner import DQN
from paperdesk.learning.dqn.train import fit, play_greedily
from paperdesk.learning.holding import measure_trading_cost
from paperdesk.learning.model import Model
from paperdesk.learning.training import TooLittleData, Training, account_metrics, constant_policy_warning
from paperdesk.market.indicator_chunks import has_volume

from .env import EvalEnv, TrainEnv, TrainingData
from .features import ACCOUNT, fit_scale, market_features, market_names, rescale
from .network import IstgNetwork
from .params import IstgParams
from .prefill import seed_with_good_episodes, seed_with_record
from .rewards import reward_scale_of
from .scores import market_timing
from .tradability import Tradability

WARM_UP_DAYS = 60
_MIN_DAYS = 60
_SCALE_SAMPLE = 200_000
_RARELY = 0.002  # of the days; a policy that buys or sells less often than this does not react to the market


def train_istg(params: IstgParams, training: Training) -> Model:
    span, validation = training.split(params.validation_share)
    validation = validation if len(validation) > params.horizon + 1 else range(0)
    stocks, names, scale = prepare_stocks(params, training, span)
    panel, seeds = stocks.panel, len(training.seeds)
    cost = measure_trading_cost(panel[: span.stop], training.terms) if params.fee is None else params.fee

    def walk(rows: range, params: IstgParams) -> EvalEnv:
        listed = np.flatnonzero(stocks.quotes.buyable[rows.start : rows.stop].any(axis=0))
        chosen = np.random.default_rng(0).permutation(listed)[: params.validation_stocks]
        return EvalEnv(stocks, params, rows, np.sort(chosen), seeds)

    def prefill(learner: DQN) -> None:
        if params.good_episodes:
            seed_with_good_episodes(learner.replay_buffer, episodes, training.seeds)
        if params.demonstrations:
            seed_with_record(learner.replay_buffer, episodes, params.demonstrations)

    if not stocks.quotes.buyable[validation.start : validation.stop].any():
        validation = range(0)
    episodes, unseen = TrainEnv(stocks, params, span, seeds), walk(validation, params) if validation else None
    features = [*ACCOUNT * params.account, *names]
    network = IstgNetwork(params, len(features), cost / stocks.gauge.unit, training.seeds)
    fitted = fit(network, episodes, params, training, unseen and (lambda dqn: play_greedily(dqn, unseen)), prefill)

    daily = walk(validation or span, params.model_copy(update={"horizon": 1}))
    play_greedily(fitted.learner, daily)
    trained = cast(IstgNetwork, fitted.learner.eval_network)
    with fitted.learner.thread_limit():
        timing = market_timing(trained, params, stocks, range(span.start, len(panel))) if params.picky else None
    summary = f"Learned from {describe_symbols(panel)}. Training ended as {fitted.stop_reason}."
    facts = {
        "summary": summary + ("" if has_volume(panel) else " The data has no volume, so the model reads none."),
        "warning": _warning(daily),
        "stocks": sorted(panel.symbols) if params.labels else [],
        "timing": timing,
        "hedged": stocks.gauge.hedged,
        "cost": cost,
        "reward_unit": stocks.gauge.unit,
    }
    metrics = _metrics("validation" if validation else "train", daily)
    tensors = fitted.tensors | {"scale": scale}
    return training.model(
        params, validation, tensors, features=features, steps=fitted.steps, metrics=metrics, facts=facts
    )


def prepare_stocks(params: IstgParams, training: Training, span: range) -> tuple[TrainingData, list[str], np.ndarray]:
    """With the names of the market's features, and their scale."""
    panel = training.panel
    names = market_names(params, has_volume(panel))
    features = market_features(panel, names, sorted(panel.symbols))
    quotes = Tradability.of(panel, features, params)

    cells = np.argwhere(quotes.buyable[span.start : span.stop])
    if (days := len(np.unique(cells[:, 0]))) < (needed := _MIN_DAYS + params.horizon):
        gaps = np.isnan(features[span.start : span.stop]).all(axis=1).sum(axis=0)
        scarce = f"; {names[gaps.argmax()]!r} is missing on {gaps.max():,}" if gaps.max() > WARM_UP_DAYS else ""
        raise TooLittleData(
            f"istg has {days} days to learn from and needs {needed}, after {WARM_UP_DAYS} for its indicators{scarce}. "
            "Give a longer span" + (", or --set macro=false." if scarce and params.macro else ".")
        )
    if params.scaling == "standard":
        cells = cells[:: len(cells) // _SCALE_SAMPLE + 1]
    scale = fit_scale(features[span.start + cells[:, 0], cells[:, 1]], params.scaling)
    return (
        TrainingData(panel, training.terms, rescale(features, scale), quotes, reward_scale_of(panel, span, params)),
        names,
        scale,
    )


def _metrics(name: str, walk: EvalEnv) -> dict[str, list[float]]:
    """For each seed, the mean over the stocks, each traded alone."""
    per_account = account_metrics(name, walk.broker) | {f"{name} unfilled orders": walk.orders[2]}
    return {label: np.reshape(values, walk.shape).mean(axis=1).tolist() for label, values in per_account.items()}


def _warning(walk: EvalEnv) -> str:
    buys, sales = (counts.reshape(walk.shape).mean(axis=1) / walk.length for counts in walk.orders[:2])
    habits = np.where(buys < _RARELY, "hardly ever buys", np.where(sales < _RARELY, "buys and then holds", ""))
    return constant_policy_warning(habits.tolist())
