from collections import Counter

import numpy as np
import pytest

from paperdesk import InputError
from paperdesk.formulas.grammar import MAX_TOKENS, Grammar
from paperdesk.formulas.language import OPERATORS, PAPER_FEATURES, PAPER_OPERATORS, Formula, from_tokens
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
        tokens = [token.head if isinstance(token, Formula) else token for token in grammar.vocabulary]
        return {token for token, allowed in zip(tokens, grammar.legal(stack, 9), strict=True) if allowed}

    assert len(grammar.vocabulary) == 22 + 6 + 14 + 5 + 1
    assert len(legal("^")) == 6 + 14
    assert legal("^C") == set(PAPER_FEATURES)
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
        ("Ref($close, -1)", 12, "future. Did you mean 1?"),
        ("delay(close, -1.5)", 13, "future"),
        ("Max(close, -5)", 0, "future"),
        ("Max($close, 0)", 12, "all the bars so far"),
        ("SMA(close, 5)", 0, "Mean(x, d), the simple average (worldquant), or SMA(x, d, 1)"),
        ("SMA(close, 5, 6)", 14, "at most 1"),
        ("SMA(close, 300, 1)", 16, "more than 5,000 bars"),
        ("Quantile(close, 5, 80)", 19, "from 0 to 1"),
        ("Quantile(close, 5, low)", 19, "plain number"),
        ("low < close < high", 12, "chained"),
        ("low > 1 ? 2", 8, "no : after it"),
        ("2 close", 2, "missing before 'close'"),
        ("close + 1 / 0", 10, "not a finite number"),
        ("close)", 5, "no meaning"),
        ("1 + SEQUENCE", 4, "REGBETA"),
        ("Mean(FILTER(low, low > 1), 5)", 5, "both sides of REGBETA"),
        ("REGBETA(FILTER(low,cap), FILTER(high,low), 9)", 25, "same condition"),
        ("indneutralize(close, volume)", 21, "IndClass.industry"),
        ("low * SELF", 6, "where the data begins"),
        ("", 0, "Write a formula like"),
    ],
)
def test_a_fault_gets_a_caret_and_a_fix(text, place, words):
    with pytest.raises(InputError) as refusal:
        parse(text)
    assert words in str(refusal.value)
    assert refusal.value.__notes__ == [f"  {text}", f"  {' ' * place}^"]


def test_the_caret_counts_wide_characters_twice_and_control_characters_are_not_echoed():
    with pytest.raises(InputError, match="at character 7") as refusal:
        parse("市盈率 + \x1b[2J", ["市盈率"])
    assert refusal.value.__notes__ == ["  市盈率 +  [2J", f"  {' ' * 9}^"]


@pytest.mark.parametrize(
    "text",
    [
        "close+" * 10**6,
        "low+" * 2_000 + "low",
        "Abs(" * 60 + "close" + ")" * 60,
        "Abs(" * 900 + "close" + ")" * 900,
        "(" * 900 + "close" + ")" * 900,
        "-" * 1_900 + "low",
        "low^" * 1_900 + "low",
        "low?1:" * 1_500 + "low",
        "ts_zscore(" * 15 + "low" + ", 2)" * 15,  # written out, each level triples it
        "Mask(" + "Corr(" * 40 + "$close" + ", $close, 2)" * 40 + ", 'close')",
    ],
    ids=lambda text: text[:12],
)
def test_absurd_length_and_depth_are_refused(text):
    with pytest.raises(InputError, match=r"limit|nested"):
        parse(text)


def test_every_operator_round_trips_as_text_and_as_tokens():
    operands = tuple(map(Formula, ["close", "amount", "roe"]))
    for name, shape in OPERATORS.items():
        formula = Formula(name, operands[: shape.operands], 7 * shape.windowed, 0.5 * shape.has_parameter)
        assert parse(str(formula), ["roe"]) == formula == from_tokens(formula.tokens)
    assert parse("Quantile(low, 5, 0)").tokens == ["low", 0.0, 5, "Quantile"]


@pytest.mark.parametrize(("n", "m"), [(13, 2), (3, 1), (61, 2), (5, 5)])
def test_a_recursive_average_looks_back_until_its_weights_are_negligible(n, m):
    bars = parse(f"SMA(close, {n}, {m})").lookback
    assert (1 - m / n) ** (bars + 1) < 1e-9 < (1 - m / n) ** max(bars - 1, 0)
    assert parse(f"Rank(SMA(Ref(close, 4), {n}, {m}))").lookback == bars + 4
