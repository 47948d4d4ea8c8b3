"""What the text of each dialect parses to. `test_published` checks the values."""

import pytest

from paperdesk import InputError
from paperdesk.formulas.dialects import DIALECTS, SPELLINGS
from paperdesk.formulas.language import Formula
from paperdesk.formulas.names import usage
from paperdesk.formulas.parser import is_field_name, parse, possible_fields


def refusal(text, **options):
    with pytest.raises(InputError) as caught:
        parse(text, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("-close^2", "Mul(-1, Power(close, 2))"),
        ("close ** -low ^ 2 * 3", "Mul(Power(close, Mul(-1, Power(low, 2))), 3)"),
        ("close - low - .5 / 2. / open", "Sub(Sub(close, low), Div(0.25, open))"),
        ("close^(1/2) + 1_000.2_5", "Add(Power(close, 0.5), 1000.25)"),
        ("low < high || low > open && close = 1", "Or(Lt(low, high), And(Lt(open, low), Eq(close, 1)))"),
        ("low >= 1 & high <> 2 OR !close", "Or(And(Le(1, low), Ne(high, 2)), Eq(close, 0))"),
        ("low ? high ? 1 : 2 : open ? 3 : close - 4", "If(low, If(high, 1, 2), If(open, 3, Sub(close, 4)))"),
        ("1 > 2 ? low : high", "high"),
        ("(HIGH-LOW)./OPEN.*VOLUME", "Mul(Div(Sub(high, low), open), volume)"),
        ("\ufeffＭean（close，５）\u2212 1 × low \u2013 2；\r\n", "Sub(Sub(Mean(close, 5), Mul(1, low)), 2)"),
        ("Mean(close, 2 * 10,)", "Mean(close, 20)"),
        ("rank(close) + Rank($close, 5)", "Add(Rank(close), TsRank(close, 5))"),
        ("MAX(CLOSE, 3) + Max(close, 1)", "Add(Max(close, 3), Max(close, 1))"),
        ("MAX(RET, 0) + MIN(5, LOW) + max(low, high)", "Greater(returns, 0) + Less(5, low) + Greater(low, high)"),
        ("MAX(RET, -0.1) + MIN(RET, 1)", "Greater(returns, -0.1) + Less(returns, 1)"),
        ("min(adv5, 2.9)", "Min(Mean(volume, 5), 2)"),
        ("sum(delay(close, 1.9), 3.99)", "Sum(Ref(close, 1), 3)"),
        ("scale(indneutralize(cap, IndClass.sector), 2)", "Scale(IndNeutralize(cap)) * 2"),
        ("WMA(CLOSE, 5) + EMA(close, 5) + Med(rank(close), 4)", "WMA(close, 5) + EMA(close, 5) + Med(Rank(close), 4)"),
        ("WMA(DELAY(CLOSE, 1), 5)", "DecayExp(Ref(close, 1), 5, 0.9)"),
        ("WMA($close, 5) + Med($close, 4)", "DecayLinear(close, 5) / 5 + Quantile(close, 4, 0.5)"),
        ("EMA($close, 9) + Mean($change, 0.25)", "SMA(close, 10, 2) + SMA(returns, 2, 0.5)"),
        ("COUNT(CLOSE > OPEN, 5)", "Sum(Lt(open, close), 5)"),
        ("Count($close > $open, 5)", "Known(Lt(open, close), 5)"),
        ("REGBETA(LOW, SEQUENCE(6)) + REGRESI(LOW, SEQUENCE, 7)", "Slope(low, 6) + Resi(low, 7)"),
        ("CORR(TSMAX(LOW, 2), adv5, 3)", "Corr(Max(low, 2), Mean(volume, 5), 3)"),
    ],
)
def test_the_arguments_and_the_other_names_settle_the_meaning(text, meaning):
    formula = parse(text)
    assert formula == parse(meaning, dialect="paperdesk") == parse(str(formula))


