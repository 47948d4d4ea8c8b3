"""Training of the sarl agent: first the signal's classifier, then the policy on its out-of-fold predictions."""

import math
import time
from collections.abc import Callable
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import torch

from paperdesk import Panel
from paperdesk.broker.broker import Broker
from paperdesk.broker.enums import RequestKind
from paperdesk.learning.checkpoint import STOPPED_EARLY, Checkpointer, EarlyStopping
from paperdesk.learning.model import Model
from paperdesk.learning.training import (
    OUT_OF_TIME,
    TooLittleData,
    Training,
    account_metrics,
    divergence_error,
    one_torch_thread,
)

from .classifier import Classifier, OutOfFoldPredictor, directional_accuracy
from .features import PolicyInputs, future_returns, ready_mask, robust_volatility
from .learner import PortfolioLearner
from .network import Eiie
from .params import SarlParams
from .signals import load_signal, new_signal, signal_tensors
from .trading import Costs, min_trade_values, no_trade_band, rebalance

_MIN_BARS = 60
_CLASSIFIER_SHARE = 0.6  # of a time budget
_SOURCES = {
    "none": "prices alone, as the source's DPM does",
    "prices": "prices and an LSTM's reading of them",
    "news": "prices and news",
    "text": "prices, and news through a pretrained encoder",
    "simulated": "prices and simulated labels, which know the future",
}


def train_sarl(params: SarlParams, training: Training) -> Model:
    panel = training.panel
    span, validation = training.split(params.validation_share)
    span = range(max(span.start, params.window - 1), span.stop)
    if (usable := int(ready_mask(panel, params.window)[span].any(axis=1).sum())) < _MIN_BARS:
        raise TooLittleData(
            f"sarl has {usable} bars to learn from and needs {_MIN_BARS}, each with {params.window} bars of prices "
            "up to it. Give a longer span, or a shorter window with --set window=10."
        )
    # The number of symbols sets the first weights, so one that is listed or joins after the span must not count.
    panel = panel.only(list(compress(panel.symbols, np.asarray(panel.bars["member"][span.start :].any(axis=0)))))
    past = panel[span.start : span.stop]
    broker = Broker(panel, training.terms, recorded=False)
    fees = Costs.fees_of(broker)
    slippage = broker.slippage(broker.initial_cash / len(panel.symbols))  # of trading one equal part
    mean_slippage = float(slippage[span][past.bars["close"] > 0].mean())
    costs = Costs(fees.buying + mean_slippage, fees.selling + mean_slippage, fees.least_fee)
    facts: dict[str, Any] = {"costs": costs._asdict(), "usual_move": robust_volatility(past), "bars": len(past)}
    signal, words = new_signal(params, past, facts, training.seeds[0])
    checkpoint = training.checkpointer(params)
    checkpoint.save({})
    if isinstance(signal, Classifier):
        predictions, in_time = _train_classifier(signal, panel, span, training, checkpoint)
        facts["taught_until"] = int(panel.clock["time"][span[-1]])
    else:
        predictions, in_time = signal.predict(panel), True

    inputs = PolicyInputs.of(panel, params.window, signal.as_input(predictions))
    network = Eiie(params, signal.width, facts, training.seeds)
    learner = PortfolioLearner(network, params, fees, slippage)
    validate = None
    if len(validation) > 1:
        columns = np.tile(np.arange(len(panel.symbols)), (len(training.seeds), 1))  # an account for each seed
        broker = Broker(panel, training.terms, columns, recorded=False)
        min_values = min_trade_values(panel, inputs.ready, Costs.fees_of(broker).least_fee)
        validate = partial(_backtest, network, inputs, broker, validation, min_values, params.min_trade)
    with one_torch_thread():
        if params.inputs == "scaled" and params.signal != "none":
            learner.warm_start(inputs, span)
        # A policy trained on a signal that was cut short is not worth resuming.
        steps, ending = _fit_policy(learner, inputs, span, validate, params, training, checkpoint if in_time else None)
        metrics = validate() if validate else {}

    returns = future_returns(panel, params.labels)
    spans = {"out of fold": span, "in validation": validation}.items()
    facts["accuracy"] = {name: directional_accuracy(predictions[rows, :, 0], returns[rows]) for name, rows in spans}
    facts["summary"] = _summary(facts, ending if in_time else f"{OUT_OF_TIME}, and cut the signal short too")
    tensors = {name: tensor.numpy() for name, tensor in network.state_dict().items()} | signal_tensors(signal, words)
    features = ["close", "high", "low", "previous weight"]
    if params.signal != "none":
        features.append(f"signal: {facts['signal']}")
    return training.model(params, validation, tensors, features=features, steps=steps, metrics=metrics, facts=facts)


