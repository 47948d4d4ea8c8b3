"""Training of the sarl agent: first the signal's classifier, then the policy on its out-of-fold predictions."""

import math
import time
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import torch

from paperdesk import Panel
from paperdesk.learning.checkpoint import STOPPED_EARLY, Checkpointer, EarlyStopping
from paperdesk.learning.device import choose_device, deterministic_algorithms, on_device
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
from .costs import Costs
from .features import future_returns, policy_inputs, ready_mask, robust_volatility
from .learner import PortfolioLearner
from .network import INITIAL_CASH_SCORE, Eiie, work_per_cell
from .params import SarlParams
from .signals import load_signal, new_signal, signal_tensors
from .start import Rule, choose_rule
from .trading import band_ratios
from .validation import Validation, lower_bound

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
    span, held_out = training.split(params.validation_share)
    span = range(max(span.start, params.window - 1), span.stop)
    if (usable := int(ready_mask(panel, params.window)[span].any(axis=1).sum())) < _MIN_BARS:
        raise TooLittleData(
            f"sarl has {usable} bars to learn from and needs {_MIN_BARS}, each with {params.window} bars of prices "
            "up to it. Give a longer span, or a shorter window with --set window=10."
        )
    # The number of symbols sets the first weights, so one that is listed or joins after the span must not count.
    panel = panel.only(list(compress(panel.symbols, np.asarray(panel.bars["member"][span.start :].any(axis=0)))))
    past = panel[span.start : span.stop]
    device = _device_for(params, training, len(panel.symbols))
    costs = Costs.of(panel, training.terms).with_commission(params.commission)
    facts: dict[str, Any] = {"costs": costs.as_facts(), "usual_move": robust_volatility(past), "bars": len(past)}
    signal, words = new_signal(params, past, facts, training.seeds[0])
    checkpoint = training.checkpointer(params)
    checkpoint.save({})
    with on_device(device), one_torch_thread():
        if isinstance(signal, Classifier):
            with deterministic_algorithms(device):
                predictions, in_time = _train_classifier(signal.to(device), panel, span, training, checkpoint)
            facts["taught_until"] = int(panel.clock["time"][span[-1]])
        else:
            predictions, in_time = signal.predict(panel), True

        inputs = policy_inputs(panel, params.window, signal.as_input(predictions), costs.slippage(panel))
        rule = choose_rule(inputs, span, costs, params, facts["usual_move"]) if params.inputs == "scaled" else None
        facts["signal_band"] = rule.signal_band if rule else 0.0
        validation = None
        if len(held_out) > 1:
            bands, seeds = band_ratios(inputs, costs, params.band, facts["signal_band"]), len(training.seeds)
            validation = Validation(panel, training.terms, held_out, seeds, inputs, bands, params.min_trade)
        network = Eiie(params, signal.width, facts, training.seeds).to(device)
        learner = PortfolioLearner(network, params, costs, *panel.bars.shape)
        learner.load(inputs, span)
        # A policy trained on a signal that was cut short is not worth resuming.
        fit = _fit_policy(learner, rule, validation, params, training, checkpoint if in_time else None)
        metrics = {}
        if validation:
            validation.log_returns(network)
            metrics = account_metrics("validation", validation.broker)

    returns = future_returns(panel, params.labels)
    spans = {"out of fold": span, "in validation": held_out}.items()
    facts["accuracy"] = {name: directional_accuracy(predictions[rows, :, 0], returns[rows]) for name, rows in spans}
    if rule and validation:
        facts["policy"] = _describe_policy(rule, fit.improved, len(training.seeds))
    facts["summary"] = _summary(facts, fit.ending if in_time else f"{OUT_OF_TIME}, and cut the signal short too")
    tensors = {name: tensor.numpy(force=True) for name, tensor in network.state_dict().items()}
    tensors |= signal_tensors(signal, words)
    features = ["close", "high", "low", "previous weight"]
    if params.signal != "none":
        features.append(f"signal: {facts['signal']}")
    return training.model(params, held_out, tensors, features=features, steps=fit.steps, metrics=metrics, facts=facts)


def _device_for(params: SarlParams, training: Training, symbols: int) -> torch.device:
    """Return the device for the classifier and the policy. Only the deterministic gradient gains from a GPU."""
    cells = len(training.seeds) * params.batch * symbols
    work = cells * work_per_cell(params.window) if params.algorithm == "dpg" else 0
    return choose_device(training.device, work, min(params.steps, params.patience * params.check_every))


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


