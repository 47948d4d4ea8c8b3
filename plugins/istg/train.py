"""Training for the ISTG agent, in which one network learns from every stock, optionally after demonstrations."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np

from paperdesk import InputError
from paperdesk.evaluation.backtest import describe_symbols
from paperdesk.learning.device import upload
from paperdesk.learning.dqn.learner import DQN
from paperdesk.learning.dqn.replay_buffer import ReplayBuffer
from paperdesk.learning.dqn.train import FitResult, fit, play_greedily
from paperdesk.learning.model import Model
from paperdesk.learning.networks import COST_SAMPLE_BARS, measure_trading_cost
from paperdesk.learning.training import TooLittleData, Training, account_metrics, constant_policy_warning
from paperdesk.market.indicator_chunks import has_volume
from paperdesk.memory import release_memory
from paperdesk.replay import replay

from ..baselines.scripted import Scripted
from .env import EvalEnv, TrainEnv, TrainingData, fit_reward_scale
from .feature_table import FeatureTable
from .features import fit_scale, input_names, market_names, rescale
from .network import IstgNetwork
from .params import IstgParams, Scaling
from .scoring import fit_timing
from .states import BUYS, HELD, NO_TRADE, SELLS, STEPS, WAITS
from .tradability import TradabilityTable

WARM_UP_DAYS = 60
_MIN_DAYS = 60
_SCALE_SAMPLE = 200_000
_RARELY = 0.002  # of the days; a policy that buys or sells less often than this does not react to the market
_BEST_SHARE = 0.25  # of the random episodes, which prefill the replay buffer
_PREFILL_ROUND = 2**31  # seeds their randomness; no round of training has this number


def train_istg(params: IstgParams, training: Training) -> Model:
    span, validation = training.split(params.validation_share)
    panel = training.panel
    volume = has_volume(panel)
    data, scale = prepare_data(params, training, span)
    if len(validation) <= params.horizon + 1 or not data.tradability.buyable[validation.start : validation.stop].any():
        validation = range(0)
    cost = measure_trading_cost(panel[: span.stop], training.terms) if params.fee is None else params.fee
    names = input_names(params, market_names(params, volume))
    network = IstgNetwork(params, len(names), cost / data.reward_scale.unit, training.seeds)
    fitted = _fit(network, data, training, span, validation)
    release_memory()
    metrics, warning = _play_daily(fitted.learner, data, params, validation or span, bool(validation))
    release_memory()
    trained = cast(IstgNetwork, fitted.learner.eval_network)
    with fitted.learner.running():
        timing = fit_timing(trained, data, range(span.start, len(panel))) if params.picky else None

    summary = f"Learned from {describe_symbols(panel)}. Training ended as {fitted.stop_reason}."
    facts = {
        "summary": summary + ("" if volume else " The data has no volume, so the model reads none."),
        "warning": warning,
        "stocks": sorted(panel.symbols) if params.labels else [],
        "episodes": fitted.episodes,
        "timing": timing,
        "hedged": data.reward_scale.hedged,
        "cost": cost,
        "reward_unit": data.reward_scale.unit,
    }
    tensors = fitted.tensors | {"scale": scale}
    return training.model(params, validation, tensors, features=names, steps=fitted.steps, metrics=metrics, facts=facts)


def _fit(network: IstgNetwork, data: TrainingData, training: Training, span: range, validation: range) -> FitResult:
    params, seeds = network.params, training.seeds
    train_env = TrainEnv(data, params, span, len(seeds))

    def prefill(learner: DQN) -> None:
        if params.good_episodes:
            add_best_episodes(learner.replay_buffer, train_env, seeds)
        if params.demonstrations:
            add_demonstrations(learner.replay_buffer, train_env, params.demonstrations)

    validate = None
    if validation:
        validate = partial(play_greedily, environment=_eval_env(data, params, validation, len(seeds)))
    return fit(network, train_env, params, training, validate, prefill)


def _eval_env(data: TrainingData, params: IstgParams, rows: range, seeds: int) -> EvalEnv:
    listed = np.flatnonzero(data.tradability.buyable[rows.start : rows.stop].any(axis=0))
    chosen = np.random.default_rng(0).permutation(listed)[: params.validation_stocks]
    return EvalEnv(data, params, rows, np.sort(chosen), seeds)


def _play_daily(
    learner: DQN, data: TrainingData, params: IstgParams, rows: range, is_validation: bool
) -> tuple[dict[str, list[float]], str]:
    """Trade single stocks through `rows` with a decision each day. Return the seeds' metrics, and any warning."""
    env = _eval_env(data, params.model_copy(update={"horizon": 1}), rows, len(learner.weights))
    play_greedily(learner, env)
    buys, sales, unfilled = env.order_counts
    rarely_buys, rarely_sells = (n.reshape(env.shape).mean(axis=1) / env.length < _RARELY for n in (buys, sales))
    behaviours = np.where(rarely_buys, "hardly ever buys", np.where(rarely_sells, "buys and then holds", ""))
    name = "validation" if is_validation else "train"
    per_account = account_metrics(name, env.broker) | {f"{name} unfilled orders": unfilled}
    metrics = {label: np.reshape(values, env.shape).mean(axis=1).tolist() for label, values in per_account.items()}
    return metrics, constant_policy_warning(behaviours.tolist())


