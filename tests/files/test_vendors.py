"""Price files as their sources save them: what is read, what is assumed, and what is refused."""

import csv
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from paperdesk import InputError, load_panel
from paperdesk.files.dataset import read_dataset
from paperdesk.files.infer.hints import Hints
from paperdesk.market.symbols import symbols_in_names
from tests.files.vendors import DAYS, FILES, content

VALUES = ["open", "high", "low", "close", "volume"]
HEADER = "time,open,high,low,close,volume\n"


@pytest.fixture
def read(tmp_path):
    def read(text, market="us", name="A.csv", **hints):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        data = read_dataset(tmp_path / name, market, hints=Hints(**hints))
        return data.bars.sort_values(["symbol", "time"]), {key: each.value for key, each in data.assumed[name].items()}

    return read


@pytest.mark.parametrize("name", FILES)
def test_every_shape_gives_the_same_bars(read, name):
    market, symbol, _ = FILES[name]
    bars, assumed = read(content(name), market, name)
    assert bars[["symbol", "time", *VALUES]].to_numpy().tolist() == [
        [symbol, pd.Timestamp(d[0]), *d[1:6]] for d in DAYS
    ]
    assert "amount" not in bars or name == "index.csv" or bars["amount"].tolist() == [day[6] for day in DAYS]
    assert assumed["volume"] == ("lots" if name in ("lots.csv", "thousands.csv") else "shares")
    assert assumed["prices"] == ("adjusted" if name in ("flagged.csv", "SH#600002.txt") else "raw")


def test_they_read_as_one_folder_too(cli):
    Path("all").mkdir()
    for name in FILES:
        Path("all", name).write_bytes(content(name))
    shown = cli("data show all --market cn --json").json
    assert (shown["rows"], len(shown["symbols"]), shown["defects"]) == (39, 13, [])
    assert shown["assumed"]["lots.csv"]["volume"] == {"value": "lots", "because": "they fit the amounts"}
    assert max(map(len, cli("data show all --market cn").out.splitlines())) <= 80


# The market, the symbol, the sound rows, the oldest one's line, its cells from open to volume, and the volume's unit.
REAL = {
    "akshare_605001.csv": ("cn", "605001.SH", 1_364, 1, "24536", 100),
    "baostock_sh.600004.csv": ("cn", "600004.SH", 661, 1, "23457", 1),
    "tdx_SH600005.txt": ("cn", "600005.SH", 1_217, 2, "12345", 1),
    "tushare_600006.csv": ("cn", "600006.SH", 2_399, -1, "23459", 100),
    "netease163_399006_first1001lines.csv": ("cn", "399006.SZ", 1_000, -1, "6453a", 1),
    "yahoo_KO.csv": ("us", "KO", 1_258, 1, "12346", 1),
    "yfinance_multiheader_NQ.csv": ("us", "NQ=F", 989, 3, "42315", 1),
    "nasdaq_AAPL_HistoricalQuotes.csv": ("us", "AAPL", 20, -1, "34512", 1),
    "stooq_aapl_us_d.csv": ("us", "AAPL", 1_000, 1, "12345", 1),
    "metatrader_EURUSD_Daily.csv": ("us", "EURUSD", 1_000, 1, "12346", 0),
    "investing_Bitcoin_Historical_Data.csv": ("crypto", "BITCOIN", 1_500, -1, "23415", 1_000),
    "binance_BTCUSDT-1h-2024-10-28.csv": ("crypto", "BTCUSDT", 24, 0, "12345", 1),
    "cryptodatadownload_Binance_BTCUSDT_d.csv": ("crypto", "BTCUSDT", 1_000, -1, "34567", 1),
}