class _Fit(NamedTuple):
    steps: int
    ending: str  # why training ended
    improved: int  # the number of seeds whose best weights are not those of the starting rule


def _fit_policy(
    learner: PortfolioLearner,
    rule: Rule | None,
    validation: Validation | None,
    params: SarlParams,
    training: Training,
    checkpoint: Checkpointer | None,
) -> _Fit:
    """Train the policy from `rule`, and load each seed's best weights: the rule's, unless others clearly beat them.

    A round's randomness depends only on its number and the seed, so a resumed run equals an unbroken one.
    """
    network, seeds, round_steps = learner.network, training.seeds, params.check_every
    weights = {f"best.{name}": tensor for name, tensor in network.state_dict().items()}
    stopping = EarlyStopping(weights, params.patience)
    starting_returns = 0.0
    if rule:
        network.for_signal.data[:, 0].fill_(rule.gain)
        network.cash.data.fill_(rule.cash_score)
        if validation:
            starting_returns = validation.log_returns(network)
            stopping.record(np.zeros(len(seeds)))
        network.cash.data.clamp_(min=INITIAL_CASH_SCORE)

    curves = np.empty((0, len(seeds), 3))  # each round's mean reward, and its return and score in validation
    if checkpoint and "rounds" in checkpoint.arrays:
        learner.restore(checkpoint.arrays)
        curves = checkpoint.arrays["rounds"]
        for scores in curves[..., 2]:
            stopping.record(scores)
        stopping.best_weights = {name: checkpoint.arrays[name].copy() for name in stopping.best_weights}

    steps, ending = len(curves) * round_steps, "all steps were done"
    for number in range(len(curves), math.ceil(params.steps / round_steps)):
        active = stopping.active
        if not active.any():
            ending = STOPPED_EARLY
            break
        due = min(round_steps, params.steps - steps)
        updates = learner.updates(due, [np.random.default_rng([seed, number]) for seed in seeds])
        rewards = [] if steps else [next(updates)]  # the first step ignores the deadline
        while len(rewards) < due and time.monotonic() < training.deadline:
            rewards.append(next(updates))
        if len(rewards) < due:
            ending, checkpoint = OUT_OF_TIME, None
            if number:
                break
        mean_rewards = torch.stack(rewards).numpy(force=True).mean(axis=0)
        if not np.isfinite(mean_rewards).all():
            raise divergence_error(params.learning_rate)
        # Without validation, each round scores above the one before, so the last weights are kept.
        returns, scores = np.full(len(seeds), np.nan), np.full(len(seeds), number)
        if validation:
            log_returns = validation.log_returns(network)
            returns = np.expm1(log_returns.sum(axis=0))
            scores = lower_bound(log_returns - starting_returns, params.evidence)
        stopping.record(scores)
        point = np.column_stack([mean_rewards, np.where(active, returns, np.nan), scores])
        curves = np.concatenate([curves, point[None]])
        steps += len(rewards)
        training.progress(steps, params.steps, f"validation {np.mean(returns):+.1%}" if validation else "")
        if checkpoint is not None and due == round_steps:  # a longer run does a short last round again
            checkpoint.save(learner.snapshot() | stopping.best_weights | {"rounds": curves})

    stopping.load_best_weights()
    checks = np.minimum(round_steps * np.arange(1, len(curves) + 1), steps)
    training.save_curves(checks, curves[..., :2], ["reward", "validation"])
    return _Fit(steps, ending, int((stopping.best_scores > 0).sum()))


def _describe_policy(rule: Rule, improved: int, seeds: int) -> str:
    start = "following the signal" if rule.gain else "equal weights"
    if improved:
        return f"In validation {improved} of {seeds} seeds learned a policy that beat {start}."
    if rule.gain:
        return "It follows the signal where the edge pays the cost, which beat equal weights."
    return "It found no edge that clearly pays its costs, so it holds equal weights and trades little."


def _summary(facts: dict[str, Any], ending: str) -> str:
    spans = [(name, hits) for name, hits in facts["accuracy"].items() if hits]
    rates = [f"{hits['accuracy']:.1%} of moves {name} (majority {hits['majority']:.1%})" for name, hits in spans]
    accuracy = f" The signal was right on {', and '.join(rates)}." if rates else ""
    policy = f" {facts['policy']}" if "policy" in facts else ""
    return f"Reads {_SOURCES[facts['signal']]}.{accuracy}{policy} Training ended as {ending}."