def prepare_data(params: IstgParams, training: Training, span: range) -> tuple[TrainingData, np.ndarray]:
    """Return the environments' data and the feature scale fitted on `span`. Raise TooLittleData if that is short."""
    panel = training.panel
    names = market_names(params, has_volume(panel))
    # This comes first, so that its temporary arrays are gone before the features take their memory.
    reward_scale = fit_reward_scale(panel, span, params)
    release_memory()
    features = FeatureTable(panel, names, sorted(panel.symbols), max(span.start + 1 - params.span, 0))
    stocks = TradabilityTable(panel, features.complete, params, span.start)
    release_memory()
    # Only the broker reads bars from here on: those of the span and the one before, and those that sample the costs.
    training.release_before(min(span.start - 1, span.stop - COST_SAMPLE_BARS))

    buyable = stocks.buyable[span.start : span.stop]
    days = np.count_nonzero(buyable.any(axis=1))
    needed = _MIN_DAYS + params.horizon
    if days < needed:
        columns = np.arange(len(panel.symbols))
        gaps = sum((np.isnan(features[row, columns]).all(axis=0) for row in span), np.zeros(len(names), int))
        scarce = f"; {names[gaps.argmax()]!r} is missing on {gaps.max():,}" if gaps.max() > WARM_UP_DAYS else ""
        raise TooLittleData(
            f"istg has {days} days to learn from and needs {needed}, after {WARM_UP_DAYS} for its indicators{scarce}. "
            "Give a longer span" + (", or --set macro=false." if scarce and params.macro else ".")
        )
    scale = fit_scale(_scale_sample(features, span, buyable, params.scaling), params.scaling)
    rescale(features.values, scale)
    release_memory()
    return TrainingData(panel, training.terms, features, stocks, reward_scale), scale


def _scale_sample(features: FeatureTable, span: range, buyable: np.ndarray, scaling: Scaling) -> np.ndarray:
    """Return the features to fit the scale on: each day's extremes among the `buyable` cells, or some such cells."""
    if scaling == "range":
        days = (features[row, np.flatnonzero(mask)] for row, mask in zip(span, buyable, strict=True) if mask.any())
        return np.concatenate([[day.min(axis=0), day.max(axis=0)] for day in days])
    cells = np.flatnonzero(buyable)
    days, columns = np.divmod(cells[:: len(cells) // _SCALE_SAMPLE + 1], buyable.shape[1])
    return features[span.start + days, columns]


def add_best_episodes(buffer: ReplayBuffer, env: TrainEnv, seeds: Sequence[int]) -> None:
    """Play at random, and add the transitions of the most profitable episodes to the replay buffer."""
    transitions, earnings = [], []
    for number in range(env.params.good_episodes):
        generators = [np.random.default_rng([seed, _PREFILL_ROUND + number]) for seed in seeds]
        states = env.reset(generators)
        for _ in range(env.length):
            uniforms = np.stack([generator.random((states.shape[1], len(STEPS))) for generator in generators])
            *_, masks = env.inputs(upload(states, buffer.rows.device))
            actions = (uniforms + masks.numpy(force=True)).argmax(-1)
            next_states, rewards, done = env.step(actions)
            transitions.append((states, actions, rewards, next_states, done))
            states = next_states
        _, _, rewards, _, done = map(np.stack, zip(*transitions[-env.length :], strict=True))
        episode = (done.cumsum(axis=0) - done) * done[0].size + np.arange(done[0].size).reshape(done.shape[1:])
        earnings += list(np.bincount(episode.ravel(), rewards.ravel())[episode])  # each step gets its episode's total

    earned = np.concatenate(earnings, axis=1)
    best = np.argsort(-earned, axis=1, kind="stable")[:, : int(_BEST_SHARE * earned.shape[1])]
    seed_index = np.arange(len(seeds))[:, None]
    buffer.add(*(np.concatenate(parts, axis=1)[seed_index, best] for parts in zip(*transitions, strict=True)))


def add_demonstrations(buffer: ReplayBuffer, env: TrainEnv, file: Path) -> None:
    """Imitate a `scripted` file's trades as closely as the actions allow, and add the transitions to the buffer."""
    params, rows = env.params, env.rows
    seeds, accounts = env.shape
    panel = env.data.panel[rows.start : rows.stop]
    journal = replay(Scripted(Scripted.Params(file=file)), panel, env.data.terms).journal
    changes = np.zeros(panel.bars.shape)
    np.add.at(changes, (journal["row"], journal["column"]), journal["quantity"])
    shares = changes.cumsum(axis=0).clip(0)
    columns = np.flatnonzero(shares.any(axis=0))
    if not 0 < len(columns) <= accounts:
        fix = f"Set accounts={len(columns)}." if len(columns) else "Give one that does."
        raise InputError(f"{file} buys {len(columns)} stocks in the training span, for {accounts} accounts. {fix}")
    values = np.nan_to_num(shares * panel.bars["mark"])
    weights = values / np.maximum(values.max(axis=0), 1e-9)

    states = env.begin(np.tile(np.resize(columns, accounts), seeds))
    for due in range(1, len(rows) - 1 - params.horizon, params.horizon):
        if params.sizing == "lots":
            steps = (shares[due, env.column] - env.balances.quantity).reshape(seeds, -1) / params.lot
        else:
            steps = (weights[due, env.column].reshape(seeds, -1) - states[..., HELD]) * NO_TRADE
        steps = steps.round().clip(-states[..., SELLS], states[..., BUYS]) * (1 - states[..., WAITS])
        actions = steps.astype(int) + NO_TRADE
        next_states, rewards, done = EvalEnv.step(env, actions)  # which never restarts an account
        transition = states, actions, rewards, next_states, done
        buffer.add(*(part[:, : len(columns)].copy() for part in transition))
        states = next_states
