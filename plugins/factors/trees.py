"""The factors agent's baseline without mining: gradient-boosted trees on fixed formulas."""

import time
from collections.abc import Sequence

import numpy as np

from paperdesk import InputError
from paperdesk.extras import import_extra
from paperdesk.formulas.language import PAPER_FEATURES, Formula
from paperdesk.formulas.parser import parse

from .features import EvalSample
from .params import FactorsParams

xgboost = import_extra("xgboost", "baselines", "search = trees")

_ROUNDS = 300
_SETTINGS = {"eta": 0.03, "max_depth": 5, "min_child_weight": 100, "subsample": 0.7, "colsample_bytree": 0.5}
_LAGS, _WINDOWS = 60, (5, 10, 20, 40, 60)
_SUMMARIES = (
    "close / Ref(close, {})",
    "close / Mean(close, {})",
    "close / Max(high, {})",
    "Std(close / Ref(close, 1), {})",
    "Mean(high / low, {})",
    "Mean(close / open, {})",
    "volume / Mean(volume, {})",
    "Std(Log(volume), {})",
    "Corr(close, volume, {})",
    "Mean(close * volume, {})",
)


def tree_inputs(params: FactorsParams, features: Sequence[str]) -> list[Formula]:
    """Return the trees' formulas: rolling price and volume figures (60 lags unless `ranked`), and user fields."""
    texts = [summary.format(window) for summary in _SUMMARIES for window in _WINDOWS]
    if not params.ranked:  # as in the paper
        bases = {name: "volume" if name == "volume" else "close" for name in PAPER_FEATURES}
        texts = [f"Ref({name}, {lag}) / {base}" for name, base in bases.items() for lag in range(1, _LAGS + 1)]
    formulas = [f for f in map(parse, texts) if f.features <= set(features) and f.lookback <= params.reach]
    if not formulas:
        raise InputError(f"search = trees has no input that fits in reach = {params.reach}. Set it to {_LAGS} or more.")
    return [*formulas, *map(Formula, params.fields)]


def grow(sample: EvalSample, formulas: Sequence[Formula], seed: int, deadline: float) -> tuple[np.ndarray, int]:
    """Train boosted trees on a sample. Return them as UBJSON bytes, which hold no code, and their number."""
    tradable = sample.exposures.tradable
    examples = xgboost.QuantileDMatrix(sample.exposures.of(formulas)[:, tradable].T, sample.labels[:, 0][tradable])
    booster = xgboost.Booster(_SETTINGS | {"seed": seed, "base_score": 0}, [examples])
    for number in range(_ROUNDS):
        booster.update(examples, number)
        if time.monotonic() > deadline:
            break
    return np.frombuffer(booster.save_raw("ubj"), np.uint8), booster.num_boosted_rounds()


class Forest:
    """The boosted trees of several seeds. Their inputs are arrays whose first axis is the formula."""

    def __init__(self, grown: Sequence[np.ndarray], formulas: int) -> None:
        self._boosters = [xgboost.Booster(model_file=bytearray(trees)) for trees in grown]
        if any(booster.num_features() != formulas for booster in self._boosters):
            raise ValueError("The trees were grown on other formulas.")

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        cells = inputs.reshape(len(inputs), -1).T
        return np.array([booster.inplace_predict(cells).reshape(inputs.shape[1:]) for booster in self._boosters], float)

    def contributions(self, inputs: np.ndarray) -> np.ndarray:
        stocks = xgboost.DMatrix(inputs.T)
        parts = [booster.predict(stocks, pred_contribs=True, approx_contribs=True) for booster in self._boosters]
        return np.mean(parts, axis=0, dtype=float)[:, :-1].T