def test_the_real_files(cli, real_data):
    folder = real_data / "vendor-files"
    for name, (market, symbol, rows, line, places, unit) in REAL.items():
        cells = list(csv.reader((folder / name).read_text("ascii", "ignore").splitlines()))[line]
        *prices, volume = (float(re.sub("[$,K]", "", cells[int(place, 16)])) for place in places)
        time = pd.to_datetime(int(cells[0]), unit="ms") if len(cells[0]) == 13 else pd.Timestamp(cells[0])
        shown = cli(f"data show --market {market} --json", folder / name).json
        assert (shown["symbols"], shown["rows"]) == ([symbol], rows)
        assert pd.Timestamp(shown["first"]["time"]).timestamp() == time.timestamp()
        assert [shown["first"][key] for key in VALUES] == [*prices, pytest.approx(volume * unit) if unit else None]
    assert cli("data import --market crypto --out all --json", folder).json["files"] == 13
    direct, imported = load_panel(folder, "crypto"), load_panel("all", "crypto")
    assert direct.symbols == imported.symbols
    for field in (*VALUES, "split"):
        np.testing.assert_array_equal(direct.bars[field], imported.bars[field])
    # One source's hours, merged, are another's day.
    day = direct.bars[direct.clock["time"].searchsorted(pd.Timestamp("2024-10-28").timestamp())]
    merged, whole = (day[at] for at, symbol in enumerate(direct.symbols) if "BTCUSDT" in symbol)
    assert [merged[field] for field in VALUES] == pytest.approx([whole[field] for field in VALUES])


def minutes(*clocks):
    return HEADER + "".join(f"2024-07-16 {clock},10,11,9,10,100\n" for clock in clocks)


@pytest.mark.parametrize(
    ("market", "written", "hints", "zone", "opens"),
    [
        ("us", "13:30 13:31 19:59", {}, "UTC", "13:30 13:31 19:59"),
        ("us", "09:30 09:31 15:59", {}, "America/New_York", "13:30 13:31 19:59"),
        ("us", "09:31 09:32 16:00", {}, "America/New_York", "13:30 13:31 19:59"),
        ("us", "10:30 11:30 12:30 15:30 16:00", {}, "America/New_York", "13:30 14:30 15:30 18:30 19:30"),
        ("us", "04:00 04:01 12:00 19:59", {}, "America/New_York", "08:00 08:01 16:00 23:59"),
        ("us", "08:30 08:31 14:59", {"zone": "America/Chicago"}, "America/Chicago", "13:30 13:31 19:59"),
        ("cn", "09:30 09:31 09:32 11:30 13:01 15:00", {}, "Asia/Shanghai", "01:30 01:31 03:29 05:00 06:59"),
        ("cn", "10:30 11:30 14:00 15:00", {}, "Asia/Shanghai", "01:30 02:30 05:00 06:00"),
        ("cn", "09:30 09:31 13:00 14:59", {}, "Asia/Shanghai", "01:30 01:31 05:00 06:59"),
        ("crypto", "01:59:59 02:59:59", {"label": "close"}, "UTC", "01:00 02:00"),
    ],
)
def test_intraday_times_become_opens_in_utc(read, market, written, hints, zone, opens):
    bars, assumed = read(minutes(*written.split()), market, **hints)
    assert (assumed["zone"], " ".join(bars["time"].dt.strftime("%H:%M"))) == (zone, opens)
    assert bars["volume"].sum() == 100 * len(written.split())


BACKWARDS = "".join(f"2024-01-{day},{day + 1},{day + 1},{day},{day},5\n" for day in range(10, 25))


@pytest.mark.parametrize(
    ("text", "market", "flag", "first"),
    [
        (HEADER + "01/02/2024,1,2,1,2,3\n", "us", "--dates dmy", {"time": "2024-02-01"}),
        ("date;open;high;low;close\n2024-01-02;1.500;1.500;1.500;1.500\n", "us", "--decimal comma", {"close": 1_500}),
        (minutes("08:30", "08:31", "14:59"), "us", "--zone america/chicago", {"time": "2024-07-16T13:30:00Z"}),
        ("日期,开盘,最高,最低,收盘,成交量\n2024-01-02,1,2,1,2,3\n", "cn", "--volume lots", {"volume": 300}),
        ("1704153600,1,4,2,3,5\n", "crypto", "--columns time,low,high,open,close,volume", {"open": 2, "low": 1}),
        (BACKWARDS, "us", "--columns date,close,high,low,open,volume", {"open": 10, "close": 11}),
        (
            "Tag,Erst,Hoch,Tief,Ende,Nr\n2024-01-02,1,2,1,2,9\n",
            "us",
            "--columns date,open,high,low,close",
            {"close": 2},
        ),
    ],
)
def test_a_doubtful_file_is_refused_with_the_flag_that_settles_it(cli, text, market, flag, first):
    Path("A.csv").write_text(text, encoding="utf-8")
    assert cli(f"replay hold --data A.csv --market {market}").refused("paperdesk data import", flag.split()[0])
    assert cli(f"data import A.csv --market {market} --out data {flag}").code == 0
    assert cli(f"data show data --market {market} --json").json["first"].items() >= first.items()


