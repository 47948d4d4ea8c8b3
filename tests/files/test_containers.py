"""Workbooks, compressed and Feather files, and Qlib folders."""

import gzip
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from paperdesk import load_panel
from paperdesk.errors import InputError
from paperdesk.files import limits

PRICES = pd.DataFrame(
    {"date": ["2021-06-01", "2021-06-02"], "open": 7.0, "high": 8.0, "low": 6.0, "close": [7.25, 7.5], "volume": 900}
)
TEXT = PRICES.to_csv(index=False)
OFFICE = "http://schemas.openxmlformats.org"


def write_workbook(path, **sheets):
    """Write the least that is a workbook. The first column's numbers are formatted as dates."""

    def cell(value, column):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{value}</t></is></c>'
        return f'<c s="{int(column == 0)}"><v>{value}</v></c>'

    links = "".join(
        f'<Relationship Id="{name}" Type="{OFFICE}/officeDocument/2006/relationships/worksheet" '
        f'Target="worksheets/{name}.xml"/>'
        for name in sheets
    )
    names = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
    with zipfile.ZipFile(path, "w") as book:
        book.writestr(
            "_rels/.rels",
            f'<Relationships><Relationship Id="a" Type="{OFFICE}/officeDocument/2006/relationships/officeDocument" '
            'Target="xl/workbook.xml"/></Relationships>',
        )
        space = f'xmlns:r="{OFFICE}/officeDocument/2006/relationships"'
        book.writestr("xl/workbook.xml", f"<workbook {space}><sheets>{names}</sheets></workbook>")
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        styles = '<xf numFmtId="0"/><xf numFmtId="14"/>'
        book.writestr("xl/styles.xml", f"<styleSheet><cellXfs>{styles}</cellXfs></styleSheet>")
        for name, rows in sheets.items():
            cells = "".join(f"<row>{''.join(cell(value, at) for at, value in enumerate(row))}</row>" for row in rows)
            book.writestr(f"xl/worksheets/{name}.xml", f"<worksheet><sheetData>{cells}</sheetData></worksheet>")


SHEET = [list(PRICES), [44_348, 7, 8, 6, 7.25, 900], [44_349, 7, 8, 6, 7.5, 900]]


def write_zstd(path):
    with pa.output_stream(path, compression="zstd") as stream:
        stream.write(TEXT.encode())


