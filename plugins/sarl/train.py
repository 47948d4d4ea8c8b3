"""Teach the signal, and then the policy on what the signal read out of fold."""

import math
import time
from itertools import compress
from typing import Any

import numpy as np

from paperdesk import Panel
from paperdesk.broker.broker import Broker
from paperdesk.learning.checkpoint import Checkpointer
from paperdesk.learning.early_stopping import STOPPED_EARLY, EarlyStopping
from paperdesk.learning.model import Model
from paperdesk.learning.threads import one_torch_thread
from paperdesk.learning.training import OUT_OF_TIME, TooLittleData, Training, divergence_error

from .costs import Costs
from .inputs import PolicyInputs, next_moves, ready_in, usual_move
from .learner import PortfolioLearner
from .network import Eiie
from .params import SarlParams
from .signals.catalog import load_signal, new_signal, signal_tensors
from .signals.contract import Classifier, accuracy_of
from .signals.folds import OutOfFoldPredictor
from .validation import ValidationBacktest

_MIN_BARS = 60
_SIGNALS_SHARE = 0.6  # of a budget
_SOURCES = {
    "none": "prices alone, as the source's DPM does",
    "prices": "prices and an LSTM's reading of them",
    "news": "prices and news",
    "text": "prices, and news through a pretrained encoder",
    "simulated": "prices and simulated labels, which know the future",
}


def train_sarl(params: SarlParams, training: Training) -> Model:
    panel, (span, validation) = training.panel, training.split(params.validation_share)
    span = range(max(span.start, params.window - 1), span.stop)
    if (usable := int(ready_in(panel, params.window)[span].any(axis=1).sum())) < _MIN_BARS:
        raise TooLittleData(
            f"sarl has {usable} bars to learn from and needs {_MIN_BARS}, each with {params.window} bars of prices "
            "up to it. Give a longer span, or a shorter window with --set window=10."
        )
    # The number of symbols sets the first weights, so one that is listed or joins after the span must not count.
    panel = panel.only(list(compress(panel.symbols, np.asarray(panel.bars["member"][span.start :].any(axis=0)))))
    past, broker = panel[span.start : span.stop], Broker(panel, training.terms, recorded=False)
    fees = Costs.fees_of(broker)
    slippage = broker.slippage(broker.initial_cash / len(panel.symbols))  # of trading one equal part
    costs = fees.plus(float(slippage[span][past.bars["close"] > 0].mean()))
    facts: dict[str, Any] = {"costs": costs._asdict(), "usual_move": usual_move(past), "bars": len(past)}
    signal, words = new_signal(params, past, facts, training.seeds[0])
    checkpoint, whole = training.checkpointer(params), True
    checkpoint.save({})
    if isinstance(signal, Classifier):
        readings, whole = _teach(signal, panel, span, training, checkpoint)
        facts["taught_until"] = int(panel.clock["time"][span[-1]])
    else:
        readings = signal.read(panel)

    tape = PolicyInputs.of(panel, params.window, signal.as_input(readings))
    network = Eiie(params, signal.width, facts, training.seeds)
    learner = PortfolioLearner(network, params, fees, slippage)
    rehearsal = None
    if len(validation) > 1:
        rehearsal = ValidationBacktest(panel, tape, validation, training.terms, params.min_trade, len(training.seeds))
    with one_torch_thread():
        if params.inputs == "scaled" and params.signal != "none":
            learner.warm_start(tape, span)
        # A policy for a signal that was cut short is not worth going on with.
        steps, ending = _fit(learner, tape, span, rehearsal, params, training, checkpoint if whole else None)
        metrics = rehearsal.play(network) if rehearsal else {}

    moves, parts = next_moves(panel, params.labels), {"out of fold": span, "in validation": validation}
    facts["accuracy"] = {name: accuracy_of(readings[rows, :, 0], moves[rows]) for name, rows in parts.items()}
    facts["summary"] = _summary(facts, ending if whole else f"{OUT_OF_TIME}, and cut the signal short too")
    tensors = {name: tensor.numpy() for name, tensor in network.state_dict().items()} | signal_tensors(signal, words)
    features = ["close", "high", "low", "previous weight", *[f"signal: {facts['signal']}"] * (params.signal != "none")]
    return training.model(params, validation, tensors, features=features, steps=steps, metrics=metrics, facts=facts)


