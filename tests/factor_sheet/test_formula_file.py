import pytest

from paperdesk import InputError
from paperdesk.factor_sheet.formula_file import Entry, read_formula_file

TEXT = "# 我的因子，每行一个\n\n动量 = close / Ref(close, 20)  # 一个月\nStd(close, 5)\n"
ENTRIES = [Entry("close / Ref(close, 20)", "动量", 3), Entry("Std(close, 5)", None, 4)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "gbk"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_file_is_read_however_it_was_saved(tmp_path, encoding, line_end):
    (tmp_path / "f").write_bytes(TEXT.replace("\n", line_end).encode(encoding))
    assert read_formula_file(tmp_path / "f") == ENTRIES


@pytest.mark.parametrize(
    ("line", "label", "text"),
    [
        ("Alpha#101: (close - open) / high", "Alpha#101", "(close - open) / high"),
        ("my mom-20 := -close; // a note", "my mom-20", "-close"),
        ("vwap = amount / volume", "vwap", "amount / volume"),
        ("up = close > open ? 1 : 0", "up", "close > open ? 1 : 0"),
        ("up=(close=open)?1:0", "up", "(close=open)?1:0"),
        ("a\tMean(close, 5)", "a", "Mean(close, 5)"),
        ('a,"Mean(close, 5)",,', "a", "Mean(close, 5)"),
        ('"a b";"Mean(""my column"", 5)"', "a b", 'Mean("my column", 5)'),
        ("7. -1 * close", "7", "-1 * close"),
        ("7) close", "7", "close"),
        ('"Mean(close, 5)"', None, "Mean(close, 5)"),
        ('"a (1)";close', "a (1)", "close"),
        ('"$close-$open",', None, "$close-$open"),
        ('"close-open"', None, "close-open"),
        ("'Mean($close, 5)',", None, "Mean($close, 5)"),
        *((line, None, line) for line in ['"P/E"', '"open interest"']),
        *((line, None, line) for line in ["CLOSE=DELAY(CLOSE,1)?0:1", "close == open", "close >= open", "a ? b : c"]),
        *((line, None, line) for line in ["2. * close", "1. - close", "1.5 * close", '"a" / "b"', '"my column"']),
    ],
)
def test_a_label_is_told_from_a_formula(tmp_path, line, label, text):
    (tmp_path / "f").write_text(f"Name, Formula\n{line}")
    assert read_formula_file(tmp_path / "f") == [Entry(text, label, 2)]


@pytest.mark.parametrize(
    "table",
    [
        'name,formula,comment\nup,"Max(pe, 5)","a note, with (a comma"\ndown,-pe,',
        "id,Factor Name,Expression,IC\n1,up,Max(pe, 5),0.1\n2,down,-pe,0.2",
        'formula,name\n"Max(pe, 5)",up\n-pe,down',
        'sep=;\nMy alphas (2024)\n;\n"name";"formula"\n"up";"Max(pe, 5)"\n"down";"-pe"',
        ',formula\nup,"Max(pe, 5)"\ndown,-pe',
        "\t因子名称\t因子表达式\n\tup\tMax(pe, 5)\n\tdown\t-pe",
    ],
)
def test_a_table_is_read_by_its_headings(tmp_path, table):
    (tmp_path / "f").write_text(table, "utf-8")
    assert [entry[:2] for entry in read_formula_file(tmp_path / "f")] == [("Max(pe, 5)", "up"), ("-pe", "down")]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"# only this\n\n", "has no formulas"),
        (b"PK\3\4" + bytes(range(256)) * 9 + bytes(40), "not a text file"),
        (b"close\n" * 2_001, "2,001 formulas, which is past the limit"),
        (b" " * 10_000_001, "past the limit of 10,000,000 bytes"),
        (None, "cannot be read"),
    ],
    ids=range(5),
)
def test_what_is_no_file_of_formulas_is_refused(tmp_path, content, words):
    if content:
        (tmp_path / "f").write_bytes(content)
    with pytest.raises(InputError, match=words):
        read_formula_file(tmp_path / "f")
