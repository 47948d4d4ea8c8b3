"""The formula language in bottleneck, py-alpha-lib and KunQuant, each as fast as we know how to make it."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial, reduce
from hashlib import sha256
from importlib.machinery import PathFinder
from importlib.metadata import distribution, version
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

import bottleneck as bn
import numpy as np
from numpy._core._multiarray_umath import __cpu_features__
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import correlate1d

from paperdesk.formulas.language import Formula

Features = Mapping[str, np.ndarray]
_BUILT = Path(__file__).with_name("__pycache__") / "kunquant"
_FULL_WINDOWS = 2  # py-alpha-lib's FLAG_STRICTLY_CYCLE
_LANES = 8 if __cpu_features__.get("AVX512F") else 4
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


@cache
def _alpha_lib() -> Any:
    """Returns py-alpha-lib's compiled module, since the thin wrappers around it do not import on Python 3.11."""
    folder = distribution("py-alpha-lib").locate_file("alpha/algo")
    spec: Any = PathFinder.find_spec("_algo", [str(folder)])
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def with_alpha_lib(formula: Formula, features: Features) -> Any:
    """Arrays are flat, one stock after another. The feature `industry` holds each stock's code."""
    alpha, stocks = _alpha_lib(), int(features["stocks"])
    alpha.set_ctx(groups=stocks, flags=_FULL_WINDOWS)

    def run(name: str, *arguments: Any) -> np.ndarray:
        out = np.empty_like(arguments[0])
        getattr(alpha, name)(out, *arguments)
        return out

    def scale(x: np.ndarray) -> np.ndarray:
        x = x.reshape(stocks, -1)
        return (x / np.nansum(abs(x), axis=0)).ravel()

    def neutralize(x: np.ndarray) -> np.ndarray:  # the library's own also ranks the result
        x, codes = x.reshape(stocks, -1), features["industry"]
        members = codes == np.arange(codes.max() + 1)[:, None]
        return (x - (members / members.sum(axis=1, keepdims=True) @ x)[codes]).ravel()

    tests = {"Lt": np.less, "Le": np.less_equal, "Eq": np.equal, "And": np.logical_and, "Or": np.logical_or}
    table: dict[str, Callable[..., np.ndarray]] = {
        **{name: _BOTTLENECK[name] for name in (*_ARITHMETIC, "Abs", "Log", "Greater", "Less")},
        **{name: lambda x, y, test=test: test(x, y).astype(float) for name, test in tests.items()},
        "If": np.where,
        "Sign": np.sign,
        "Power": np.power,
        "SignedPower": lambda x, y: np.sign(x) * abs(x) ** y,
        "Ref": partial(run, "ref"),
        "Delta": lambda x, d: x - run("ref", x, d),
        "Mean": partial(run, "ma"),
        "Sum": partial(run, "sum"),
        "Product": partial(run, "product"),
        "Max": partial(run, "hhv"),
        "Min": partial(run, "llv"),
        "Std": partial(run, "stddev"),
        "Cov": partial(run, "cov"),
        "Corr": partial(run, "corr2"),
        "DecayLinear": partial(run, "lwma"),
        "ArgMax": lambda x, d: d - run("hhvbars", x, d),
        "ArgMin": lambda x, d: d - run("llvbars", x, d),
        "TsRank": lambda x, d: run("rank", x, d) / d,
        "Rank": partial(run, "cc_rank"),
        "Scale": scale,
        "IndNeutralize": neutralize,
    }

    def compute(part: Formula) -> Any:
        if not part.operands:
            return features.get(part.head, part.head)
        return table[part.head](*map(compute, part.operands), *[part.window] * bool(part.window))

    return compute(formula)


class KunQuant:
    """Groups of formulas, each compiled as one function in float64, with KunQuant's fast running sums.

    Like the engine, it reads features that were laid out to suit it. Compiling takes minutes, so the result is kept.
    """

    def __init__(self, groups: Sequence[Sequence[Formula]], features: Features, output_layout: str) -> None:
        """Features are stocks × days. The layout "TS" answers with days × stocks, and its own "STs" is the fastest."""
        from KunQuant.runner import KunRunner

        self._groups, self._runner = groups, KunRunner
        self._executor, (stocks, self._days) = KunRunner.createSingleThreadExecutor(), features["close"].shape
        self._inputs = {name: x.reshape(-1, _LANES, self._days).swapaxes(1, 2).copy() for name, x in features.items()}
        shape = (self._days, stocks) if output_layout == "TS" else self._inputs["close"].shape
        self._outputs = np.empty((max(map(len, groups)), *shape))
        name = sha256(repr((groups, output_layout, version("kunquant"))).encode()).hexdigest()[:16]
        built = _BUILT / name / f"{name}.so"
        if not built.exists():
            _compile(groups, output_layout, name)
        self._library = KunRunner.Library.load(str(built))

    def run(self, number: int) -> np.ndarray:
        """Returns the values of a group's formulas."""
        group = self._groups[number]
        inputs = {name: self._inputs[name] for formula in group for name in formula.features}
        outputs = {f"out{index}": self._outputs[index] for index in range(len(group))}
        self._runner.runGraph(self._executor, self._library.getModule(f"f{number}"), inputs, 0, self._days, outputs)
        return self._outputs[: len(group)]