def _train_classifier(
    classifier: Classifier, panel: Panel, span: range, training: Training, checkpoint: Checkpointer
) -> tuple[np.ndarray, bool]:
    """Train a classifier walk-forward. Return its out-of-fold predictions, and whether every fold finished in time."""
    predictor = OutOfFoldPredictor(classifier, panel, span, training.seeds[0])
    folds, done = classifier.params.folds, int(checkpoint.arrays.get("folds", np.zeros(1)).item())
    if done:
        load_signal(classifier, checkpoint.arrays)
        predictor.predictions = checkpoint.arrays["readings"].copy()
    deadline = time.monotonic() + _CLASSIFIER_SHARE * (training.deadline - time.monotonic())
    in_time = True
    for fold in range(done, folds):
        training.progress(fold, folds, "the signal")
        in_time &= predictor.fit(fold, time.monotonic() + (deadline - time.monotonic()) / (folds - fold))
        predictor.predict(fold)
        if in_time:
            progress = {"folds": np.array([fold + 1]), "readings": predictor.predictions.copy()}
            checkpoint.save(signal_tensors(classifier, []) | progress)
    return predictor.predictions, in_time


def _fit_policy(
    learner: PortfolioLearner,
    inputs: PolicyInputs,
    span: range,
    validate: Callable[[], dict[str, list[float]]] | None,
    params: SarlParams,
    training: Training,
    checkpoint: Checkpointer | None,
) -> tuple[int, str]:
    """Train the policy and load each seed's best weights. Return the steps taken, and why training ended.

    A round's randomness depends only on its number and the seed, so a resumed run equals an unbroken one.
    """
    seeds, round_steps = training.seeds, params.check_every
    weights = {f"best.{name}": tensor for name, tensor in learner.network.state_dict().items()}
    stopping = EarlyStopping(weights, params.patience)
    curves = np.empty((0, len(seeds), 2))  # each round's mean reward, and its return in validation
    if checkpoint and "curves" in checkpoint.arrays:
        learner.restore(checkpoint.arrays)
        curves = checkpoint.arrays["curves"]
        for returns in curves[..., 1]:
            stopping.record(returns)
        stopping.best_weights = {name: checkpoint.arrays[name].copy() for name in stopping.best_weights}

    steps, ending = len(curves) * round_steps, "all steps were done"
    for number in range(len(curves), math.ceil(params.steps / round_steps)):
        active = stopping.active
        if not active.any():
            ending = STOPPED_EARLY
            break
        generators = [np.random.default_rng([seed, number]) for seed in seeds]
        due = min(round_steps, params.steps - steps)
        rewards = [] if steps else [learner.update(inputs, span, generators)]  # the first step ignores the deadline
        while len(rewards) < due and time.monotonic() < training.deadline:
            rewards.append(learner.update(inputs, span, generators))
        if len(rewards) < due:
            ending, checkpoint = OUT_OF_TIME, None
            if number:
                break
        if not np.isfinite(rewards).all():
            raise divergence_error(params.learning_rate)
        # Without validation, each round scores above the one before, so the last weights are kept.
        returns = np.array(validate()["validation return"] if validate else [number] * len(seeds))
        stopping.record(returns)
        point = np.column_stack([np.mean(rewards, axis=0), np.where(active, returns, -np.inf)])
        curves = np.concatenate([curves, point[None]])
        steps += len(rewards)
        training.progress(steps, params.steps, f"validation {np.mean(returns):+.1%}" if validate else "")
        if checkpoint is not None and due == round_steps:  # a longer run does a short last round again
            checkpoint.save(learner.snapshot() | stopping.best_weights | {"curves": curves})

    stopping.load_best_weights()
    checks = np.minimum(round_steps * np.arange(1, len(curves) + 1), steps)
    training.save_curves(checks, np.where(curves == -np.inf, np.nan, curves), ["reward", "validation"])
    return steps, ending


@torch.no_grad()
def _backtest(
    network: Eiie, inputs: PolicyInputs, broker: Broker, rows: range, min_values: np.ndarray, min_trade: float
) -> dict[str, list[float]]:
    """Trade the validation rows with each seed in its own account of `broker`, and return the manifest's metrics."""
    broker.restart(slice(None), rows.start)
    broker.accounts["unlevered"] = True
    equity, quantities = broker.accounts["equity"][:, None], broker.positions["quantity"]
    prices = np.nan_to_num(broker.panel.bars["mark"][rows.start : rows.stop])
    for row, price, scores in zip(rows, prices, network.score_span(inputs, rows).split(1, dim=1), strict=True):
        broker.advance()
        held, ready = quantities * price / equity, inputs.ready[row]
        wanted = network.weights(scores, torch.from_numpy(held[:, None]), ready).numpy()[:, 0, 1:].copy()
        targets = rebalance(wanted, held, min_values[row] / equity, no_trade_band(min_trade, ready))
        broker.place_many((targets >= 0) * RequestKind.WEIGHT, np.fmax(targets, 0))
    return account_metrics("validation", broker)


def _summary(facts: dict[str, Any], ending: str) -> str:
    spans = [(name, hits) for name, hits in facts["accuracy"].items() if hits]
    rates = [f"{hits['accuracy']:.1%} of moves {name} (majority {hits['majority']:.1%})" for name, hits in spans]
    accuracy = f" The signal was right on {', and '.join(rates)}." if rates else ""
    return f"Reads {_SOURCES[facts['signal']]}.{accuracy} Training ended as {ending}."
