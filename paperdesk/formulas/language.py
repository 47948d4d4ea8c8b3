"""Formulas as trees, as text and as tokens. The operators are AlphaGen's (Yu et al., 2023), and none looks forward."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

FEATURES = ("open", "close", "high", "low", "volume", "vwap")
PRICE_FEATURES = frozenset(FEATURES) - {"volume"}
# Those that the source searches. A typed formula may have any.
CONSTANTS = tuple(sign * size for size in (0.01, 0.5, 1.0, 2.0, 5.0, 10.0, 30.0) for sign in (-1, 1))
WINDOWS = (10, 20, 30, 40, 50)


class Shape(NamedTuple):
    """What an operator takes."""

    operands: int
    windowed: bool


UNARY, BINARY, ROLLING, PAIRED = Shape(1, False), Shape(2, False), Shape(1, True), Shape(2, True)
OPERATORS = {
    **dict.fromkeys(["Abs", "Log"], UNARY),
    **dict.fromkeys(["Add", "Sub", "Mul", "Div", "Greater", "Less"], BINARY),
    **dict.fromkeys(["Ref", "Delta", "Mean", "Sum", "Max", "Min", "Std", "Var", "Med", "Mad", "WMA", "EMA"], ROLLING),
    **dict.fromkeys(["Cov", "Corr"], PAIRED),
}

Token = str | float | int  # an operator or a feature; a constant; a window


class Formula(NamedTuple):
    head: str | float  # an operator, a feature or a constant
    operands: tuple["Formula", ...] = ()
    window: int = 0

    def __str__(self) -> str:
        if not self.operands:
            return self.head if isinstance(self.head, str) else repr(self.head).removesuffix(".0")
        return f"{self.head}({', '.join(map(str, [*self.operands, self.window] if self.window else self.operands))})"

    def parts(self) -> Iterator["Formula"]:
        """Every sub-formula, operands first and itself last."""
        for operand in self.operands:
            yield from operand.parts()
        yield self

    @property
    def features(self) -> set[str]:
        return {part.head for part in self.parts() if isinstance(part.head, str) and not part.operands}

    @property
    def fields(self) -> set[str]:
        """The features that are the user's own columns."""
        return self.features - set(FEATURES)

    @property
    def reach(self) -> int:
        """How many bars before today it reads."""
        own = self.window if self.head in ("Ref", "Delta") else max(self.window - 1, 0)
        return own + max((operand.reach for operand in self.operands), default=0)

    @property
    def tokens(self) -> list[Token]:
        """In reverse Polish order."""
        return [token for part in self.parts() for token in ((part.window, part.head) if part.window else (part.head,))]


def from_tokens(tokens: Iterable[Token]) -> Formula:
    """The tokens must spell one whole formula."""
    stack, window = [], 0
    for token in tokens:
        if isinstance(token, int):
            window = token
            continue
        count = OPERATORS[token].operands if token in OPERATORS else 0
        operands = [stack.pop() for _ in range(count)]
        stack.append(Formula(token, tuple(reversed(operands)), window))
        window = 0
    (formula,) = stack
    return formula
