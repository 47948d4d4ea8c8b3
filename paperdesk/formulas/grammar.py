"""Which token may come next, as a search writes a formula in reverse Polish order. The rules are AlphaGen's."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from .language import (
    BINARY,
    CONSTANTS,
    FEATURES,
    OPERATORS,
    PAIRED,
    ROLLING,
    UNARY,
    WINDOWS,
    Formula,
    Token,
    from_tokens,
)

LENGTH = 20  # the most tokens in a formula, its end included
END = "SEP"

# The stack is a text with a letter for each item: a Series, a Constant or a Window. A kind of token is the ways in
# which it may rewrite the stack's top. ^ is the bottom, and $ a finished formula.
_MOVES = {
    "feature": {"^": "^S", "S": "SS", "C": "CS"},
    "constant": {"^": "^C", "S": "SC"},
    "window": {"S": "SW"},
    "unary": {"S": "S"},
    "binary": {"SS": "S", "SC": "S", "CS": "S"},
    "extreme": {"SS": "S", "SC": "C", "CS": "C"},  # Greater and Less may well pick the constant every time
    "rolling": {"SW": "S"},
    "paired": {"SSW": "S"},
    "end": {"^S": "$"},
}
# The odds of each kind among the legal ones, which make all 22 operators about as common.
_ODDS = {
    "feature": 3,
    "constant": 1,
    "window": 14,
    "unary": 2,
    "binary": 8,
    "extreme": 4,
    "rolling": 12,
    "paired": 6,
    "end": 5,
}
_KINDS = {UNARY: "unary", BINARY: "binary", ROLLING: "rolling", PAIRED: "paired"}


class TokenBatch(NamedTuple):
    """Formulas as they were written. Arrays are drafts × LENGTH."""

    formulas: list[Formula | None]  # None if it was unfinished at the length limit
    tokens: np.ndarray  # each token's number in the vocabulary
    legal: np.ndarray  # and, in a third dimension, which tokens could have stood there
    real: np.ndarray  # False after the end


class Grammar:
    def __init__(
        self, features: Sequence[str] = FEATURES, windows: Sequence[int] = WINDOWS, guided: bool = True
    ) -> None:
        """If `guided`, a token is legal only while the formula can still be finished, and `prior` is not flat."""
        self.features = features
        self.vocabulary: tuple[Token, ...] = (END, *OPERATORS, *features, *CONSTANTS, *windows)
        self._kinds = [_kind_of(token) for token in self.vocabulary]
        self.prior = np.log([_ODDS[kind] / self._kinds.count(kind) for kind in self._kinds], dtype=np.float32) * guided
        self._guided = guided
        self.legal = cache(self._legal)

    def write(
        self, count: int, generator: np.random.Generator, prefer: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> TokenBatch:
        """`prefer` is given the unfinished drafts' tokens so far, and adds its logits to the prior."""
        tokens, real = np.zeros((count, LENGTH), np.int64), np.zeros((count, LENGTH), bool)
        legal = np.ones((count, LENGTH, len(self.vocabulary)), bool)
        stacks = ["^"] * count
        for step in range(LENGTH):
            if not (going := [draft for draft, stack in enumerate(stacks) if stack != "$"]):
                break
            legal[going, step] = allowed = np.array([self.legal(stacks[draft], LENGTH - step) for draft in going])
            logits = self.prior + (prefer(tokens[going, :step]) if prefer else 0)
            chosen = np.where(allowed, logits + generator.gumbel(size=allowed.shape), -np.inf).argmax(axis=1)
            tokens[going, step], real[going, step] = chosen, True
            for draft, token in zip(going, chosen.tolist(), strict=True):
                stacks[draft] = _after(stacks[draft], self._kinds[token])
        formulas = [
            from_tokens(self.vocabulary[token] for token in row[row > 0]) if stack == "$" else None
            for row, stack in zip(tokens, stacks, strict=True)
        ]
        return TokenBatch(formulas, tokens, legal, real)

    def _legal(self, stack: str, room: int) -> np.ndarray:
        following = {kind: _after(stack, kind) for kind in _MOVES}
        allowed = {kind for kind, after in following.items() if after and (not self._guided or _ends(after, room - 1))}
        if room == 1 and "end" in allowed:  # AlphaGen takes a formula that is whole at the limit
            allowed = {"end"}
        return np.array([kind in allowed for kind in self._kinds])


def _kind_of(token: Token) -> str:
    if not isinstance(token, str):
        return "window" if isinstance(token, int) else "constant"
    if token in OPERATORS:
        return "extreme" if token in ("Greater", "Less") else _KINDS[OPERATORS[token]]
    return "end" if token == END else "feature"


@cache
def _after(stack: str, kind: str) -> str:
    """Empty if the token may not stand here."""
    return next((stack.removesuffix(top) + new for top, new in _MOVES[kind].items() if stack.endswith(top)), "")


@cache
def _ends(stack: str, room: int) -> bool:
    """Whether so many tokens are enough to finish the formula."""
    if stack == "$" or len(stack.removesuffix("W")) > room + 1:  # a token takes off one item at most, and a window
        return stack == "$"
    return any(_ends(after, room - 1) for kind in _MOVES if (after := _after(stack, kind)))