def test_tick_counts_are_volume_only_on_request(read):
    text = "<DATE>,<OPEN>,<HIGH>,<LOW>,<CLOSE>,<TICKVOL>,<VOL>\n2024.01.02,1,2,1,2,77,0\n"
    assert "volume" not in read(text)[0]
    assert read(text, volume="ticks")[0]["volume"].tolist() == [77]


def test_each_symbol_has_its_own_unit(read):
    rows = "600000,2024-01-02,10,10,10,10,5,5000\n688001,2024-01-02,10,10,10,10,500,5000\n"
    assert read(f"code,date,open,high,low,close,volume,amount\n{rows}", "cn")[0]["volume"].tolist() == [500, 500]


def test_a_header_row_may_name_several_symbols(read):
    fields = ",".join(name for name in ("Close", "High", "Low", "Open") for _ in "AB")
    text = f"Price,{fields}\nTicker{',A,B' * 4}\nDate{',' * 8}\n2024-01-02,2,,2,,1,,1,\n2024-01-03,3,8,3,8,2,7,2,7\n"
    assert read(text)[0][["symbol", "open", "close"]].to_numpy().tolist() == [["A", 1, 2], ["A", 2, 3], ["B", 7, 8]]


def test_adjusted_prices_take_no_action_a_second_time(tmp_path):
    """The first 20 days traded at 20, before a split."""
    days, factor = pd.bdate_range("2024-03-01", periods=30), np.repeat([1, 2], [20, 10])
    prices = dict.fromkeys(VALUES[:4], 10) | {"volume": 100, "amount": 2_000 / factor, "adj_factor": factor}
    pd.DataFrame({"date": days, **prices}).to_csv(tmp_path / "600000.csv", index=False)
    (tmp_path / "actions.csv").write_text(f"symbol,date,split\n600000,{days[20].date()},2\n")
    assert set(load_panel(tmp_path, "cn").bars["split"].ravel()) == {1}
    assert len(read_dataset(tmp_path, "cn", hints=Hints(prices="raw")).actions) == 1


def test_each_file_of_a_folder_keeps_its_own_kind_of_adjustment(tmp_path):
    for name, column, values in (("A", "adj_close", (5, 5)), ("B", "pre_close", (10, 5))):
        rows = f"2024-01-02,10,10,10,10,{values[0]}\n2024-01-03,5,5,5,5,{values[1]}\n"
        (tmp_path / f"{name}.csv").write_text(f"date,open,high,low,close,{column}\n{rows}")
    assert load_panel(tmp_path, "us").bars["split"][1].tolist() == [2, 2]


def test_files_that_tell_different_histories_are_not_blended(tmp_path):
    for name, price in (("raw", 40), ("adjusted", 10)):
        rows = "".join(f"A,2024-01-0{day}{f',{price}' * 4}\n" for day in (2, 3, 4))
        (tmp_path / f"{name}.csv").write_text(f"symbol,date,open,high,low,close\n{rows}")
    with pytest.raises(InputError, match="both have A, but 3 of 3 shared closes differ"):
        load_panel(tmp_path, "us")


def test_intraday_intervals_are_not_mixed(tmp_path):
    for name, step in (("A", 1), ("B", 2)):
        (tmp_path / f"{name}.csv").write_text(minutes(*(f"14:{minute:02}" for minute in range(0, 60, step))))
    with pytest.raises(InputError, match=r"mixes 2m bars \(B.csv\)"):
        load_panel(tmp_path, "us")
    assert load_panel(tmp_path, "us", ["B"]).symbols == ("B",)


@pytest.mark.parametrize(
    ("market", "names", "symbols"),
    [
        ("us", "BRK-B|brk.b|D|DATA|BF_B|aapl.us|KO (1)|F_daily", "BRK-B BRK.B D DATA BF_B AAPL KO F"),
        ("us", "KO_2023|KO_2024|PEP_2023|PEP_2024", "KO KO PEP PEP"),
        ("us", "KO_raw|KO_adjusted", "KO_raw KO_adjusted"),
        ("us", "STOCK_0001|STOCK_2020|STOCK_2021", "STOCK_0001 STOCK_2020 STOCK_2021"),
        ("cn", "000001|600519_2023|600519_2024|sh000001|daily_000002_qfq",
         "000001.SZ 600519.SH 600519.SH 000001.SH 000002.SZ"),
        ("crypto", "Eth_USDT|BTC-USD|SOLUSDT-1h-2024-01|SOLUSDT-1h-2024-02", "ETH/USDT BTC/USD SOLUSDT SOLUSDT"),
    ],
)  # fmt: skip
def test_the_symbol_in_a_files_name(market, names, symbols):
    assert symbols_in_names([Path(f"{name}.csv") for name in names.split("|")], market) == symbols.split()


