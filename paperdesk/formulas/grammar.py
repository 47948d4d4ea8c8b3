"""Samples valid formulas, one token at a time in reverse Polish order. The rules are AlphaGen's."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from .language import (
    CONSTANTS,
    CROSS_SECTIONAL,
    OPERATORS,
    PAPER_FEATURES,
    PAPER_OPERATORS,
    WINDOWS,
    Formula,
    Token,
    from_tokens,
)

MAX_TOKENS = 20  # the most tokens in a formula, its end included
END = "SEP"

# The stack is a string with a letter for each item: a Series, a Constant or a Window. ^ is its bottom, and $ a finished
# formula. For each kind of token, this maps each top of the stack that it may follow to what that top becomes.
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


class TokenBatch(NamedTuple):
    """A batch of sampled formulas with the tokens that spell them. Arrays are formulas × the most tokens allowed."""

    formulas: list[Formula | None]  # None if it was unfinished at the length limit
    tokens: np.ndarray  # each token's number in the vocabulary
    legal: np.ndarray  # a mask, in a third dimension, of the tokens that were allowed at each position
    mask: np.ndarray  # False after the end


class Grammar:
    """The vocabulary of formula tokens, with the rules and the prior odds for which token comes next."""

    def __init__(
        self,
        leaves: Sequence[Formula] = tuple(map(Formula, PAPER_FEATURES)),
        windows: Sequence[int] = WINDOWS,
        guided: bool = True,
        operators: Sequence[str] = tuple(PAPER_OPERATORS),
    ) -> None:
        """Build the vocabulary, in which each of the `leaves` is one token, whether it is a feature or a whole formula.

        If `guided`, every formula ends in time, and operators are about equally likely.
        """
        self.leaves, self.operators = leaves, operators
        self._leaves = frozenset(leaves)
        self.vocabulary: tuple[Token | Formula, ...] = (END, *operators, *leaves, *CONSTANTS, *windows)
        self._spellings = [token.tokens if isinstance(token, Formula) else [token] for token in self.vocabulary]
        self._kinds = [_kind_of(token) for token in self.vocabulary]
        log_odds = np.log([_ODDS[kind] / self._kinds.count(kind) for kind in self._kinds], dtype=np.float32)
        self.prior = log_odds if guided else np.zeros_like(log_odds)
        self._guided = guided
        self.legal = cache(self._legal)

    def sample(
        self, count: int, generator: np.random.Generator, prefer: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> TokenBatch:
        """Sample `count` formulas. `prefer` maps the unfinished ones' tokens so far to logits that add to the prior."""
        tokens, mask = np.zeros((count, MAX_TOKENS), np.int64), np.zeros((count, MAX_TOKENS), bool)
        legal = np.ones((count, MAX_TOKENS, len(self.vocabulary)), bool)
        stacks = ["^"] * count
        for step in range(MAX_TOKENS):
            unfinished = [sample for sample, stack in enumerate(stacks) if stack != "$"]
            if not unfinished:
                break
            allowed = np.array([self.legal(stacks[sample], MAX_TOKENS - step) for sample in unfinished])
            legal[unfinished, step] = allowed
            logits = self.prior + (prefer(tokens[unfinished, :step]) if prefer else 0)
            chosen = np.where(allowed, logits + generator.gumbel(size=allowed.shape), -np.inf).argmax(axis=1)
            tokens[unfinished, step], mask[unfinished, step] = chosen, True
            for sample, token in zip(unfinished, chosen.tolist(), strict=True):
                stacks[sample] = _next_stack(stacks[sample], self._kinds[token])
        formulas = [
            from_tokens(part for token in row[row > 0] for part in self._spellings[token]) if stack == "$" else None
            for row, stack in zip(tokens, stacks, strict=True)
        ]
        return TokenBatch(formulas, tokens, legal, mask)

    def branches(self, formula: Formula) -> Iterator[Formula]:
        """Yield the formula and each of its sub-formulas that is no constant, without looking inside the leaves."""
        if formula.features:
            yield formula
            for operand in () if formula in self._leaves else formula.operands:
                yield from self.branches(operand)

    def length(self, formula: Formula) -> int:
        """Return the number of tokens that spell a formula."""
        return 1 if formula in self._leaves else 1 + bool(formula.window) + sum(map(self.length, formula.operands))

    def _legal(self, stack: str, tokens_left: int) -> np.ndarray:
        kinds = frozenset(self._kinds)
        allowed = {kind for kind in kinds if _next_stack(stack, kind)}
        if self._guided:
            allowed = {kind for kind in allowed if _can_finish(_next_stack(stack, kind), tokens_left - 1, kinds)}
        if tokens_left == 1 and "end" in allowed:  # AlphaGen takes a formula that is whole at the limit
            allowed = {"end"}
        return np.array([kind in allowed for kind in self._kinds])


def _kind_of(token: Token | Formula) -> str:
    if isinstance(token, Formula):
        return "feature"
    if not isinstance(token, str):
        return "window" if isinstance(token, int) else "constant"
    if token == END:
        return "end"
    if token in ("Greater", "Less"):
        return "extreme"
    return "unary" if OPERATORS[token] == CROSS_SECTIONAL else OPERATORS[token].kind


@cache
def _next_stack(stack: str, kind: str) -> str:
    """Return the stack after a token of this kind, or an empty string if such a token is not allowed next."""
    return next((stack.removesuffix(top) + new for top, new in _MOVES[kind].items() if stack.endswith(top)), "")


@cache
def _can_finish(stack: str, tokens_left: int, kinds: frozenset[str]) -> bool:
    # A token takes at most one item and a window off the stack.
    if stack == "$" or len(stack.removesuffix("W")) > tokens_left + 1:
        return stack == "$"
    return any(_can_finish(after, tokens_left - 1, kinds) for kind in kinds if (after := _next_stack(stack, kind)))
