"""Builds the trees for operators of other dialects that have no kernel of their own, and folds constants."""

import math
import operator
from collections.abc import Callable

from .language import Formula

# These stand in a tree only until the operator that they are an argument of has been built.
SEQUENCE, INDUSTRY, FILTER = "<sequence>", "<industry>", "<filter>"

_CONDITIONS = frozenset({"Lt", "Le", "Eq", "Ne", "And", "Or"})
_QLIB_FLAT = 2e-5  # Qlib takes a window for flat up to this standard deviation
_ON_NUMBERS: dict[str, Callable[..., float]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "Power": math.pow,
    "SignedPower": lambda x, y: ((x > 0) - (x < 0)) * math.pow(abs(x), y),
    "Greater": max,
    "Less": min,
    "Abs": math.fabs,
    "Log": math.log,
    "Exp": math.exp,
    "Sign": lambda x: (x > 0) - (x < 0),
    "Lt": operator.lt,
    "Le": operator.le,
    "Eq": operator.eq,
    "Ne": operator.ne,
    "And": lambda x, y: bool(x and y),
    "Or": lambda x, y: bool(x or y),
}


class Unreadable(Exception):
    """Raised with the fault and its fix, for the parser to add the place: this `argument`, or else the name."""

    def __init__(self, fault: str, argument: int | None = None) -> None:
        super().__init__(fault)
        self.argument = argument


def node(head: str, *operands: Formula | float) -> Formula:
    """Return an operator without a window on its operands, or its result if they are all numbers."""
    parts = tuple([part if isinstance(part, Formula) else Formula(float(part)) for part in operands])
    if isinstance(parts[0].head, str):
        return Formula(head, parts)
    if head == "If":
        return parts[1] if parts[0].head else parts[2]
    if isinstance(parts[-1].head, str):
        return Formula(head, parts)
    try:
        value = float(_ON_NUMBERS[head](*[part.head for part in parts]))
    except (ArithmeticError, ValueError):
        value = math.nan
    if not math.isfinite(value):
        raise Unreadable(f"{Formula(head, parts)} is not a finite number. Change it.")
    return Formula(value)


def rolling(head: str, x: Formula, window: int) -> Formula:
    return Formula(head, (x,), window)


def is_condition(x: Formula) -> bool:
    return x.head in _CONDITIONS and bool(x.operands)


def count(condition: Formula, window: int) -> Formula:
    return rolling("Sum", condition if is_condition(condition) else node("Ne", condition, 0), window)


def sum_if(x: Formula, window: int, condition: Formula) -> Formula:
    return rolling("Sum", node("If", condition, x, 0), window)


def bars_since(extreme: str, x: Formula, window: int) -> Formula:
    """Return how many bars ago the window's `ArgMax` or `ArgMin` was, which is 0 for today."""
    return node("Sub", window, rolling(extreme, x, window))


def rolling_z_score(x: Formula, window: int) -> Formula:
    return node("Div", node("Sub", x, rolling("Mean", x, window)), rolling("Std", x, window))


def quantile(x: Formula, window: int, level: float) -> Formula:
    if not 0 <= level <= 1:
        raise Unreadable(f"a quantile lies from 0 to 1, and {level:g} does not. Write one like 0.8.", 2)
    return Formula("Quantile", (x,), window, level)


def exponential_decay(x: Formula, window: int, ratio: float) -> Formula:
    if not 0 < ratio <= 1:
        raise Unreadable(f"the ratio must be above 0 and at most 1, not {ratio:g}. Write one like 0.9.", 2)
    return Formula("DecayExp", (x,), window, ratio)


def recursive_average(x: Formula, n: int, m: float) -> Formula:
    if not 1e-9 < m / n <= 1:
        raise Unreadable("in SMA(x, n, m), today's weight m / n must be above 0 and at most 1. Change m.", 2)
    return Formula("SMA", (x,), n, m)


def qlib_ema(x: Formula, span: float) -> Formula:
    """Return Qlib's EMA, whose second argument is a span, or today's weight if it is under 1."""
    if 1e-9 < span < 1:
        return recursive_average(x, 2, 2 * span)
    if span % 1 or span < 1:
        raise Unreadable("this is a whole span of 1 or more, or a weight between 0 and 1. Write one like 20.", 1)
    return recursive_average(x, int(span) + 1, 2.0)


def unless_flat(head: str, window: int, *operands: Formula) -> Formula:
    """Return a rolling operator that is missing where an operand is flat over the window, as in Qlib."""
    result = Formula(head, operands, window)
    for operand in operands:
        result = _only_where(node("Lt", _QLIB_FLAT, rolling("Std", operand, window)), result)
    return result


def _only_where(condition: Formula, x: Formula) -> Formula:
    return node("Div", x, condition)  # a division by zero is missing


def industry_neutral(x: Formula, group: Formula) -> Formula:
    if group.head != INDUSTRY:
        raise Unreadable("the only groups are the data's industries. Write IndClass.industry here.", 1)
    return Formula("IndNeutralize", (x,))


def regression(on_operand: str, on_time: str, y: Formula, x: Formula, window: int = 0) -> Formula:
    """Return the operator `on_operand` of y and x, or `on_time` of y if x is SEQUENCE, which may give the window."""
    if x.head == SEQUENCE:
        window = window or x.window
        if window and x.window in (0, window):
            return rolling(on_time, y, window)
        raise Unreadable("a regression on time needs one window. Write REGBETA(close, SEQUENCE, 20).", 1)
    if not window:
        raise Unreadable("a regression needs a window. Write REGBETA(close, open, 20).", 1)
    if on_operand == "Beta" and y.head == x.head == FILTER:
        return _filtered_beta(y, x, window)
    return Formula(on_operand, (y, x), window)


def _filtered_beta(filtered_y: Formula, filtered_x: Formula, window: int) -> Formula:
    """Return the slope of y on x over those bars of the window that pass their filter."""
    (y, condition), (x, other_condition) = filtered_y.operands, filtered_x.operands
    if condition != other_condition:
        raise Unreadable("the two FILTERs keep different bars. Give them the same condition.", 1)
    bars = count(condition, window)

    def comoment(a: Formula, b: Formula) -> Formula:
        products = node("Mul", bars, sum_if(node("Mul", a, b), window, condition))
        return node("Sub", products, node("Mul", sum_if(a, window, condition), sum_if(b, window, condition)))

    return _only_where(node("Lt", 1, bars), node("Div", comoment(x, y), comoment(x, x)))


def on_series(series: Formula, x: Formula) -> Formula:
    """Return x with a series in place of `close`, which is Qlib's way to read an index."""
    if series.operands or not isinstance(series.head, str) or x.features != {"close"}:
        raise Unreadable("only the close of a series can be read. Write ChangeInstrument('CSI300', $close).")

    def replaced(part: Formula) -> Formula:
        return series if part.head == "close" else part._replace(operands=tuple(map(replaced, part.operands)))

    return replaced(x)
