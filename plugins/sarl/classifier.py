"""The base classes of the signals, which predict each symbol's next move, and a classifier's walk-forward training."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from paperdesk import Panel
from paperdesk.learning.checkpoint import EarlyStopping
from paperdesk.learning.device import upload
from paperdesk.learning.policy_gradient import Learner
from paperdesk.learning.settings import GradientSettings
from paperdesk.learning.training import one_torch_thread
from paperdesk.market.rolling import rolling_mean

from .features import DELAY, future_returns
from .params import SarlParams

SIGNAL_GAIN = 10.0  # a signal score of a tenth is a strong one
_DECIMALS = 4  # far coarser than the last bits in which one batch size differs from another
_HELD_OUT_EVERY, _MAX_HELD_OUT = 5, 8_192  # bars, and examples
_CHECK_EVERY, _PATIENCE = 25, 4
_MAX_SAMPLE_WEIGHT = 3.0  # times that of the mean move


class Signal(nn.Module):
    """A predictor of each symbol's next move. This base predicts nothing, which gives the paper's DPM baseline."""

    reads_news = False
    hidden_outputs = 0  # how many hidden values follow the signal score in a prediction

    def __init__(self, params: SarlParams) -> None:
        super().__init__()
        self.params = params

    def predict(self, panel: Panel) -> np.ndarray:
        """Return bars × symbols × values. The first is the signal score, P(up) − P(down), or NaN for no prediction."""
        return np.full((*panel.bars.shape, 1 + self.hidden_outputs), np.nan)

    @property
    def width(self) -> int:
        return self.as_input(np.zeros((1, 1, 1 + self.hidden_outputs))).shape[-1]

    def as_input(self, predictions: np.ndarray) -> np.ndarray:
        """Return predictions as the policy's input: scaled, zero where missing, and for news with a rolling mean."""
        values = np.nan_to_num(predictions)
        paper, bars = self.params.inputs == "paper", self.params.news_bars
        if not self.reads_news:
            return np.sign(values) if paper else SIGNAL_GAIN * values
        means = rolling_mean(np.pad(values, ((bars - 1, 0), (0, 0), (0, 0))), bars)[bars - 1 :]
        return means[..., 1:] if paper else SIGNAL_GAIN * np.concatenate([values, means], axis=-1)


class Examples(NamedTuple):
    """The bars (rows) and symbols (columns) of a panel for which a classifier has an input, in time order."""

    rows: np.ndarray
    columns: np.ndarray
    inputs: Callable[[np.ndarray], Any]  # gives the batch for these example indices, on the classifier's device


