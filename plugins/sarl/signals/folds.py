"""Teaching a classifier fold by fold, so that each of its readings comes from earlier bars alone."""

import time

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from paperdesk import Panel
from paperdesk.learning.early_stopping import EarlyStopping
from paperdesk.learning.policy_gradient.learner import Learner
from paperdesk.learning.policy_gradient.settings import GradientSettings
from paperdesk.learning.threads import one_torch_thread

from ..inputs import DELAY, next_moves
from .contract import Classifier

_HELD_OUT_EVERY, _MAX_HELD_OUT = 5, 8_192  # bars, and examples
_CHECK_EVERY, _PATIENCE = 25, 4
_HEAVIEST = 3.0  # times the mean move


class OutOfFoldPredictor:
    """The span is cut into equal parts. Each fold learns from all parts so far, and then reads the next.

    The first part thus has no readings. The last fold has learned from the whole span, and reads what follows it.
    """

    def __init__(self, classifier: Classifier, panel: Panel, span: range, seed: int) -> None:
        self._classifier, self._span, self._seed = classifier, span, seed
        self._examples = examples = classifier.examples(panel)
        self.readings = classifier.blank(panel)
        params = classifier.params
        # By the news and not by the calendar, since an archive may cover only a part of the span.
        within = examples.rows[(examples.rows >= span.start) & (examples.rows < span.stop)]
        self._borders = [*within[len(within) * np.arange(1, params.folds) // params.folds], span.stop, len(panel)]
        self._moves = torch.from_numpy(next_moves(panel, params.labels)[examples.rows, examples.columns]).float()

    @one_torch_thread()
    def learn(self, fold: int, deadline: float) -> bool:
        """Keeps the weights that do best on held-out bars. Returns False if the deadline cut it short."""
        classifier, rows, generator = self._classifier, self._examples.rows, np.random.default_rng([self._seed, fold])
        known = (rows >= self._span.start) & (rows + DELAY < self._borders[fold]) & (self._moves != 0).numpy()
        taught, held_out = (np.flatnonzero(known & ((rows % _HELD_OUT_EVERY == 0) == out)) for out in (False, True))
        if not (len(taught) and len(held_out)):
            return True
        held_out = generator.permutation(held_out)[:_MAX_HELD_OUT]
        worth = _worth(self._moves, taught) if classifier.params.labels == "fills" else torch.ones_like(self._moves)

        def loss_of(odds: Tensor, numbers: np.ndarray) -> Tensor:
            return binary_cross_entropy_with_logits(odds, (self._moves[numbers] > 0).float(), worth[numbers])

        def validation_score() -> np.ndarray:
            return -loss_of(classifier.judge(self._examples, held_out)[0], held_out).numpy()[None]

        classifier.survey(self._examples, taught, self._moves[taught].numpy())
        settings = GradientSettings.model_validate({"learning_rate": classifier.params.classifier_rate, "clip_norm": 1})
        learner = Learner(classifier, settings)
        one_seed = {name: tensor[None] for name, tensor in classifier.state_dict().items()}
        stopping = EarlyStopping(one_seed, _PATIENCE)
        stopping.record(validation_score())
        finished = True
        for step in range(1, classifier.params.classifier_steps + 1):
            finished = time.monotonic() < deadline
            if not (finished and stopping.active.any()):
                break
            numbers = generator.choice(taught, classifier.batch)
            classifier.train()
            learner.step(loss_of(classifier.head(classifier(self._examples.inputs(numbers)))[:, 0], numbers))
            if step % _CHECK_EVERY == 0 or step == classifier.params.classifier_steps:
                stopping.record(validation_score())
        stopping.load_best_weights()
        return finished

    @one_torch_thread()
    def read(self, fold: int) -> None:
        rows = self._examples.rows
        numbers = np.flatnonzero((rows >= self._borders[fold]) & (rows < self._borders[fold + 1]))
        self._classifier.read_into(self.readings, self._examples, numbers)


def _worth(moves: Tensor, taught: np.ndarray) -> Tensor:
    """A large move counts for more. Rises and falls count alike in all, so that the last trend is no lesson."""
    sizes, rises = (moves.abs() / moves[taught].abs().mean()).clamp(max=_HEAVIEST), moves > 0
    up, down = ((sizes * side)[taught].mean().clamp(min=0.1) for side in (rises, ~rises))
    return sizes / (2 * torch.where(rises, up, down))
