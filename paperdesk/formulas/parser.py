"""Parses typed text, in any of the `dialects`, into a formula. Nothing in the text is ever run."""

import keyword
import math
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import NoReturn

from ..errors import InputError, suggest
from .dialects import ANY, DIALECTS, NUMBER, QLIB, SERIES, SPELLINGS, VALUE, choose_form, floors_windows
from .language import FEATURES, Formula
from .names import RESERVED, Names, describe_unknown_operator, usage
from .rewriting import FILTER, INDUSTRY, SEQUENCE, Unreadable, node, qlib_ema
from .source import END, Source, bare_name, is_name, is_number

MAX_CHARACTERS, MAX_PARTS, MAX_DEPTH, MAX_LOOKBACK = 10_000, 2_000, 50, 5_000

_MAX_OPEN = 150  # brackets and operators that are open at once, so that Python's own stack suffices
_EXAMPLE = "Write a formula like Corr(close, Log(volume), 20)."
_CHOICE, _OR, _AND, _COMPARISON, _SUM, _PRODUCT, _SIGN, _POWER = range(1, 9)  # from the loosest binding to the tightest
_INFIX = {
    sign: (binding, head)
    for binding, head, signs in [
        (_CHOICE, "If", "?"),
        (_OR, "Or", "|| | or Or OR"),
        (_AND, "And", "&& & and And AND"),
        (_COMPARISON, "Lt", "<"),
        (_COMPARISON, "Le", "<= ≤"),
        (_COMPARISON, "Gt", ">"),
        (_COMPARISON, "Ge", ">= ≥"),
        (_COMPARISON, "Eq", "== ="),
        (_COMPARISON, "Ne", "!= <> ≠"),
        (_SUM, "Add", "+"),
        (_SUM, "Sub", "-"),
        (_PRODUCT, "Mul", "* .*"),
        (_PRODUCT, "Div", "/ ./"),
        (_POWER, "Power", "^ ** .^"),
    ]
    for sign in signs.split()
}
_MIRRORED = {"Gt": "Lt", "Ge": "Le"}
_MISPLACED = {
    SEQUENCE: "SEQUENCE is only what a regression is on. Write REGBETA(close, SEQUENCE, 20).",
    INDUSTRY: "an industry is not a number. Write IndNeutralize(close, IndClass.industry).",
    FILTER: "FILTER works only on both sides of REGBETA. Write SUMIF(x, 20, condition) or condition ? x : 0.",
}


def parse(
    text: str,
    fields: Sequence[str] | None = (),
    dialect: str | None = None,
    series: Sequence[str] = (),
    benchmark: str | None = None,
) -> Formula:
    """Return the formula that a text spells. Names may be in any case.

    `fields` are the user's own columns that it may read. With None, any unknown name is taken for one.
    `series` are the data's series, and `benchmark` is the one that `benchmark_close` reads.
    `dialect` settles the operators on which the `DIALECTS` disagree. Without it, the formula's other names do.
    """
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"A formula of {len(text):,} characters is past the limit of {MAX_CHARACTERS:,}. Shorten it.")
    return _Parser(Source(text), Names(fields, series, benchmark), check_dialect(dialect)).parse()


def check_dialect(dialect: str | None) -> str | None:
    """Return a dialect's name in lower case, or None for none. Raise InputError if there is no such dialect."""
    if dialect and dialect.lower() not in DIALECTS:
        raise InputError(f"There is no dialect {dialect[:80]!r}. {suggest(dialect, DIALECTS)}")
    return dialect.lower() if dialect else None


def possible_fields(text: str) -> set[str]:
    """Return the names in a text that stand for the user's own columns wherever the data has such columns."""
    tokens = Source(text[:MAX_CHARACTERS]).tokens
    names = {bare_name(token) for token, after in pairwise(tokens) if after != "(" and is_name(token)}
    return {name for name in names if name.lower() not in RESERVED}


def is_field_name(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name) and name.lower() not in RESERVED


@cache
def _shorthand(text: str) -> Formula:
    return parse(text)


