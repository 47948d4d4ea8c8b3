"""What every signal offers, and how the policy reads it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from paperdesk import Panel
from paperdesk.market.rolling import rolling_mean

from ..params import SarlParams

_GAIN = 10.0  # a lean of a tenth is a strong one
_DECIMALS = 4  # far coarser than the last bits in which one batch size differs from another


class Signal(nn.Module):
    """This one never has an opinion, which makes the agent the source's DPM baseline."""

    reads_news = False
    details = 0  # how many values follow the lean in a reading

    def __init__(self, params: SarlParams) -> None:
        super().__init__()
        self.params = params

    def read(self, panel: Panel) -> np.ndarray:
        """Bars × symbols × values. The first is the lean, from -1 for a sure fall to 1, or NaN for no opinion."""
        return self.blank(panel)

    def blank(self, panel: Panel) -> np.ndarray:
        return np.full((*panel.bars.shape, 1 + self.details), np.nan)

    @property
    def width(self) -> int:
        return self.as_input(np.zeros((1, 1, 1 + self.details))).shape[-1]

    def as_input(self, readings: np.ndarray) -> np.ndarray:
        """A missing signal is zero."""
        known, paper, bars = np.nan_to_num(readings), self.params.inputs == "paper", self.params.news_bars
        if not self.reads_news:
            return np.sign(known) if paper else _GAIN * known
        means = rolling_mean(np.pad(known, ((bars - 1, 0), (0, 0), (0, 0))), bars)[bars - 1 :]
        return means[..., 1:] if paper else _GAIN * np.concatenate([known, means], axis=-1)


class Examples(NamedTuple):
    """The cells of a panel on which a classifier has an opinion, in the order of time."""

    rows: np.ndarray
    columns: np.ndarray
    inputs: Callable[[np.ndarray], Any]  # for the examples with these numbers


class Classifier(Signal):
    """A signal that is learned: `forward` turns a batch of inputs into vectors, from which `head` tells up or down."""

    batch = 64

    def __init__(self, params: SarlParams, size: int) -> None:
        super().__init__(params)
        self.details = size if self.reads_news and params.inputs == "paper" else 0
        self.head = nn.Linear(size, 1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)  # so that one that learns nothing says nothing

    def examples(self, panel: Panel) -> Examples:
        raise NotImplementedError

    def survey(self, examples: Examples, numbers: np.ndarray, moves: np.ndarray) -> None:
        """A look at all of a fold's examples, before any gradient step."""

    def read(self, panel: Panel) -> np.ndarray:
        examples, readings = self.examples(panel), self.blank(panel)
        self.read_into(readings, examples, np.arange(len(examples.rows)))
        return readings

    def read_into(self, readings: np.ndarray, examples: Examples, numbers: np.ndarray) -> None:
        odds, vectors = self.judge(examples, numbers)
        values = torch.cat([(odds[:, None] / 2).tanh(), vectors], dim=1).numpy()
        readings[examples.rows[numbers], examples.columns[numbers]] = values.round(_DECIMALS)

    @torch.no_grad()
    def judge(self, examples: Examples, numbers: np.ndarray) -> tuple[Tensor, Tensor]:
        """The log odds of a rise, and the details."""
        self.eval()
        judged = self.head.weight.new_empty(len(numbers), 1 + self.details)
        for start in range(0, len(numbers), 512):
            vectors = self(examples.inputs(numbers[start : start + 512]))
            judged[start : start + 512] = torch.cat([self.head(vectors), vectors[:, : self.details]], dim=1)
        return judged[:, 0], judged[:, 1:]


def accuracy_of(leans: np.ndarray, moves: np.ndarray) -> dict[str, float]:
    """Beside the rate of the commoner direction, which is what guessing scores. A flat move is neither direction."""
    judged = np.isfinite(leans) & (moves != 0)
    if not judged.any():
        return {}
    rises = moves[judged] > 0
    return {
        "accuracy": float(np.mean((leans[judged] >= 0) == rises)),
        "majority": float(max(rises.mean(), 1 - rises.mean())),
        "moves": int(judged.sum()),
    }
