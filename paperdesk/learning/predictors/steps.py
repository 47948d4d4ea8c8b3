"""The operations of a Predictor. Each maps examples × columns to the same, and treats every example alike and alone.

A stored step may be a stranger's, so `width_after` checks its arrays before anything is computed from them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.special import expit, softmax


class UnsupportedModel(Exception):
    """Raised for a model, or a part of one, that has no steps. Its message is a phrase that names it."""


def _require(is_sound: object) -> None:
    if not is_sound:
        raise ValueError("a step's arrays do not fit")


def _require_floats(shape: tuple[int, ...], *arrays: np.ndarray, are_bounds: bool = False) -> None:
    """Require 64-bit numbers of this shape, which may be infinite only if they `are_bounds`."""
    for array in arrays:
        _require(array.shape == shape and array.dtype == float)
        _require((~np.isnan(array) if are_bounds else np.isfinite(array)).all())


class Scale(NamedTuple):
    """Computes (x - shift) / divisor for each column."""

    shift: np.ndarray
    divisor: np.ndarray

    def width_after(self, width: int) -> int:
        _require_floats((width,), *self)
        _require(self.divisor.all())
        return width

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return (x - self.shift) / self.divisor


class Clip(NamedTuple):
    """Keeps each column between its bounds."""

    low: np.ndarray
    high: np.ndarray

    def width_after(self, width: int) -> int:
        _require_floats((width,), *self, are_bounds=True)
        _require(((self.low < np.inf) & (self.high > -np.inf)).all())
        return width

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return x.clip(self.low, self.high)


class Impute(NamedTuple):
    """Replaces NaN by its column's value."""

    values: np.ndarray

    def width_after(self, width: int) -> int:
        _require_floats((width,), self.values)
        return width

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(x), self.values, x)


class Linear(NamedTuple):
    """Computes x @ weights + bias."""

    weights: np.ndarray  # inputs × outputs
    bias: np.ndarray

    @classmethod
    def of(cls, weights: object, bias: object = 0.0) -> "Linear":
        """Return the step for weights as inputs × outputs, and a bias for each output or one for all."""
        matrix = np.array(weights, float, order="C")
        return cls(matrix, np.asarray(bias, float) + np.zeros(matrix.shape[1]))

    def width_after(self, width: int) -> int:
        _require_floats((width, self.bias.size), self.weights)
        _require_floats((self.bias.size,), self.bias)
        return self.bias.size

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return _product(np.array(x, order="C"), self.weights) + self.bias


