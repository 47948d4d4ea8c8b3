"""Damaged formulas and files give a result or a clear error, and nothing else."""

import io

import numpy as np
import pandas as pd

from paperdesk import load_panel
from paperdesk.files.importing import import_files
from paperdesk.files.infer.hints import Hints
from paperdesk.formulas.language import FEATURES, OPERATORS
from paperdesk.formulas.parser import parse
from tests.files.vendors import FILES, content
from tests.hostile.fuzzing import fuzz, garbled
from tests.markets import bars_of
from tests.plugins.factors.markets import computed, panel_from, stocks

FORMULAS = [
    "Corr(close, Log(volume), 20)",
    "-Std(close / Ref(close, 1), 5) * 2.5",
    "(high - low) / Mean(vwap, 3)",
    "low",
]
FORMULA_SCRAPS = [*FEATURES, *OPERATORS, *"()+-*/,. 019_\n\0é'[", "1e308", "1e-320", "9" * 400, "0x1f", "1j", " if ",
                  " for x in ", " not ", "None", "True", "...", "**", "()", "(" * 250, "lambda", "4999"]  # fmt: skip
FILE_SCRAPS = [*(bytes([byte]) for byte in b',;\t| \n\r"\0\xff-.:/019eKT%'), b"\xef\xbb\xbf", b"1e999", b"1e308", b"-1",
               b"nan", b"0001-01-01", b"9999-12-31", b"1970-01-01 00:00:01", b" 25:61", b" 09:30", b"+99:00", b"9" * 40,
               b"close", b"time", b"Ticker", b"symbol", "万٣²".encode(), b"\x1b[2J", b"\n\n"]  # fmt: skip
MINUTES = "date,time,open,high,low,close,volume\n" + "".join(
    f"2024-01-16,{clock},10,11,9,10,500\n" for clock in ("0931", "0932", "1130", "1301", "1500")
)
TABLES = {
    "actions": "symbol,date,dividend,split,pay_date\nA,2016-01-05,0.5,2,2016-01-06\n",
    "securities": "symbol,name,listed,delisted,merged_into,merge_ratio,step\nA,Acme,2016-01-04,2016-01-06,B,1.5,1\n",
    "members": "index,symbol,joined,left\nX,A,2016-01-04,2016-01-06\nX,B,,\n",
    "series": "series,date,value,known_at\nS,2016-01-01,2.5,2016-01-04 09:30+08:00\n",
    "news": 'symbol,time,headline,received_at\n"A,B",2016-01-04 14:30Z,<b>Up</b> &amp; away,2016-01-04 15:00Z\n',
}


def test_formulas():
    panel = panel_from(stocks(0, 30, 3))

    def use(text):
        formula = parse(text)
        assert parse(str(formula)) == formula
        assert not np.isinf(computed(panel, formula)).any()

    fuzz("formulas", 2_000, lambda generator: garbled(generator, generator.choice(FORMULAS), FORMULA_SCRAPS), use)


def test_price_files(tmp_path):
    table = io.BytesIO()
    pd.read_csv(io.BytesIO(content("lots.csv"))).to_parquet(table, compression=None)
    samples = [(name, FILES[name][0], content(name)) for name in FILES]
    samples += [("A.csv", market, MINUTES.encode()) for market in ("us", "cn", "crypto")]
    samples += [("A.parquet", "cn", table.getvalue())]

    def make(generator):
        name, market, sound = generator.choice(samples)
        if name.endswith(".parquet"):  # any change of length would only break its footer
            damaged = bytearray(sound)
            damaged[generator.randrange(len(sound))] = generator.randrange(256)
            return name, market, bytes(damaged), 0
        return name, market, garbled(generator, sound, FILE_SCRAPS), generator.getrandbits(40)

    def use(case):
        name, market, damaged, number = case
        (tmp_path / name).write_bytes(damaged)
        closes = load_panel(tmp_path / name, market).bars["close"]
        assert (np.isnan(closes) | (closes > 0)).all()
        if number % 10 == 1:
            twice = [import_files([tmp_path / name], tmp_path / str(number), market, Hints(), False, lambda *_: None)
                     for _ in range(2)]  # fmt: skip
            assert (twice[1]["added"], twice[1]["differing"]) == (0, 0)

    fuzz("price files", 150, make, use)


def test_the_other_tables(tmp_path):
    def make(generator):
        name = generator.choice(list(TABLES))
        return name, garbled(generator, TABLES[name].encode(), FILE_SCRAPS)

    def use(case):
        name, damaged = case
        (folder := tmp_path / name).mkdir(exist_ok=True)
        (folder / "bars.parquet").write_bytes(bars)
        (folder / f"{name}.csv").write_bytes(damaged)
        load_panel(folder, "us", None, "X" if name == "members" else None, ["S"] * (name == "series"), news=True)

    bars = bars_of({"A": [10, 10, 9], "B": [5, 5, 5]}).to_parquet()
    fuzz("other tables", 60, make, use)
