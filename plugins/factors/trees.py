"""Gradient-boosted trees that combine formulas into one score, by the optional XGBoost."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from paperdesk import InputError
from paperdesk.extras import import_extra
from paperdesk.learning.model import WEIGHTS_MISMATCH, Model

from .examples import Examples
from .params import FactorsParams
from .tree_check import require_plain_trees

xgboost = import_extra("xgboost", "baselines", "Boosted trees")

_ROUNDS = 300
_BINS = 32
_SETTINGS = {"eta": 0.05, "max_depth": 6, "min_child_weight": 200, "subsample": 0.7, "colsample_bytree": 0.3}


class _Batches(xgboost.DataIter):
    """Gives XGBoost the examples in parts, so that they are never all in memory as floats."""

    def __init__(self, examples: Examples) -> None:
        super().__init__()
        self._examples = examples
        self.reset()

    def reset(self) -> None:
        self._left = iter(self._examples.batches())

    def next(self, input_data: Callable[..., None]) -> bool:
        if (indices := next(self._left, None)) is None:
            return False
        inputs, labels = self._examples.take(indices)
        input_data(data=inputs, label=labels)
        return True


class Trees:
    """One seed's boosted trees. Their inputs are formulas × stocks."""

    def __init__(self, booster: Any) -> None:
        self._booster = booster

    @classmethod
    def load(cls, model: Model, seed: int, inputs: int, params: FactorsParams) -> "Trees":
        saved = model.tensors.get(f"trees.{seed}", np.empty(0, np.uint8))
        require_plain_trees(saved, inputs)
        try:
            return cls(xgboost.Booster(model_file=bytearray(saved)))
        except ValueError:
            raise InputError(WEIGHTS_MISMATCH) from None

    @classmethod
    def fit(cls, examples: Examples, params: FactorsParams, seed: int, deadline: float) -> "Trees":
        """Return trees that were fitted on the squared error, for all their rounds or until the deadline."""
        matrix = xgboost.QuantileDMatrix(_Batches(examples), max_bin=_BINS)
        booster = xgboost.Booster(_SETTINGS | {"seed": seed, "base_score": 0, "max_bin": _BINS}, [matrix])
        for number in range(_ROUNDS):
            booster.update(matrix, number)
            if time.monotonic() > deadline:
                break
        return cls(booster.reset())

    def tensors(self, seed: int) -> dict[str, np.ndarray]:
        """Return the trees as UBJSON bytes, which hold no code."""
        return {f"trees.{seed}": np.frombuffer(self._booster.save_raw("ubj"), np.uint8)}

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        return self._booster.inplace_predict(inputs.T).astype(float)

    def contributions(self, inputs: np.ndarray) -> np.ndarray:
        parts = self._booster.predict(xgboost.DMatrix(inputs.T), pred_contribs=True, approx_contribs=True)
        return parts[:, :-1].T.astype(float)