class Classifier(Signal):
    """A learned signal: `forward` encodes a batch of inputs as vectors, from which `head` predicts up or down."""

    batch = 64

    def __init__(self, params: SarlParams, size: int) -> None:
        super().__init__(params)
        self.hidden_outputs = size if self.reads_news and params.inputs == "paper" else 0
        self.head = nn.Linear(size, 1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)  # so that a classifier that learns nothing scores zero

    @property
    def device(self) -> torch.device:
        return self.head.weight.device

    def examples(self, panel: Panel) -> Examples:
        raise NotImplementedError

    def select_vocabulary(self, examples: Examples, indices: np.ndarray, returns: np.ndarray) -> None:
        """Let a classifier of words choose its vocabulary from a fold's training examples, before any gradient step."""

    def predict(self, panel: Panel) -> np.ndarray:
        examples, predictions = self.examples(panel), super().predict(panel)
        self.predict_into(predictions, examples, np.arange(len(examples.rows)))
        return predictions

    def predict_into(self, predictions: np.ndarray, examples: Examples, indices: np.ndarray) -> None:
        logits, hidden = self.infer(examples, indices)
        values = torch.cat([(logits[:, None] / 2).tanh(), hidden], dim=1).numpy(force=True)
        predictions[examples.rows[indices], examples.columns[indices]] = values.round(_DECIMALS)

    @torch.no_grad()
    def infer(self, examples: Examples, indices: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return the logit of a price rise for each of these examples, and the hidden values that the policy reads."""
        self.eval()
        outputs = self.head.weight.new_empty(len(indices), 1 + self.hidden_outputs)
        for start in range(0, len(indices), 512):
            vectors = self(examples.inputs(indices[start : start + 512]))
            outputs[start : start + 512] = torch.cat([self.head(vectors), vectors[:, : self.hidden_outputs]], dim=1)
        return outputs[:, 0], outputs[:, 1:]


class OutOfFoldPredictor:
    """Trains a classifier walk-forward, so that each of its predictions comes from earlier bars alone.

    The span is cut into equal parts. Each fold trains on all parts so far and predicts the next, so the first part has
    no predictions. The last fold trains on the whole span, and predicts what follows it.
    """

    def __init__(self, classifier: Classifier, panel: Panel, span: range, seed: int) -> None:
        self._classifier, self._span, self._seed = classifier, span, seed
        self._examples = examples = classifier.examples(panel)
        self.predictions = np.full((*panel.bars.shape, 1 + classifier.hidden_outputs), np.nan)
        params = classifier.params
        # Parts are equal in examples and not in time, since a news archive may cover only some of the span.
        within = examples.rows[(examples.rows >= span.start) & (examples.rows < span.stop)]
        self._borders = [*within[len(within) * np.arange(1, params.folds) // params.folds], span.stop, len(panel)]
        self._returns = future_returns(panel, params.labels)[examples.rows, examples.columns].astype(np.float32)

    @one_torch_thread()
    def fit(self, fold: int, deadline: float) -> bool:
        """Train on one fold, keeping the weights with the best held-out loss. Return False only if time ran out."""
        classifier, params = self._classifier, self._classifier.params
        rows, returns = self._examples.rows, self._returns
        labelled = (rows >= self._span.start) & (rows + DELAY < self._borders[fold]) & (returns != 0)
        train, held_out = (np.flatnonzero(labelled & ((rows % _HELD_OUT_EVERY == 0) == out)) for out in (False, True))
        if not (len(train) and len(held_out)):
            return True
        generator = np.random.default_rng([self._seed, fold])
        held_out = generator.permutation(held_out)[:_MAX_HELD_OUT]
        weights = _sample_weights(returns, train) if params.labels == "fills" else np.ones_like(returns)
        targets = upload(np.stack([returns > 0, weights], dtype=np.float32), classifier.device)

        def loss_of(logits: Tensor, indices: np.ndarray) -> Tensor:
            rises, sample_weights = targets.index_select(1, upload(indices, classifier.device))
            return binary_cross_entropy_with_logits(logits, rises, sample_weights)

        def validation_score() -> np.ndarray:
            return -loss_of(classifier.infer(self._examples, held_out)[0], held_out).numpy(force=True)[None]

        classifier.select_vocabulary(self._examples, train, returns[train])
        settings = GradientSettings.model_validate({"learning_rate": params.classifier_rate, "clip_norm": 1})
        learner = Learner(classifier, settings)
        learned = {str(index): parameter.detach()[None] for index, parameter in enumerate(learner.parameters)}
        stopping = EarlyStopping(learned, _PATIENCE)
        stopping.record(validation_score())
        in_time = True
        for step in range(1, params.classifier_steps + 1):
            in_time = time.monotonic() < deadline
            if not (in_time and stopping.active.any()):
                break
            indices = generator.choice(train, classifier.batch)
            classifier.train()
            learner.step(loss_of(classifier.head(classifier(self._examples.inputs(indices)))[:, 0], indices))
            if step % _CHECK_EVERY == 0 or step == params.classifier_steps:
                stopping.record(validation_score())
        stopping.load_best_weights()
        return in_time

    @one_torch_thread()
    def predict(self, fold: int) -> None:
        in_part = (self._examples.rows >= self._borders[fold]) & (self._examples.rows < self._borders[fold + 1])
        self._classifier.predict_into(self.predictions, self._examples, np.flatnonzero(in_part))


def _sample_weights(returns: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Return a weight for each return that grows with its size, and balances the rises and falls among `train`."""
    sizes = np.minimum(np.abs(returns) / np.abs(returns[train]).mean(), _MAX_SAMPLE_WEIGHT)
    up, down = (max((sizes * side)[train].mean(), 0.1) for side in (returns > 0, returns <= 0))
    return sizes / (2 * np.where(returns > 0, up, down))


def directional_accuracy(scores: np.ndarray, returns: np.ndarray) -> dict[str, float]:
    """Return the "accuracy" of the scores' signs, the "majority" direction's share and the count of "moves", or {}."""
    counted = np.isfinite(scores) & (returns != 0)
    if not counted.any():
        return {}
    rises = returns[counted] > 0
    accuracy = float(np.mean((scores[counted] >= 0) == rises))
    return {"accuracy": accuracy, "majority": float(max(rises.mean(), 1 - rises.mean())), "moves": len(rises)}