WRITERS = {
    **dict.fromkeys(
        ["KO.csv.gz", "KO.csv.bz2", "KO.CSV.XZ", "KO.zip", "KO.csv.zip"], lambda path: PRICES.to_csv(path, index=False)
    ),
    "KO.csv.zst": write_zstd,
    "KO.feather": PRICES.to_feather,
    "KO.xlsx": lambda path: write_workbook(path, notes=[["Saved on a Monday"]], prices=SHEET),
    "KO.xls": lambda path: PRICES.to_csv(path, sep="\t", index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_container_is_read_alone_and_in_a_folder_and_refused_when_cut_short(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    for place in (path, tmp_path):
        panel = load_panel(place, "us")
        assert (panel.symbols, panel.label(0), panel.bars["close"][:, 0].tolist()) == (
            ("KO",),
            "2021-06-01",
            [7.25, 7.5],
        )
    path.write_bytes(path.read_bytes()[:20])
    with pytest.raises(InputError, match=name):
        load_panel(path, "us")


def test_a_datasets_tables_may_be_packed_and_an_archive_beside_its_contents_is_passed_over(tmp_path):
    PRICES.assign(symbol="KO").to_csv(tmp_path / "bars.csv", index=False)
    (tmp_path / "bars.xlsx").write_text("an older copy")
    (tmp_path / "actions.csv.gz").write_bytes(gzip.compress(b"symbol,date,dividend\nKO,2021-06-02,0.1\n"))
    assert load_panel(tmp_path, "us").bars["dividend"][:, 0].tolist() == [0, 0.1]


def test_several_tables_in_one_container_are_refused(tmp_path):
    write_workbook(tmp_path / "two.xlsx", KO=SHEET, PEP=SHEET)
    with zipfile.ZipFile(tmp_path / "two.zip", "w") as archive:
        for name in ("KO.csv", "PEP.csv", "__MACOSX/._KO.csv"):
            archive.writestr(name, TEXT)
    for name, cause in (("two.xlsx", r"several sheets \(KO, PEP\)"), ("two.zip", "holds 2 files")):
        with pytest.raises(InputError, match=cause):
            load_panel(tmp_path / name, "us")


def test_a_file_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", 10_000)
    (tmp_path / "KO.csv.gz").write_bytes(gzip.compress(TEXT.encode() * 1_000))
    with pytest.raises(InputError, match="bytes once unpacked"):
        load_panel(tmp_path, "us")


def test_an_archive_with_a_damaged_directory_is_named_also_in_a_folder(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "KO.zip", "w") as archive:
        archive.writestr("KO.csv", TEXT)
    path.write_bytes(path.read_bytes().replace(b"PK\x01\x02", b"XX\x01\x02"))
    with pytest.raises(InputError, match=r"KO\.zip is damaged"):
        load_panel(tmp_path, "us")


def write_qlib(folder):
    """Write a stock that splits and is suspended, one that lists late, and an index."""
    for name in ("calendars", "instruments"):
        (folder / name).mkdir(parents=True)
    (folder / "calendars/day.txt").write_text("2021-06-01\n2021-06-02\n2021-06-03\n2021-06-04\n")
    (folder / "instruments/csi300.txt").write_text(
        "SH600009\t2021-06-01\t2021-06-02\nSZ000002\t2021-06-03\t2021-06-04\n"
    )
    for code, first, closes, factors in (
        ("sh600009", 0, [48.37, 48.52, np.nan, 24.3], [0.0207, 0.02070004, np.nan, 0.04140008]),
        ("sz000002", 2, [26.11, 26.2], [0.3, 0.3]),
        ("sh000300", 0, [5000] * 4, [1] * 4),
    ):
        (place := folder / "features" / code).mkdir(parents=True)
        fields = dict.fromkeys(["open", "high", "low", "close"], np.multiply(closes, factors))
        fields |= {"factor": factors, "volume": np.divide(500, factors), "amount": np.multiply(closes, 50)}
        fields["pe"] = np.arange(len(closes))
        for name, values in fields.items():
            np.array([first, *values], "<f4").tofile(place / f"{name}.day.bin")


@pytest.mark.parametrize("is_imported", [False, True])
def test_a_qlib_folder_gives_prices_as_traded_and_dated_members(cli, is_imported):
    write_qlib(Path("qlib"))
    if is_imported:
        assert cli("data import qlib --market cn --out data").code == 0
    path = "data" if is_imported else "qlib"
    assert load_panel(path, "cn").symbols == ("000002.SZ", "600009.SH")
    bars = load_panel(path, "cn", universe="CSI300").bars
    np.testing.assert_array_equal(bars["close"].T, [[np.nan, np.nan, 26.11, 26.2], [48.37, 48.52, np.nan, 24.3]])
    assert (bars["split"][:, 1].tolist(), bars["volume"][0, 1]) == ([1, 1, 1, 2], 50_000)
    assert bars["member"].T.tolist() == [[False, False, True, True], [True, True, False, False]]
    own = load_panel(path, "cn", fields=["PE"]).fields["PE"]
    np.testing.assert_array_equal(own.T, [[np.nan, np.nan, 0, 1], [0, 1, np.nan, 3]])


def test_a_qlib_file_that_outruns_the_calendar_is_refused(tmp_path):
    write_qlib(tmp_path)
    np.array([3, 1, 1], "<f4").tofile(tmp_path / "features/sz000002/close.day.bin")
    with pytest.raises(InputError, match=r"close\.day\.bin does not fit the calendar's 4 days"):
        load_panel(tmp_path, "cn")