@pytest.mark.parametrize(
    ("text", "readings"),
    [
        ("SMA(close, 5)", {"worldquant": "Mean(close, 5)"}),
        ("Max(close, 2.5)", {"worldquant": "Max(close, 2)", "gtja": "Greater(close, 2.5)"}),
        ("Min(close, -1)", {"gtja": "Less(close, -1)"}),
        ("Mean(close, 2.5)", {"worldquant": "Mean(close, 2)"}),
        ("Count(close, 5)", {"gtja": "Sum(Ne(close, 0), 5)", "qlib": "Known(close, 5)"}),
        ("EMA(RET, 5)", {"paperdesk": "EMA(returns, 5)", "qlib": "SMA(returns, 6, 2)"}),
        ("WMA(ts_max(low, 2), 5)", {"paperdesk": "WMA(Max(low, 2), 5)", "gtja": "DecayExp(Max(low, 2), 5, 0.9)"}),
    ],
)
def test_what_they_leave_open_needs_the_option(text, readings):
    message = refusal(text)
    assert "--dialect" in message
    for dialect, meaning in readings.items():
        assert str(parse(text, dialect=dialect)) == meaning


def test_the_option_outweighs_the_names():
    assert str(parse("Med($close, 4)", dialect="Paperdesk")) == "Med(close, 4)"
    assert "Did you mean 'qlib'" in refusal("close", dialect="qilb")


@pytest.mark.parametrize("dialect", [None, *DIALECTS])
def test_each_operators_example_parses_and_any_other_arguments_get_a_message(dialect):
    for spelling, operator in SPELLINGS.items():
        for arguments in ["", "1", "1, 2", "low, 0", "low, low", "1, low, 2", "low, 2, 1e300", "sequence, sector, 3"]:
            try:
                formula = parse(f"{spelling}({arguments})", dialect=dialect)
            except InputError as error:
                assert error.__notes__
            else:
                assert parse(str(formula)) == formula
        if dialect is None:
            assert parse(usage(spelling), series=["CSI300"]), operator.name


@pytest.mark.parametrize("name", ["cap", "returns", "ret", "TR", "adv20", "beta", "Rank", "sector", "OR", "市盈率"])
def test_a_users_column_wins_over_a_new_name(name):
    text = f"WMA({name}, 5) + Rank(close)"
    assert is_field_name(name) and possible_fields(text) == {name}
    column = Formula("WMA", (Formula(name),), 5)
    assert parse(text, [name]).operands[0] == column


def test_ret_stays_the_return_beside_a_column_called_returns():
    assert parse("RET", ["returns"]) == parse("close / Ref(close, 1) - 1")


def test_series_and_the_benchmark():
    series = ["CSI500", "000300.SH", "CSI500_open"]
    formula = parse("csi500 / BANCHMARKINDEXCLOSE", series=series, benchmark="000300.sh")
    assert str(formula) == 'Div(CSI500, "000300.SH")'
    assert parse(str(formula), series=series) == formula == parse(str(formula), fields=None)
    assert parse("BANCHMARKINDEXOPEN", series=series, benchmark="CSI500") == Formula("CSI500_open")
    assert str(parse("ChangeInstrument('CSI500', Ref($close, 1))", series=series)) == "Ref(CSI500, 1)"
    assert "only the close" in refusal("Mask($open, 'CSI500')", series=series)
    assert "--benchmark. The data's series are CSI500" in refusal("benchmark_close", series=series)
    assert "'SPY' is not a series" in refusal("benchmark_close", series=series, benchmark="SPY")
    assert "'000300.SH_open'" in refusal("benchmark_open", series=series, benchmark="000300.SH")


@pytest.mark.parametrize(
    "text",
    ["pe", "pb", "vwap5", "lot", "slow", "HMA(low, 5)", "DEMA(low, 5)", "ts_mad(low, 5)", "Log10(low)", "Cos(low)"],
)
def test_no_name_with_another_meaning_is_suggested(text):
    assert "Did you mean" not in refusal(text)


@pytest.mark.parametrize(
    ("text", "meant"),
    [("$volum", "volume"), ("return", "returns"), ("corelation(low, high, 5)", "correlation"), ("roee", "roe")],
)
def test_a_slip_of_the_fingers_is_corrected(text, meant):
    assert f"Did you mean {meant!r}?" in refusal(text, fields=["roe"])
