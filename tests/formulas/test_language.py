from collections import Counter

import numpy as np
import pytest

from paperdesk import InputError
from paperdesk.formulas.grammar import MAX_TOKENS, Grammar
from paperdesk.formulas.language import PAPER_OPERATORS, from_tokens
from paperdesk.formulas.parser import parse


def test_random_formulas_round_trip_as_text_and_as_tokens():
    formulas = Grammar().sample(500, np.random.default_rng(0)).formulas
    for formula in formulas:
        assert parse(str(formula)) == formula == from_tokens(formula.tokens)
        assert len(formula.tokens) < MAX_TOKENS
    uses = Counter(part.head for formula in formulas for part in formula.parts() if part.operands)
    assert uses.keys() == PAPER_OPERATORS.keys()
    assert len(PAPER_OPERATORS) == 22


def test_infix_and_case_are_only_spelling():
    assert str(parse(" -(CLOSE - 1.50) / mean(open,\n7) * 1e-7")) == (
        "Mul(Div(Mul(-1, Sub(close, 1.5)), Mean(open, 7)), 1e-07)"
    )
    assert parse("Corr(Ref(close, 5), Mean(volume, 3), 10)").lookback == 14


def test_the_masks_are_the_sources():
    grammar = Grammar(guided=False)

    def legal(stack):
        return {token for token, allowed in zip(grammar.vocabulary, grammar.legal(stack, 9), strict=True) if allowed}

    assert len(grammar.vocabulary) == 22 + 6 + 14 + 5 + 1
    assert len(legal("^")) == 6 + 14
    assert legal("^C") == set(grammar.features)
    assert {"SEP", "Log", 20} <= legal("^S") and not {"Add", "Mean"} & legal("^S")
    assert {"Add", "close"} <= legal("^SC") and not {"SEP", "Log", 20, 0.5} & legal("^SC")
    assert len(legal("^SW")) == len(legal("^CSW")) == 12
    assert legal("^SSW") - legal("^SW") == {"Cov", "Corr"}
    assert None in grammar.sample(20, np.random.default_rng(0)).formulas


@pytest.mark.parametrize(
    ("text", "place", "words"),
    [
        ("Maen(close, 5)", 0, "Did you mean 'Mean'?"),
        ("Mean(clsoe, 5)", 5, "Did you mean 'close'?"),
        ("Corr(close, 20)", 14, "takes 3 arguments, not 2. Write Corr(close, volume, 20)"),
        ("Log(close, 2)", 11, "takes 1 argument, not 2"),
        ("Ref(close, -5)", 11, "future. Did you mean 5?"),
        ("Mean(close, 2.5)", 12, "whole number"),
        ("Mean(close, 0)", 12, "1 or more"),
        ("Mean(close, open)", 12, "whole number"),
        ("Mean(Mean(close, 4000), 4000)", 24, "more than 5,000 bars"),
        ("Mean(5, 10)", 5, "only a number"),
        ("Mean(close, 5", 4, "never closed"),
        ("close @ open", 6, "no meaning"),
        ("close * 1e999", 8, "too large"),
        ("close + Std", 8, "is an operator"),
        ("close.real", 0, "no feature"),
        ("__import__(os)", 0, "no operator"),
        ("", 0, "Write a formula like"),
    ],
)
def test_a_fault_gets_a_caret_and_a_fix(text, place, words):
    with pytest.raises(InputError) as refusal:
        parse(text)
    assert words in str(refusal.value)
    assert refusal.value.__notes__ == [f"  {text}", f"  {' ' * place}^"]


@pytest.mark.parametrize(
    "text", ["close+" * 10**6, "Abs(" * 60 + "close" + ")" * 60, "(" * 900 + "close" + ")" * 900, "-" * 1_900 + "low"]
)
def test_absurd_length_and_depth_are_refused(text):
    with pytest.raises(InputError, match=r"limit|nested"):
        parse(text)
