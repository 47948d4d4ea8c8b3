"""The examples from which a network or boosted trees learn: each stock-day's formulas and label."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from paperdesk.formulas.language import Formula
from paperdesk.threads import in_threads, shares

from .features import EvalSample
from .params import FactorsParams

_FORMULAS_AT_ONCE = 32
_EXAMPLES_AT_ONCE = 10_000
_LEVELS = 127  # on each side of zero, in one byte
_MAX_RANK, _MAX_Z_SCORE = 3**0.5, 5.0


@dataclass(frozen=True)
class Examples:
    """Standardised formulas and labels. An input takes one byte, since the whole market has hundreds of millions."""

    codes: np.ndarray  # examples × formulas of int8, where a missing value is zero
    labels: np.ndarray
    unit: float  # the value of a code of 1
    columns: np.ndarray  # the formulas that are in use

    @classmethod
    def of(cls, samples: Sequence[EvalSample], formulas: Sequence[Formula], params: FactorsParams) -> Self:
        """Return the labelled stock-days of these samples, in order."""
        unit = (_MAX_RANK if params.ranked else _MAX_Z_SCORE) / _LEVELS
        labels = [sample.labels for sample in samples]
        codes = np.empty((sum(map(len, labels)), len(formulas)), np.int8)
        parts = np.split(codes, np.cumsum([len(each) for each in labels[:-1]], dtype=int))
        for sample, part in zip(samples, parts, strict=True):
            for first in range(0, len(formulas), _FORMULAS_AT_ONCE):
                batch = slice(first, first + _FORMULAS_AT_ONCE)
                _encode(sample, formulas[batch], unit, part[:, batch])
            sample.exposures.release()
        return cls(codes, np.concatenate(labels), unit, np.arange(len(formulas)))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def width(self) -> int:
        return len(self.columns)

    def only(self, examples: slice = slice(None), columns: np.ndarray | None = None) -> "Examples":
        """Return some of the examples, or of their formulas, without a copy."""
        columns = self.columns if columns is None else self.columns[columns]
        return Examples(self.codes[examples], self.labels[examples], self.unit, columns)

    def take(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the float32 inputs of these examples, as examples × formulas, and their labels."""
        codes = self.codes.take(indices, axis=0).take(self.columns, axis=1)
        return codes * np.float32(self.unit), self.labels[indices]

    def batches(self) -> list[np.ndarray]:
        """Return the indices of all the examples, in parts that are small enough to `take`."""
        return np.array_split(np.arange(len(self)), len(self) // _EXAMPLES_AT_ONCE + 1)


def _encode(sample: EvalSample, formulas: Sequence[Formula], unit: float, out: np.ndarray) -> None:
    """Write the codes of a sample's labelled stock-days into `out`, which is examples × formulas."""
    day_starts = np.append(0, sample.is_labelled.sum(axis=1).cumsum())
    by_formula = np.empty(out.shape[::-1], np.int8)

    def encode(number: int, days: slice, values: np.ndarray) -> None:
        levels = values[sample.is_labelled[days]] / np.float32(unit)
        by_formula[number, day_starts[days.start] : day_starts[days.stop]] = levels.round().clip(-_LEVELS, _LEVELS)

    def transpose(share: range) -> None:
        out[share.start : share.stop] = by_formula[:, share.start : share.stop].T

    sample.exposures.stream(formulas, encode, missing=0.0)
    in_threads(transpose, shares(len(out)))