def _teach(
    classifier: Classifier, panel: Panel, span: range, training: Training, checkpoint: Checkpointer
) -> tuple[np.ndarray, bool]:
    """The readings, and whether every fold had the time that it wanted."""
    walk, folds = OutOfFoldPredictor(classifier, panel, span, training.seeds[0]), classifier.params.folds
    if done := int(checkpoint.arrays.get("folds", np.zeros(1)).item()):
        load_signal(classifier, checkpoint.arrays)
        walk.readings = checkpoint.arrays["readings"].copy()
    deadline, whole = time.monotonic() + _SIGNALS_SHARE * (training.deadline - time.monotonic()), True
    for fold in range(done, folds):
        training.progress(fold, folds, "the signal")
        whole &= walk.learn(fold, time.monotonic() + (deadline - time.monotonic()) / (folds - fold))
        walk.read(fold)
        if whole:
            reached = {"folds": np.array([fold + 1]), "readings": walk.readings.copy()}
            checkpoint.save(signal_tensors(classifier, []) | reached)
    return walk.readings, whole


def _fit(
    learner: PortfolioLearner,
    tape: PolicyInputs,
    span: range,
    rehearsal: ValidationBacktest | None,
    params: SarlParams,
    training: Training,
    checkpoint: Checkpointer | None,
) -> tuple[int, str]:
    """Leaves each seed's best weights in the network. Returns the steps taken, and why they ended.

    A round's randomness depends only on its number and the seed, so a resumed run equals an unbroken one.
    """
    network, seeds, length = learner.network, training.seeds, params.check_every
    stopping = EarlyStopping({f"best.{name}": tensor for name, tensor in network.state_dict().items()}, params.patience)
    curves = np.empty((0, len(seeds), 2))  # each round's mean reward, and its return in validation
    if checkpoint and "curves" in checkpoint.arrays:
        learner.restore(checkpoint.arrays)
        curves = checkpoint.arrays["curves"]
        for returns in curves[..., 1]:
            stopping.record(returns)
        stopping.best_weights = {name: checkpoint.arrays[name].copy() for name in stopping.best_weights}

    rounds, ending, steps = math.ceil(params.steps / length), "all steps were done", len(curves) * length
    for number in range(len(curves), rounds):
        learning = stopping.active
        if not learning.any():
            ending = STOPPED_EARLY
            break
        generators, rewards = [np.random.default_rng([seed, number]) for seed in seeds], []
        due = min(length, params.steps - steps)
        while len(rewards) < due and (not steps + len(rewards) or time.monotonic() < training.deadline):
            rewards.append(learner.update(tape, span, generators))
        if len(rewards) < due:
            ending, checkpoint = OUT_OF_TIME, None
            if number:
                break
        if not np.isfinite(rewards).all():
            raise divergence_error(params.learning_rate)
        returns = np.array(rehearsal.play(network)["validation return"] if rehearsal else [number] * len(seeds))
        stopping.record(returns)
        record = np.column_stack([np.mean(rewards, axis=0), np.where(learning, returns, -np.inf)])
        curves, steps = np.concatenate([curves, record[None]]), steps + len(rewards)
        training.progress(steps, params.steps, f"validation {np.mean(returns):+.1%}" if rehearsal else "")
        if checkpoint is not None and due == length:  # a longer run does a short last round again
            checkpoint.save(learner.snapshot() | stopping.best_weights | {"curves": curves})

    stopping.load_best_weights()
    checks = np.minimum(length * np.arange(1, len(curves) + 1), steps)
    training.save_curves(checks, np.where(curves == -np.inf, np.nan, curves), ["reward", "validation"])
    return steps, ending


def _summary(facts: dict[str, Any], ending: str) -> str:
    hits = [
        f"{each['accuracy']:.1%} of moves {name} (majority {each['majority']:.1%})"
        for name, each in facts["accuracy"].items()
        if each
    ]
    judged = f" The signal was right on {', and '.join(hits)}." if hits else ""
    return f"Reads {_SOURCES[facts['signal']]}.{judged} Training ended as {ending}."