def _compile(groups: Sequence[Sequence[Formula]], output_layout: str, name: str) -> None:
    from KunQuant import Op
    from KunQuant.Driver import KunCompilerConfig
    from KunQuant.jit import cfake
    from KunQuant.Stage import Function

    table, functions = _kunquant_operators(), []

    def build(part: Formula) -> Any:
        if not part.operands:
            return Op.Input(part.head) if isinstance(part.head, str) else Op.ConstantOp(part.head)
        return table[part.head](*map(build, part.operands), *[part.window] * bool(part.window))

    for number, group in enumerate(groups):
        builder = Op.Builder()
        with builder:
            for index, formula in enumerate(group):
                Op.Output(build(formula), f"out{index}")
        options = {"no_fast_stat": "no_warn"}
        config = KunCompilerConfig(dtype="double", blocking_len=_LANES, output_layout=output_layout, options=options)
        functions.append((f"f{number}", Function(builder.ops), config))
    compiler = cfake.CppCompilerConfig(for_each=cfake.single_thread_compile)
    _BUILT.mkdir(parents=True, exist_ok=True)
    cfake.compileit(functions, name, compiler, str(_BUILT), keep_files=True, load=False)


def _kunquant_operators() -> dict[str, Callable[..., Any]]:
    from KunQuant import Op, ops

    def lag(x: Any, bars: int) -> Any:
        return ops.BackRef(x, bars) if bars else x

    def mad(x: Any, d: int) -> Any:
        mean = ops.WindowedAvg(x, d)
        return reduce(operator.add, (ops.Abs(lag(x, bars) - mean) for bars in range(d))) / d

    def ema(x: Any, d: int) -> Any:
        return reduce(operator.add, (lag(x, bars) * float(w) for bars, w in enumerate(_weights("EMA", d)[::-1])))

    def number(test: Any) -> Any:
        return ops.Select(test, Op.ConstantOp(1.0), Op.ConstantOp(0.0))

    def truth(x: Any) -> Any:
        return x.inputs[0]  # every condition in the benchmarks is a `number` of a test

    return {
        **{name: getattr(ops, name) for name in (*_ARITHMETIC, "Abs", "Log", "Sign", "DecayLinear")},
        "Greater": ops.Max,
        "Less": ops.Min,
        "Power": lambda x, y: x if y.attrs.get("value") == 1 else ops.Pow(x, y),
        "SignedPower": lambda x, y: ops.Sign(x) * ops.Pow(ops.Abs(x), y),
        "Lt": lambda x, y: number(ops.LessThan(x, y)),
        "Le": lambda x, y: number(ops.LessEqual(x, y)),
        "Eq": lambda x, y: number(ops.Equals(x, y)),
        "Or": lambda x, y: number(ops.Or(truth(x), truth(y))),
        "If": lambda test, x, y: ops.Select(truth(test), x, y),
        "Ref": lag,
        "Delta": lambda x, d: x - lag(x, d),
        "Mad": mad,
        "Mean": ops.WindowedAvg,
        "Sum": ops.WindowedSum,
        "Product": lambda x, d: ops.WindowedProduct(x, d) if d > 1 else x,
        "Max": ops.WindowedMax,
        "Min": ops.WindowedMin,
        "ArgMax": ops.TsArgMax,
        "ArgMin": ops.TsArgMin,
        "TsRank": lambda x, d: ops.TsRank(x, d) / d,
        "Std": ops.WindowedStddev,
        "Var": ops.WindowedVar,
        "WMA": lambda x, d: ops.DecayLinear(x, d - 1),
        "EMA": ema,
        "Med": lambda x, d: ops.WindowedQuantile(x, d, (d - 1) // 2 / (d - 1)),
        "Cov": lambda x, y, d: ops.WindowedCovariance(x, d, y),
        "Corr": lambda x, y, d: ops.WindowedCorrelation(x, d, y),
        "Rank": Op.Rank,
        "Scale": Op.Scale,
    }
