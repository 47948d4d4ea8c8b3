"""Rewrites a formula in terms of the kernels that compute it.

A new operator is named in `language.OPERATORS`. Then either `_lower` spells it with other operators, or it gets a
kernel: in `elementwise` without a window, in `rolling_statistics` if summaries of the window's parts can be merged, in
`window_scans` with any other window, and in `cross_sections` if it compares symbols.
"""

from functools import lru_cache

from .cross_sections import CROSS_SECTIONS
from .elementwise import ELEMENTWISE
from .language import Formula
from .rolling_statistics import MERGEABLE, MERGEABLE_IF_FULL
from .window_scans import SCANS

KERNELS = {**ELEMENTWISE, **MERGEABLE, **SCANS}
STRICT_KERNELS = {**KERNELS, **MERGEABLE_IF_FULL}  # for windows that must be full


@lru_cache(maxsize=4096)
def lowered(formula: Formula) -> Formula:
    """Return a tree with the formula's values, whose operators all are in KERNELS or CROSS_SECTIONS.

    Each of its windows is the number of bars that the kernel reads, the current one included.
    """
    if not formula.operands:
        return formula
    return _lower(formula._replace(operands=tuple(map(lowered, formula.operands))))


def _lower(node: Formula) -> Formula:
    x, y = node.operands[0], node.operands[-1]

    def rolling(name: str) -> Formula:
        return Formula(name, (x,), node.window)

    match node.head:
        case "Ref" | "Delta":
            return node._replace(window=node.own_lookback + 1)
        case "SMA":
            return node._replace(window=node.own_lookback + 1, parameter=node.parameter / node.window)
        case "EMA":
            return node._replace(head="DecayExp", parameter=(node.window - 1) / (node.window + 1))
        case "TsRank":
            return node._replace(operands=(x, rolling("Known")))
        case "Mad" | "Skew" | "Kurt":
            return node._replace(operands=(x, rolling("Mean"), rolling("Known")))
        case "ArgMax" | "ArgMin":
            return Formula("Place", (x, rolling(str(node.head).removeprefix("Arg"))), node.window)
        case "Power":
            return _power(x, y)
        case "SignedPower":
            return Formula("Mul", (Formula("Sign", (x,)), _power(Formula("Abs", (x,)), y)))
        case "Rank" if x.head == "Rank" and x.operands:
            return x
        case _:
            return node


def _power(base: Formula, exponent: Formula) -> Formula:
    """Return a tree for the power, which for the usual exponents avoids the slow kernel of any power."""
    if exponent.head == 0.5:
        return Formula("Sqrt", (base,))
    if exponent.head == 1:
        return base
    if exponent.head in (2, 4):
        return Formula("Square", (_power(base, Formula(float(exponent.head) / 2)),))
    return Formula("Power", (base, exponent))


def is_cross_sectional(node: Formula) -> bool:
    return bool(node.operands) and node.head in CROSS_SECTIONS


def has_cross_section(node: Formula) -> bool:
    return is_cross_sectional(node) or any(map(has_cross_section, node.operands))


def bars_back(node: Formula, operand: int) -> int:
    """Return how many bars before the current one a lowered node reads of one of its operands, counted from 0."""
    return max(node.window - 1, 0) if operand == 0 or node.head in MERGEABLE else 0
