"""The formula language in bottleneck and numpy, and in KunQuant, each as fast as we know how to make it."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import bottleneck as bn
import numpy as np
from numpy._core._multiarray_umath import __cpu_features__
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import correlate1d

from paperdesk.formulas.language import Formula

Features = Mapping[str, np.ndarray]
_ARITHMETIC = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Div": operator.truediv}


def _weights(name: str, window: int) -> np.ndarray:
    """Oldest first."""
    weights = np.arange(window) if name == "WMA" else ((window - 1) / (window + 1)) ** np.arange(window)[::-1]
    return weights / weights.sum()


def _lagged(x: np.ndarray, lag: int) -> np.ndarray:
    return np.concatenate([np.full((len(x), lag), np.nan, x.dtype), x[:, :-lag]], axis=1)


def _weighted(name: str) -> Callable[[np.ndarray, int], np.ndarray]:
    return lambda x, d: correlate1d(x, _weights(name, d), mode="constant", cval=np.nan, origin=(d - 1) // 2)


def _mad(x: np.ndarray, d: int) -> np.ndarray:
    mean, total = bn.move_mean(x, d), np.full_like(x, np.nan)
    total[:, d - 1 :] = 0
    for values in np.moveaxis(sliding_window_view(x, d, axis=1), -1, 0):
        total[:, d - 1 :] += abs(values - mean[:, d - 1 :])
    return total / d


def _cov(x: np.ndarray, y: np.ndarray, d: int) -> np.ndarray:
    return (bn.move_mean(x * y, d) - bn.move_mean(x, d) * bn.move_mean(y, d)) * (d / (d - 1))


def _corr(x: np.ndarray, y: np.ndarray, d: int) -> np.ndarray:
    spread = bn.move_std(x, d, ddof=1) * bn.move_std(y, d, ddof=1)
    return _cov(x, y, d) / np.where(spread == 0, np.inf, spread)


_BOTTLENECK: dict[str, Callable[..., np.ndarray]] = {
    **_ARITHMETIC,
    "Abs": np.abs,
    "Log": np.log,
    "Greater": np.maximum,
    "Less": np.minimum,
    "Ref": _lagged,
    "Delta": lambda x, d: x - _lagged(x, d),
    "Med": bn.move_median,
    "Mad": _mad,
    "Mean": bn.move_mean,
    "Sum": bn.move_sum,
    "Max": bn.move_max,
    "Min": bn.move_min,
    "Std": lambda x, d: bn.move_std(x, d, ddof=1),
    "Var": lambda x, d: bn.move_var(x, d, ddof=1),
    "WMA": _weighted("WMA"),
    "EMA": _weighted("EMA"),
    "Cov": _cov,
    "Corr": _corr,
}


def with_bottleneck(formula: Formula, features: Features) -> Any:
    """Arrays are stocks × days, which suits it best."""
    if not formula.operands:
        return features.get(formula.head, formula.head)
    operands = [with_bottleneck(operand, features) for operand in formula.operands]
    result = _BOTTLENECK[formula.head](*operands, *[formula.window] * bool(formula.window))
    if formula.head in ("Div", "Log"):
        result[np.isinf(result)] = np.nan
    return result


def with_kunquant(formulas: Sequence[Formula], features: Features) -> Callable[[Formula], np.ndarray]:
    """Compiles each formula in float64, with its fast running sums, and returns what runs one.

    Like the engine, it reads features that were laid out to suit it, and answers with days × stocks.
    """
    from KunQuant import Op, ops
    from KunQuant.Driver import KunCompilerConfig
    from KunQuant.jit import cfake
    from KunQuant.runner import KunRunner
    from KunQuant.Stage import Function

    def lag(x: Any, bars: int) -> Any:
        return ops.BackRef(x, bars) if bars else x

    def mad(x: Any, d: int) -> Any:
        mean = ops.WindowedAvg(x, d)
        return reduce(operator.add, (ops.Abs(lag(x, bars) - mean) for bars in range(d))) / d

    def ema(x: Any, d: int) -> Any:
        return reduce(operator.add, (lag(x, bars) * float(w) for bars, w in enumerate(_weights("EMA", d)[::-1])))

    table = {
        "Add": ops.Add,
        "Sub": ops.Sub,
        "Mul": ops.Mul,
        "Div": ops.Div,
        "Abs": ops.Abs,
        "Log": ops.Log,
        "Greater": ops.Max,
        "Less": ops.Min,
        "Ref": lag,
        "Delta": lambda x, d: x - lag(x, d),
        "Mad": mad,
        "Mean": ops.WindowedAvg,
        "Sum": ops.WindowedSum,
        "Max": ops.WindowedMax,
        "Min": ops.WindowedMin,
        "Std": ops.WindowedStddev,
        "Var": ops.WindowedVar,
        "WMA": lambda x, d: ops.DecayLinear(x, d - 1),
        "EMA": ema,
        "Med": lambda x, d: ops.WindowedQuantile(x, d, (d - 1) // 2 / (d - 1)),
        "Cov": lambda x, y, d: ops.WindowedCovariance(x, d, y),
        "Corr": lambda x, y, d: ops.WindowedCorrelation(x, d, y),
    }

    def build(part: Formula) -> Any:
        if not part.operands:
            return Op.Input(part.head) if isinstance(part.head, str) else Op.ConstantOp(part.head)
        return table[part.head](*map(build, part.operands), *[part.window] * bool(part.window))

    lanes, functions = 8 if __cpu_features__.get("AVX512F") else 4, []
    for number, formula in enumerate(formulas):
        builder = Op.Builder()
        with builder:
            Op.Output(build(formula), "out")
        config = KunCompilerConfig(
            dtype="double", blocking_len=lanes, output_layout="TS", options={"no_fast_stat": "no_warn"}
        )
        functions.append((f"f{number}", Function(builder.ops), config))
    library = cfake.compileit(functions, "peer", cfake.CppCompilerConfig())
    executor, (stocks, days) = KunRunner.createSingleThreadExecutor(), features["close"].shape
    blocked = {name: values.reshape(-1, lanes, days).swapaxes(1, 2).copy() for name, values in features.items()}
    out = np.empty((days, stocks))

    def run(formula: Formula) -> np.ndarray:
        module, inputs = (
            library.getModule(f"f{formulas.index(formula)}"),
            {name: blocked[name] for name in formula.features},
        )
        KunRunner.runGraph(executor, module, inputs, 0, days, {"out": out})
        return out

    return run