@njit(cache=True)
def _product(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return x @ weights. BLAS would give a row other last bits in a batch of another size."""
    product = np.zeros((len(x), weights.shape[1]))
    for row in range(len(x)):
        for inner in range(len(weights)):
            for column in range(weights.shape[1]):
                product[row, column] += x[row, inner] * weights[inner, column]
    return product


_FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "identity": lambda x: x,
    "float32": lambda x: x.astype(np.float32).astype(float),
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "logistic": expit,
    "exp": np.exp,
    "softmax": lambda x: softmax(np.ascontiguousarray(x), axis=1),
}


class Function(NamedTuple):
    """Applies one of a few functions, which is stored as the bytes of its name."""

    name: np.ndarray

    @classmethod
    def named(cls, name: str) -> "Function":
        if name not in _FUNCTIONS:
            raise UnsupportedModel(f"the function {name}")
        return cls(np.array(list(name.encode()), np.uint8))

    def width_after(self, width: int) -> int:
        _require(self.name.ndim == 1 and self.name.tobytes().decode() in _FUNCTIONS)
        return width

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return _FUNCTIONS[self.name.tobytes().decode()](x)


class Tree(NamedTuple):
    """One decision tree, with an entry for each node. The root is the first, and a leaf has `left` below zero."""

    feature: np.ndarray
    threshold: np.ndarray  # a value up to this goes left
    missing_left: np.ndarray  # where NaN goes
    left: np.ndarray
    right: np.ndarray
    value: np.ndarray  # nodes × outputs


class Trees(NamedTuple):
    """Sums the leaves' values over decision trees, whose nodes are numbered through."""

    roots: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    missing_left: np.ndarray
    left: np.ndarray
    right: np.ndarray
    value: np.ndarray

    @classmethod
    def of(cls, trees: list[Tree]) -> "Trees":
        if not trees:
            raise UnsupportedModel("a model without trees")
        sizes = [len(tree.left) for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]], dtype=np.int64)
        nodes = Tree(*map(np.concatenate, zip(*trees, strict=True)))
        is_split, offsets = nodes.left >= 0, roots.repeat(sizes)
        left, right = (np.where(is_split, child + offsets, -1).astype(np.int32) for child in (nodes.left, nodes.right))
        feature = np.where(is_split, nodes.feature, 0).astype(np.int32)
        threshold = np.where(is_split, nodes.threshold, 0).astype(float)
        return cls(roots, feature, threshold, nodes.missing_left.astype(bool), left, right, nodes.value.astype(float))

    def width_after(self, width: int) -> int:
        size, nodes = self.left.size, np.arange(self.left.size)
        _require(
            all(each.shape == (size,) and each.dtype == np.int32 for each in (self.feature, self.left, self.right))
        )
        _require(self.missing_left.shape == (size,) and self.missing_left.dtype == bool and self.value.ndim == 2)
        _require(self.roots.ndim == 1 and self.roots.dtype == np.int64)
        _require_floats((size,), self.threshold, are_bounds=True)
        _require_floats((size, self.value.shape[1]), self.value)
        _require(((self.feature >= 0) & (self.feature < width)).all())
        # Each child comes after its parent and no node is reached twice, so a prediction visits a node at most once.
        splits = self.left >= 0
        _require((self.left > nodes)[splits].all() and (self.right > nodes)[splits].all())
        reached = np.concatenate([self.roots, self.left[splits], self.right[splits]])
        _require(size and np.array_equal(np.sort(reached), nodes))
        return self.value.shape[1]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return _leaf_sums(np.array(x, order="C"), *self)


@njit(cache=True)
def _leaf_sums(
    x: np.ndarray,
    roots: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    missing_left: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    value: np.ndarray,
) -> np.ndarray:
    sums = np.zeros((len(x), value.shape[1]))
    for root in roots:
        for row in range(len(x)):
            node = root
            while left[node] >= 0:
                number = x[row, feature[node]]
                goes_left = missing_left[node] if np.isnan(number) else number <= threshold[node]
                node = left[node] if goes_left else right[node]
            for output in range(value.shape[1]):
                sums[row, output] += value[node, output]
    return sums


Step = Scale | Clip | Impute | Linear | Function | Trees


def in_column(values: np.ndarray, column: int, columns: int) -> np.ndarray:
    """Return nodes × `columns` of zeros, with these values in one column: that of the class that a tree scores."""
    return np.outer(values, np.arange(columns) == column)


def shifted_by(bias: object) -> Scale:
    """Return the step that adds a number to each column."""
    shift = -np.ravel(np.asarray(bias, float))
    return Scale(shift, np.ones(len(shift)))


def expected_class(classes: object, columns: int) -> Linear:
    """Return the step from `columns` probabilities to the mean of the classes. One column is the second class's."""
    values = np.asarray(classes)
    if values.dtype.kind not in "biuf":
        raise UnsupportedModel("classes that are not numbers")
    values = values.astype(float)
    if columns == 1 and len(values) == 2:
        return Linear.of([[values[1] - values[0]]], values[0])
    return Linear.of(values[:, None])


def from_scores(classes: object, columns: int) -> list[Step]:
    """Return the steps from a classifier's log odds to the mean of its classes."""
    return [Function.named("logistic" if columns == 1 else "softmax"), expected_class(classes, columns)]