class _Parser:
    """Reads tokens from left to right by precedence climbing. A place is an index into the tokens."""

    def __init__(self, source: Source, names: Names, dialect: str | None) -> None:
        self._tokens, self._refuse, self._names = source.tokens, source.refuse, names
        self._dialects = frozenset({dialect}) if dialect else self._possible_dialects()
        self._place = 0
        self._leaves: dict[str, Formula] = {}
        self._windowed: list[tuple[Formula, int]] = []  # with the window's place, the innermost first
        self._arguments_only: list[tuple[Formula, int]] = []  # those of `_MISPLACED`, with their places

    def _possible_dialects(self) -> frozenset[str]:
        """Return the dialects that have all of the formula's names. Qlib's formulas, and no others, have a `$`."""
        dialects = ANY - QLIB
        for token, after in set(pairwise(self._tokens)):
            if token[0] == "$":
                return QLIB
            if token[0].isalpha():
                operator = SPELLINGS.get(token.lower()) if after == "(" else None
                dialects &= operator.dialects if operator else self._names.dialects(token)
        return dialects

    def parse(self) -> Formula:
        formula = self._expression(_CHOICE, 0)
        if self._tokens[self._place] != END:
            self._refuse_token()
        self._check_size(formula, 0)
        for part, place in self._arguments_only:
            if any(part is other for other in formula.parts()):
                self._refuse(place, _MISPLACED[str(part.head)])
        if formula.lookback > MAX_LOOKBACK:
            place = next((place for part, place in self._windowed if part.lookback > MAX_LOOKBACK), 0)
            self._refuse(place, f"it looks back over more than {MAX_LOOKBACK:,} bars. Use a shorter window.")
        return self._series(formula, 0)

    def _expression(self, loosest: int, depth: int) -> Formula:
        """Read an operand, and all the infix operators after it that bind at least as tightly as `loosest`."""
        if depth > _MAX_OPEN:
            self._refuse_depth(self._place)
        left, previous = self._operand(depth + 1), 0
        while (infix := _INFIX.get(self._tokens[self._place])) and infix[0] >= loosest:
            (binding, head), place = infix, self._place
            self._place += 1
            if binding == previous == _COMPARISON:
                self._refuse(place, "comparisons cannot be chained. Write a < b && b < c.")
            if binding == _CHOICE:
                operands = left, self._chosen_if_true(place, depth + 1), self._expression(_CHOICE, depth + 1)
            else:
                right = self._expression(_SIGN if binding == _POWER else binding + 1, depth + 1)
                operands = (right, left) if head in _MIRRORED else (left, right)
            try:
                left, previous = node(_MIRRORED.get(head, head), *operands), binding
            except Unreadable as fault:
                self._refuse(place, str(fault))
        return left

    def _chosen_if_true(self, question_mark: int, depth: int) -> Formula:
        chosen = self._expression(_CHOICE, depth)
        if self._tokens[self._place] != ":":
            self._refuse(question_mark, "this ? has no : after it. Write condition ? x : y.")
        self._place += 1
        return chosen

    def _operand(self, depth: int) -> Formula:
        place = self._place
        token = self._tokens[place]
        self._place += 1
        if token == "(":
            inside = self._expression(_CHOICE, depth)
            self._close(place)
            return inside
        if is_name(token):
            if self._tokens[self._place] == "(":
                return self._call(place, depth)
            if token not in self._leaves:
                self._leaves[token] = self._leaf(place)
            return self._leaves[token]
        if is_number(token):
            if not math.isfinite(number := float(token)):
                self._refuse(place, "this number is too large. Keep it under 1e308.")
            return Formula(number)
        if token in ("+", "-", "!", "~"):
            operand = self._expression(_SIGN, depth)
            return operand if token == "+" else node("Mul", -1, operand) if token == "-" else node("Eq", operand, 0)
        self._place = place
        return self._refuse_token()

    def _close(self, bracket: int) -> None:
        if self._tokens[self._place] == END:
            self._refuse(bracket, "this bracket is never closed. Add a ).")
        if self._tokens[self._place] != ")":
            self._refuse_token()
        self._place += 1

    def _leaf(self, place: int) -> Formula:
        try:
            meaning = self._names.read(self._tokens[place])
        except Unreadable as fault:
            self._refuse(place, str(fault))
        return self._noted(_shorthand(meaning) if isinstance(meaning, str) else meaning, place)

    def _noted(self, formula: Formula, place: int) -> Formula:
        if formula.head in _MISPLACED:
            self._arguments_only.append((formula, place))
        return formula

    def _call(self, place: int, depth: int) -> Formula:
        spelling = self._tokens[place].lower()
        if spelling not in SPELLINGS:
            self._refuse(place, describe_unknown_operator(self._tokens[place]))
        operator = SPELLINGS[spelling]
        arguments, places = self._arguments(depth)
        if spelling in ("regbeta", "changeinstrument", "mask"):  # these walk their operands' trees
            for argument, start in zip(arguments, places, strict=True):
                self._check_size(argument, start)
        try:
            if self._is_qlib_average(spelling, arguments):
                formula = qlib_ema(self._series(arguments[0], places[0]), float(arguments[1].head))
            elif form := choose_form(operator, arguments, self._dialects):
                formula = form.build(*map(self._argument, form.kinds, arguments, places))
            else:
                self._refuse_count(spelling, places)
        except Unreadable as fault:
            self._refuse(place if fault.argument is None else places[fault.argument], str(fault))
        if formula.window:
            self._windowed.append((formula, places[-1]))
        return self._noted(formula, place)

    def _is_qlib_average(self, spelling: str, arguments: list[Formula]) -> bool:
        """Return whether this is Qlib's Mean or EMA with today's weight, between 0 and 1, in place of a window."""
        if spelling not in ("mean", "ema") or self._dialects != QLIB or len(arguments) != 2:
            return False
        weight = arguments[1].head
        return not isinstance(weight, str) and 0 < weight < 1

    def _arguments(self, depth: int) -> tuple[list[Formula], list[int]]:
        """Read a call's brackets, and return the arguments and the place where each begins."""
        bracket, arguments, places = self._place, [], []
        self._place += 1
        while self._tokens[self._place] not in (")", END):
            places.append(self._place)
            arguments.append(self._expression(_CHOICE, depth))
            if self._tokens[self._place] != ",":
                break
            self._place += 1
        self._close(bracket)
        return arguments, places

    def _argument(self, kind: str, argument: Formula, place: int) -> Formula | float:
        if kind == VALUE:
            return argument
        if kind == SERIES:
            return self._series(argument, place)
        if kind != NUMBER:
            return self._window(argument.head, place)
        if isinstance(argument.head, str):
            self._refuse(place, "this argument is a plain number. Write one like 1 or 0.5.")
        return argument.head

    def _series(self, formula: Formula, place: int) -> Formula:
        if not isinstance(formula.head, str):
            self._refuse(place, f"{formula} is only a number. Use a feature: {', '.join(FEATURES)}.")
        return formula

    def _window(self, size: str | float, place: int) -> int:
        if not isinstance(size, str):
            if size >= 1 and (not size % 1 or floors_windows(self._dialects)):
                return int(min(size, 1e15))
            if size < 0:
                self._refuse(place, f"a window of {size:g} would look into the future. Did you mean {-size:g}?")
            if size > 1:
                fix = f"Write {int(size)}, or give --dialect worldquant, which rounds down."
                self._refuse(place, f"a window is a whole number of bars. {fix}")
            if not size and self._dialects == QLIB:
                fault = "Qlib's window of 0 is all the bars so far, which depends on where the data begins."
                self._refuse(place, f"{fault} Write one like 250.")
        return self._refuse(place, "a window is a whole number of bars, 1 or more. Write one like 20.")

    def _check_size(self, formula: Formula, place: int) -> None:
        """Refuse a tree that is too deep or too large. It goes level by level, so as to stop early on a huge one."""
        level, parts = [formula], 1
        for _ in range(MAX_DEPTH + 1):
            level = [operand for part in level for operand in part.operands]
            if not level:
                return
            if (parts := parts + len(level)) > MAX_PARTS:
                self._refuse(place, f"written out, it is past the limit of {MAX_PARTS:,} parts. Simplify it.")
        self._refuse_depth(place)

    def _refuse_depth(self, place: int) -> NoReturn:
        self._refuse(place, f"it is nested more than {MAX_DEPTH} deep. Simplify it.")

    def _refuse_count(self, spelling: str, places: list[int]) -> NoReturn:
        operator = SPELLINGS[spelling]
        counts = sorted({len(form.kinds) for form in operator.forms})
        place = places[counts[-1]] if len(places) > counts[-1] else self._place - 1
        takes = f"{' or '.join(map(str, counts))} {'argument' if counts == [1] else 'arguments'}"
        self._refuse(place, f"{operator.name} takes {takes}, not {len(places)}. Write {usage(spelling)}.")

    def _refuse_token(self) -> NoReturn:
        token = self._tokens[self._place]
        if token == END:
            fault = "it ends where a value should come."
        elif is_name(token) or is_number(token) or token == "(":
            fault = f"an operator or a comma is missing before {token[:80]!r}."
        else:
            fault = f"{token!r} has no meaning here."
        self._refuse(self._place, f"{fault} {_EXAMPLE}")