def flat_bars(times):
    return HEADER + "".join(f"{time},10,11,9,10,100\n" for time in times)


@pytest.mark.parametrize(("step", "days"), [("W-MON", "7"), ("BME", "3"), ("QS", "9")])
def test_bars_longer_than_a_day_are_refused(read, step, days):
    with pytest.raises(InputError, match=f"every {days}.*daily bars"):
        read(flat_bars(pd.date_range("2020-01-01", periods=20, freq=step)))


def test_a_stock_that_rarely_trades_is_still_daily(read):
    days = pd.bdate_range("2020-01-01", periods=300)[np.random.default_rng(0).random(300) < 0.1]
    assert list(read(flat_bars(days))[0]["time"]) == list(days)


@pytest.mark.parametrize(("first_hour", "zone"), [(14, "UTC"), (9, "America/New_York")])
def test_hourly_bars_may_begin_on_the_hour_before_the_open(read, first_hour, zone):
    bars, assumed = read(flat_bars(f"2024-01-{day} {first_hour + n:02}:00" for day in (10, 11) for n in range(7)))
    assert (assumed["zone"], assumed["label"], str(bars["time"].iloc[0])) == (zone, "open", "2024-01-10 14:00:00")


def test_the_date_stands_in_for_an_epoch_that_a_spreadsheet_rounded(read):
    saved = re.sub(r"\n\d{13}", "\n1.70502E+12", content("coins.csv").decode())
    assert list(read(saved, "crypto")[0]["time"]) == [pd.Timestamp(day[0]) for day in DAYS]


@pytest.mark.parametrize(
    ("name", "guesses"),
    [("yahoo_ABC.csv", ()), ("lots.csv", ()), ("flagged.csv", ()), ("ghi_us_d.csv", ("prices are raw",))],
)
def test_only_what_a_file_leaves_open_is_a_guess(tmp_path, name, guesses):
    (tmp_path / name).write_bytes(content(name))
    assert load_panel(tmp_path / name, FILES[name][0]).guesses == guesses


def test_commands_say_what_they_guessed_of_a_price_file(cli):
    minutes = pd.date_range("2024-01-10 09:31", "2024-01-10 11:30", freq="min")
    Path("600000.csv").write_text(flat_bars(minutes))
    said = "times are in Asia/Shanghai; a time is its bar's close; volume is in shares; prices are raw."
    for command in ("replay", "evaluate"):
        outcome = cli(f"{command} hold --data 600000.csv --market cn --json")
        assert outcome.json and said in " ".join(outcome.err.split())
    Path("bars.csv").write_text(flat_bars(day[0] for day in DAYS))
    assert not cli("replay hold --data bars.csv --market us").err


def test_dates_that_a_spreadsheet_has_partly_swapped_are_refused(read):
    days = pd.bdate_range("2020-01-01", periods=60)
    with pytest.raises(InputError, match="swapped"):
        read(flat_bars(f"{day:%Y-%d-%m}" if day.day <= 12 else f"{day:%m/%d/%Y}" for day in days))
    joined = [f"{day:%Y-%m-%d}" if day.month == 1 else f"{day:%m/%d/%Y}" for day in days]
    assert list(read(flat_bars(joined))[0]["time"]) == list(days)


def test_a_short_year_may_lie_in_the_sixties(read):
    assert list(read(flat_bars(["12/30/68", "1/2/69"]))[0]["time"].dt.year) == [1968, 1969]


def test_a_datasets_text_bars_stay_in_utc_whatever_hours_they_fit(cli):
    Path("data").mkdir()
    Path("data/bars.csv").write_text(minutes("09:31", "09:32", "16:00"))
    assert cli("data show data --market us --json").json["first"]["time"] == "2024-07-16T09:31:00Z"
