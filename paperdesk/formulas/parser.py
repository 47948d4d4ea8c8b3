"""Parses typed text into a formula. Python's grammar reads the text, and nothing in it is ever run."""

import ast
import keyword
import math
import re
import warnings
from collections.abc import Sequence
from typing import NoReturn

from ..errors import InputError, join_names, suggest
from ..files.columns import match_field
from .language import FEATURES, OPERATORS, Formula

MAX_CHARACTERS, MAX_DEPTH, MAX_LOOKBACK = 2_000, 50, 5_000

_EXAMPLE = "Corr(close, Log(volume), 20)"
_INFIX = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.Div: "Div"}
_SPELLINGS = {name.lower(): name for name in (*FEATURES, *OPERATORS)}
_CONTEXT_CHARACTERS = 36  # shown on each side of an error's position


def parse(text: str, fields: Sequence[str] | None = ()) -> Formula:
    """Return the formula that a text of calls, + - * / and brackets spells. Names may be in any case.

    `fields` are the user's own columns that it may read. With None, any unknown name is taken for one.
    """
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"A formula of {len(text):,} characters is past the limit of {MAX_CHARACTERS:,}. Shorten it.")
    return _Parser(re.sub(r"\s", " ", text).strip(), fields).parse()


class _Parser:
    def __init__(self, text: str, fields: Sequence[str] | None) -> None:
        self._text, self._fields = text, fields

    def parse(self) -> Formula:
        if stray := re.search(r"[^\w.,()+\-*/ ]", self._text):
            self._refuse_at(stray.start(), f"{stray[0]!r} has no meaning here. Write a formula like {_EXAMPLE}.")
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(self._text, mode="eval")
        except SyntaxError as error:
            fault = error.msg.split(". ")[0].split(";")[0]
            self._refuse_at((error.offset or len(self._text) + 1) - 1, f"{fault}. Write a formula like {_EXAMPLE}.")
        except (RecursionError, MemoryError):
            self._refuse_depth(0)
        return self._series(tree.body, 0)

    def _series(self, node: ast.expr, depth: int) -> Formula:
        formula = self._formula(node, depth)
        if not formula.features:
            self._refuse(node.col_offset, f"{formula} is only a number. Use a feature: {', '.join(FEATURES)}.")
        return formula

    def _formula(self, node: ast.expr, depth: int) -> Formula:
        if depth > MAX_DEPTH:
            self._refuse_depth(node.col_offset)
        match node:
            case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
                if not math.isfinite(value := float(str(number))):
                    self._refuse(node.col_offset, "this number is too large. Keep it under 1e308.")
                return Formula(value)
            case ast.Name(id=name):
                return Formula(self._feature(node, name))
            case ast.UnaryOp(op=ast.UAdd()):
                return self._formula(node.operand, depth + 1)
            case ast.UnaryOp(op=ast.USub()):
                operand = self._formula(node.operand, depth + 1)
                head = operand.head
                return Formula("Mul", (Formula(-1.0), operand)) if isinstance(head, str) else Formula(-head)
            case ast.BinOp(op=sign) if type(sign) in _INFIX:
                operands = self._formula(node.left, depth + 1), self._formula(node.right, depth + 1)
                return Formula(_INFIX[type(sign)], operands)
            case ast.Call(func=ast.Name(id=name), keywords=[]):
                return self._call(node, name, depth + 1)
        return self._refuse(node.col_offset, "this is not a formula. Use features, numbers, + - * / and operators.")

    def _feature(self, node: ast.expr, typed: str) -> str:
        name = _SPELLINGS.get(typed.lower(), typed)
        if name in OPERATORS:
            self._refuse(node.col_offset, f"{name} is an operator. Write {_usage(name)}.")
        if name in FEATURES or self._fields is None:
            return name
        if field := match_field(typed, self._fields):
            return field
        fields_hint = f" The data's own columns are {join_names(self._fields, 12)}." if self._fields else ""
        return self._refuse(node.col_offset, f"there is no feature {typed!r}. {suggest(typed, FEATURES)}{fields_hint}")

    def _call(self, node: ast.Call, typed: str, depth: int) -> Formula:
        name = _SPELLINGS.get(typed.lower(), typed)
        if name not in OPERATORS:
            self._refuse(node.col_offset, f"there is no operator {typed!r}. {suggest(typed, OPERATORS)}")
        signature = OPERATORS[name]
        count, expected = len(node.args), signature.operands + signature.windowed
        if count != expected:
            place = node.args[expected].col_offset if count > expected else (node.end_col_offset or 1) - 1
            noun = "arguments" if expected > 1 else "argument"
            self._refuse(place, f"{name} takes {expected} {noun}, not {count}. Write {_usage(name)}.")
        if not signature.windowed:
            return Formula(name, tuple(self._formula(operand, depth) for operand in node.args))
        *operands, last = node.args
        formula = Formula(name, tuple(self._series(operand, depth) for operand in operands), self._window(last, depth))
        if formula.lookback > MAX_LOOKBACK:
            self._refuse(last.col_offset, f"it looks back over more than {MAX_LOOKBACK:,} bars. Use a shorter window.")
        return formula

    def _window(self, node: ast.expr, depth: int) -> int:
        size = self._formula(node, depth).head
        if isinstance(size, str) or size % 1 or not size:
            self._refuse(node.col_offset, "a window is a whole number of bars, 1 or more. Write one like 20.")
        if size < 0:
            self._refuse(node.col_offset, f"a window of {size:g} would look into the future. Did you mean {-size:g}?")
        return int(size)

    def _refuse_depth(self, place: int) -> NoReturn:
        self._refuse(place, f"it is nested more than {MAX_DEPTH} deep. Simplify it.")

    def _refuse(self, byte_offset: int, fault: str) -> NoReturn:
        self._refuse_at(len(self._text.encode()[:byte_offset].decode()), fault)

    def _refuse_at(self, place: int, fault: str) -> NoReturn:
        before, after = self._text[:place], self._text[place:]
        if len(before) > _CONTEXT_CHARACTERS:
            before = "…" + before[-_CONTEXT_CHARACTERS:]
        if len(after) > _CONTEXT_CHARACTERS:
            after = after[:_CONTEXT_CHARACTERS] + "…"
        error = InputError(f"The formula, at character {place + 1}: {fault}")
        error.add_note(f"  {before}{after}")
        error.add_note(f"  {' ' * len(before)}^")
        raise error from None


def is_field_name(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name) and name.lower() not in _SPELLINGS


def _usage(name: str) -> str:
    signature = OPERATORS[name]
    operands = (Formula("close"), Formula("volume"))[: signature.operands]
    return str(Formula(name, operands, 20 if signature.windowed else 0))
