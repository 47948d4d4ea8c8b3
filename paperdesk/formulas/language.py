"""Formulas as trees, as text and as tokens. No operator looks forward."""

from collections.abc import Iterable, Iterator
from math import ceil, log, log1p
from typing import NamedTuple

PAPER_FEATURES = ("open", "close", "high", "low", "volume", "vwap")  # those of AlphaGen (Yu et al., 2023)
FEATURES = (*PAPER_FEATURES, "amount", "returns", "raw_volume", "cap")
PRICE_FEATURES = frozenset(PAPER_FEATURES) - {"volume"}
# The constants and windows that AlphaGen's search chooses from. A formula that the user types may have any.
CONSTANTS = tuple(sign * size for size in (0.01, 0.5, 1.0, 2.0, 5.0, 10.0, 30.0) for sign in (-1, 1))
WINDOWS = (10, 20, 30, 40, 50)


class Signature(NamedTuple):
    """The arguments that an operator takes: its operands, then a window if it is `windowed`, then any parameter."""

    kind: str  # its name in the grammar
    operands: int
    windowed: bool
    has_parameter: bool = False


UNARY, BINARY = Signature("unary", 1, False), Signature("binary", 2, False)
TERNARY = Signature("ternary", 3, False)
ROLLING, PAIRED = Signature("rolling", 1, True), Signature("paired", 2, True)
PARAMETRIC = Signature("parametric", 1, True, has_parameter=True)
CROSS_SECTIONAL = Signature("cross-sectional", 1, False)
PAPER_OPERATORS = {
    **dict.fromkeys(["Abs", "Log"], UNARY),
    **dict.fromkeys(["Add", "Sub", "Mul", "Div", "Greater", "Less"], BINARY),
    **dict.fromkeys(["Ref", "Delta", "Mean", "Sum", "Max", "Min", "Std", "Var", "Med", "Mad", "WMA", "EMA"], ROLLING),
    **dict.fromkeys(["Cov", "Corr"], PAIRED),
}
OPERATORS = {
    **PAPER_OPERATORS,
    **dict.fromkeys(["Sign", "Exp"], UNARY),
    **dict.fromkeys(["Power", "SignedPower", "Lt", "Le", "Eq", "Ne", "And", "Or"], BINARY),
    "If": TERNARY,
    **dict.fromkeys(["Product", "TsRank", "ArgMax", "ArgMin", "DecayLinear", "Skew", "Kurt"], ROLLING),
    **dict.fromkeys(["Slope", "Rsquare", "Resi", "Known"], ROLLING),
    **dict.fromkeys(["Beta", "Residual"], PAIRED),
    **dict.fromkeys(["Quantile", "DecayExp", "SMA"], PARAMETRIC),
    **dict.fromkeys(["Rank", "Scale", "ZScore", "Demean", "IndNeutralize"], CROSS_SECTIONAL),
}

SMA_TAIL = 1e-9  # the most weight that the bars beyond an SMA's lookback would have had

Token = str | float | int  # an operator or a feature; a constant or a parameter; a window


class Formula(NamedTuple):
    """A node of a formula's expression tree: an operator with its operands and window, a feature, or a constant."""

    head: str | float
    operands: tuple["Formula", ...] = ()
    window: int = 0
    parameter: float = 0.0

    def __str__(self) -> str:
        if not self.operands:
            if not isinstance(self.head, str):
                return repr(self.head).removesuffix(".0")
            return self.head if self.head.isidentifier() else f'"{self.head}"'
        arguments: list[Formula | int] = [*self.operands, self.window] if self.window else [*self.operands]
        if self._has_parameter:
            arguments.append(Formula(self.parameter))
        return f"{self.head}({', '.join(map(str, arguments))})"

    @property
    def _has_parameter(self) -> bool:
        return self.window > 0 and OPERATORS[str(self.head)].has_parameter

    def parts(self) -> Iterator["Formula"]:
        """Yield every sub-formula, with operands before their operator and the whole formula last."""
        for operand in self.operands:
            yield from operand.parts()
        yield self

    @property
    def features(self) -> set[str]:
        return {part.head for part in self.parts() if isinstance(part.head, str) and not part.operands}

    @property
    def fields(self) -> set[str]:
        """The names that the formula reads besides `FEATURES`: the user's own data columns, and series."""
        return self.features - set(FEATURES)

    @property
    def own_lookback(self) -> int:
        """The number of bars before the current one over which the outermost operator reads its operands."""
        if self.head == "SMA":
            weight = self.parameter / self.window
            return ceil(log(SMA_TAIL) / log1p(-weight)) if weight < 1 else 0
        return self.window if self.head in ("Ref", "Delta") else max(self.window - 1, 0)

    @property
    def lookback(self) -> int:
        """The number of bars before the current one that the formula reads."""
        longest = int(self.head == "returns")
        for operand in self.operands:
            if (bars := operand.lookback) > longest:
                longest = bars
        return longest + self.own_lookback if self.window else longest

    @property
    def tokens(self) -> list[Token]:
        """The formula's tokens in reverse Polish order: operands, any parameter, any window, and the operator."""
        tokens = [token for operand in self.operands for token in operand.tokens]
        if self._has_parameter:
            tokens.append(float(self.parameter))
        return [*tokens, self.window, self.head] if self.window else [*tokens, self.head]


def from_tokens(tokens: Iterable[Token]) -> Formula:
    """Return the formula that these tokens spell in reverse Polish order. They must spell exactly one."""
    stack, window = [], 0
    for token in tokens:
        if isinstance(token, int):
            window = token
            continue
        signature = OPERATORS.get(token) if isinstance(token, str) else None
        parameter = stack.pop().head if signature and signature.has_parameter else 0.0
        operands = [stack.pop() for _ in range(signature.operands if signature else 0)]
        stack.append(Formula(token, tuple(reversed(operands)), window, parameter))
        window = 0
    (formula,) = stack
    return formula
