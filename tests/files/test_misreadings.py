"""Columns, names and times that would change a result if they were ignored or misread."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from paperdesk import load_panel
from paperdesk.errors import InputError
from paperdesk.files.dataset import read_dataset
from paperdesk.files.infer.hints import Hints
from paperdesk.files.order_files import read_order_file
from paperdesk.market.symbols import canonical_symbol, symbols_in_names
from tests.daemon.helpers import assert_same_books, configure, save
from tests.markets import bars_of

DAYS = ["2022-05-02", "2022-05-03", "2022-05-04", "2022-05-05"]


def write(path, closes, days=DAYS, **columns):
    prices = dict.fromkeys(["open", "high", "low", "close"], closes)
    pd.DataFrame({"date": days[: len(closes)], **prices, **columns}).to_csv(path, index=False)
    return path


@pytest.mark.parametrize(
    "columns",
    [
        {"divCash": [0, 0, 0, 0.5], "splitFactor": [1, 3, 1, 1]},
        {"7. dividend amount": [0, 0, 0, 0.5], "8. split coefficient": [1, 3, 1, 1]},
        {"Dividends": [0, 0, 0, 0.5], "Stock Splits": [0, 3, 0, 0]},
        {"Ex-Dividend": ["", "", "", "$0.50"], "Split Ratio": ["", "3-for-1", "", ""]},
    ],
)
def test_actions_in_a_price_file_count_once_also_after_an_import(cli, columns):
    Path("files").mkdir()
    write("files/KO.csv", [60, 20, 20, 19.5], **columns)
    Path("files/actions.csv").write_text("symbol,date,dividend\nKO,2022-05-05,0.5\n")
    assert cli("data import files --market us --out data").code == 0
    for path in ("files/KO.csv", "files", "data"):
        bars = load_panel(path, "us").bars[:, 0]
        assert (bars["split"].tolist(), bars["dividend"].tolist()) == ([1, 3, 1, 1], [0, 0, 0, 0.5])


def test_an_import_says_what_the_checks_find_in_each_symbol(cli):
    Path("files").mkdir()
    write("files/KO.csv", [60, 60], dividend=[0, 20])
    write("files/PEP.csv", [30, 30], split=[1, 3])
    outcome = cli("data import files --market us --out data --json")
    (refusal,), (repair,) = outcome.json["refusals"], outcome.json["inconsistencies"]
    assert refusal.startswith("actions, KO 2022-05-03: a dividend of 20")
    assert [repair] == cli("data show data --market us --symbols PEP --json").json["inconsistencies"]
    assert "will be refused" in outcome.err


def test_yfinances_adjusted_history_takes_no_dividends_and_an_unreadable_action_is_refused(tmp_path):
    actions = {"Dividends": [0, 0, 0.4, 0], "Stock Splits": 0}
    panel = load_panel(write(tmp_path / "KO.csv", [59.6137, 59.8123, 60, 60.1], **actions), "us")
    assert not panel.bars["dividend"].any()
    with pytest.raises(InputError, match="line 3: split 'yes'"):
        load_panel(write(tmp_path / "KO.csv", [60, 30], split=["", "yes"]), "us")


def test_a_column_that_may_hold_actions_is_never_passed_over_in_silence(tmp_path):
    path = write(tmp_path / "KO.csv", [60, 60], dividend_per_lot=[0, 40], dividend_yield=0.03)
    assert "the column 'dividend_per_lot' is no action" in load_panel(path, "us").guesses
    assert load_panel(write(path, [60, 60], split=["train", "test"]), "us").bars["split"].tolist() == [[1], [1]]
    (tmp_path / "actions.csv").write_text("symbol,date,cash_div,stk_div\nKO,2022-05-03,0.1,0.3\n")
    with pytest.raises(InputError, match="'stk_div' seems to list splits"):
        load_panel(tmp_path, "us")


def test_other_columns_that_bear_on_actions_are_named_or_refused(tmp_path):
    assert (
        "the column 'close_hfq' is no action" in load_panel(write(tmp_path / "KO.csv", [9], close_hfq=20), "us").guesses
    )
    for header, cause in (("dividend,ratio", "'ratio' seems to list splits"), ("dividend,ex_date", "the ex-date")):
        (tmp_path / "actions.csv").write_text(f"symbol,date,{header}\n")
        with pytest.raises(InputError, match=cause):
            load_panel(tmp_path, "us")
    with pytest.raises(InputError, match="repeats its dividends"):
        load_panel(write(tmp_path / "KO.csv", [60] * 12, pd.bdate_range(DAYS[0], periods=12), dividend=1.8), "us")


@pytest.mark.parametrize("spelling", ["BRK.B", "NYSE:BRK/B", "BRK-B.US"])
def test_actions_reach_a_ticker_that_the_bars_spell_otherwise(tmp_path, spelling):
    write(tmp_path / "BRK-B.csv", [40, 30])
    (tmp_path / "actions.csv").write_text(f"symbol,date,split\n{spelling},{DAYS[1]},4:3\n")
    assert load_panel(tmp_path, "us").adjusted()[:, 0] == pytest.approx([40, 40])


def test_two_securities_under_one_symbol_or_one_file_name_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"very different closes for 000001\.SZ"):
        load_panel(write(tmp_path / "all.csv", [10] * 4 + [3_000] * 4, DAYS * 2, code="000001"), "cn")
    with pytest.raises(InputError, match="different securities"):
        symbols_in_names([Path("ABPC.csv"), Path("ABpC.csv")], "us")


def test_accents_in_utf8_are_not_taken_for_chinese(tmp_path):
    path = write(tmp_path / "all.csv", [5] * 4, symbol="Moë Födî-Boçmîsö")
    assert load_panel(path, "us").symbols == ("MOË FÖDÎ-BOÇMÎSÖ",)


def test_two_histories_that_overlap_without_a_symbol_are_refused(tmp_path):
    days = pd.bdate_range("2022-05-02", periods=10)
    with pytest.raises(InputError, match="several closes"):
        load_panel(write(tmp_path / "all.csv", [5] * 10 + [90] * 3, days.append(days[-3:])), "us")


@pytest.mark.parametrize("heading", ["tic", "order_book_id", "Name", "whatever"])
def test_symbols_are_found_under_any_heading(tmp_path, heading):
    path = write(tmp_path / "all.csv", [5, 5, 90, 90], DAYS[:2] * 2, **{heading: ["KO", "KO", "PEP", "PEP"]})
    assert load_panel(path, "us").symbols == ("KO", "PEP")


def test_tickers_that_never_overlap_are_two_but_a_company_that_is_renamed_is_one(tmp_path):
    assert load_panel(write(tmp_path / "all.csv", [5, 90], Name=["KO", "PEP"]), "us").symbols == ("KO", "PEP")
    companies = write(tmp_path / "all.csv", [5, 5, 90, 90], company_name=["Ford", "Ford", "Apple", "Apple"])
    assert load_panel(companies, "us").symbols == ("APPLE", "FORD")
    renamed = write(tmp_path / "600001.csv", [5, 5, 5], 名称=["甲乙", "ST甲乙", "ST甲乙"])
    assert load_panel(renamed, "cn").symbols == ("600001.SH",)


def test_symbols_that_differ_only_in_case_are_refused_if_they_are_two_securities(tmp_path):
    path = tmp_path / "all.csv"
    for symbols, days in ((["BAC", "BaC", "KO"], DAYS[:1] * 3), (["TPC", "ATpC", "ATPC"], DAYS)):
        with pytest.raises(InputError, match="different securities"):
            load_panel(write(path, [30, 25, 60], days, symbol=symbols), "us")
    assert load_panel(path, "us", ["TPC"]).symbols == ("TPC",)
    assert load_panel(write(path, [30, 31], symbol=["ko", "KO"]), "us").symbols == ("KO",)


def test_full_width_symbols_are_the_usual_ones():
    assert (canonical_symbol("ＫＯ", "us"), canonical_symbol("６００５１９．ＳＨ", "cn")) == ("KO", "600519.SH")


@pytest.mark.parametrize(
    ("name", "symbol"),
    [
        ("XBTEUR_60.csv", "XBT/EUR"),
        ("ADAXBT_1440.csv", "ADA/XBT"),
        ("XETHZUSD.csv", "ETH/USD"),
        ("SOLGBP_5.csv", "SOL/GBP"),
        ("Kraken_ETHUSD_1H.csv", "ETHUSD"),
        ("BINANCE_SOLUSDT, 240.csv", "SOLUSDT"),
        ("okx-sol-usdt-spot-daily.csv.gz", "SOL/USDT"),
        ("ohlcv_BTC_USDT_1h.csv", "BTC/USDT"),
        ("bitflyer_BTC_JPY.csv", "BTC/JPY"),
        ("ETH_SOL_60.csv", "ETH/SOL"),
        ("BTCUSDT1h.csv", "BTCUSDT"),
        ("KRW-XRP.csv", "XRP/KRW"),
        ("daily_ETH_BTC.csv", "ETH/BTC"),
        ("1INCH_USDT-5m.feather", "1INCH/USDT"),
        ("BTC_USDT_USDT-1h-futures.feather", "BTC/USDT-PERP"),
    ],
)
def test_the_pair_is_found_in_a_files_name(name, symbol):
    assert symbols_in_names([Path(name)], "crypto") == [symbol]


@pytest.mark.parametrize(
    ("name", "market", "symbol"),
    [
        ("NASDAQ_AAPL, 1D_a1b2c.csv", "us", "AAPL"),
        ("AAPL.US_D1.csv", "us", "AAPL"),
        ("KO - Copy.csv", "us", "KO"),
        ("SSE_DLY_000001, 1D.csv", "cn", "000001.SH"),
        ("000001_SH.csv", "cn", "000001.SH"),
        ("202401_600519.csv", "cn", "600519.SH"),
    ],
)
def test_a_stock_is_found_in_a_files_name(name, market, symbol):
    assert symbols_in_names([Path(name)], market) == [symbol]


def test_new_yorks_clock_is_recognised_on_a_half_day_that_runs_on(tmp_path):
    clocks = pd.date_range("2023-11-24 09:30", "2023-11-24 15:30", freq="30min")
    opens = load_panel(write(tmp_path / "KO.csv", 10 + np.arange(13) / 100, clocks), "us").bars["open"][:, 0]
    assert np.isfinite(opens).tolist() == [True] * 7 + [False] * 6


@pytest.mark.parametrize("step", [1, -1])
def test_the_hour_that_repeats_in_autumn_keeps_both_its_runs(tmp_path, step):
    times = pd.date_range("2022-10-29 23:00Z", periods=8, freq="30min")
    clocks = times.tz_convert("Europe/London").strftime("%F %R")
    path = write(tmp_path / "ETH-USD.csv", np.arange(1, 9)[::step], clocks[::step])
    bars = read_dataset(path, "crypto", hints=Hints(zone="Europe/London")).bars.sort_values("close")
    assert bars["time"].tolist() == times.tz_localize(None).tolist()


@pytest.mark.parametrize(
    "spelling", ["1651593600", "2022-05-03T16:00:00Z", "2022-05-04 00:00+08:00", "2022-05-03 12:00-04:00"]
)
def test_midnight_in_shanghai_is_that_day_in_every_table(tmp_path, spelling):
    write(tmp_path / "600001.csv", [10, 10, 9.7])
    (tmp_path / "actions.csv").write_text(f"symbol,date,dividend\n600001,{spelling},0.3\n")
    (script := tmp_path / ".script.csv").write_text(f"date,symbol,quantity\n{spelling},600001,100\n")
    assert load_panel(tmp_path, "cn").bars["dividend"][:, 0].tolist() == [0, 0, 0.3]
    assert read_order_file(script, True, "cn")["time"].tolist() == [pd.Timestamp("2022-05-04")]


@pytest.mark.parametrize(("volume", "traded"), [(4_000, 40_000), (40, 40_000), (40, 40)])
def test_an_amount_under_any_heading_settles_the_unit_of_volume(tmp_path, volume, traded):
    path = write(tmp_path / "600001.csv", [10, 10], 成交量=volume, 振幅=1.5, 换手率=0.7, 总金额=traded)
    assert load_panel(path, "cn").bars["volume"][:, 0].tolist() == [4_000, 4_000]


@pytest.mark.parametrize(
    "columns", [{"成交量(万股)": 0.4}, {"Volume (000)": 4}, {"成交量": 40, "成交额(亿元)": 0.0004}]
)
def test_volume_is_read_in_the_unit_of_its_heading(tmp_path, columns):
    path = write(tmp_path / "600001.csv", [10, 10], **columns)
    assert load_panel(path, "cn").bars["volume"][:, 0].tolist() == [4_000, 4_000]


def test_a_path_that_does_not_exist_is_named_before_its_universe(tmp_path):
    with pytest.raises(InputError, match="nowhere does not exist"):
        load_panel(tmp_path / "nowhere", "cn", universe="CSI500")


def script(tmp_path, amounts=(30, 20), kind="quantity", **columns):
    pd.DataFrame({"date": DAYS[:2], "symbol": "KO", kind: amounts, **columns}).to_csv(tmp_path / "s.csv", index=False)
    return read_order_file(tmp_path / "s.csv", True, "us")[kind].tolist()


@pytest.mark.parametrize(
    "columns",
    [
        {"Transaction Type": ["Bought", "Sold"]},
        {"Type": ["Market", "Limit"], "B/S": ["B", "S"]},
        {"买卖标志": ["证券买入", "证券卖出"]},
        {"what": ["BUY_TO_OPEN", "Sell to Close"]},
        {"side": [1, -1]},
        {"signal": [1, -1]},
        {"signal": [-1, 1], "amounts": (30, -20)},
        {"is_buy": [True, False]},
        {"Type": ["+", "-"]},
        {"Type": ["Buy Limit", "Sell Limit"]},
        {"Type": ["Entry Long", "Exit Long"]},
        {"Type": ["Kauf", "Verkauf"]},
        {"order": ["OrderSide.BUY", "OrderSide.SELL"]},
        {"Description": ["YOU BOUGHT COCA COLA CO", "YOU SOLD COCA COLA CO"]},
        {"委托类别": ["限价买入", "限价卖出"]},
        {"side": ["buy", "sell"], "offset": ["open", "close"], "note": ["sell by June", ""]},
        {"side": ["buy", "sell"], "direction": ["long", "long"]},
        {"side": ["buy", "sell"], "amounts": (30, -20)},
        {"Type": ["Market", "Limit"], "size class": ["S", "S"], "amounts": (30, -20)},
        {"kind": "weight", "position": ["long", "short"]},
    ],
)
def test_a_scripts_side_is_read_under_any_heading(tmp_path, columns):
    assert script(tmp_path, **columns) == [30, -20]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"Type": ["Buy", "Dividend"]}, "line 3: Type 'Dividend' is no side"),
        ({"Activity": ["Buy", "Dividend"]}, "line 3: Activity 'Dividend' is no side"),
        ({"Type": [0, 1]}, "line 2: Type '0' is no side"),
        ({"Signal": ["entry", "exit"]}, "'exit' could be a sale or a purchase"),
        ({"direction": "long", "offset": ["open", "close"]}, "'close' could be a sale or a purchase"),
        ({"Status": ["Filled", "Cancelled"]}, "line 3: Status 'Cancelled' marks an order that did not fill"),
        ({"side": ["0", "2"]}, "line 2: side '0' is no side"),
        ({"side": ["buy", "buy"], "amounts": (30, -20)}, "contradicts the negative number"),
        ({"side": ["buy", "sell"], "kind": "weight"}, "no side for a target weight"),
        ({"side": ["buy", "sell"], "type": ["sell", "buy"]}, "different sides"),
    ],
)
def test_a_side_without_one_meaning_is_refused(tmp_path, columns, cause):
    with pytest.raises(InputError, match=cause):
        script(tmp_path, **columns)


@pytest.mark.parametrize(
    "columns", [{"note": ["sell by June", ""]}, {"signal": [0.4, -1.5]}, {"Type": ["-", "ETF"]}, {"fill at": "close"}]
)
def test_other_columns_leave_a_scripts_purchases_alone(tmp_path, columns):
    assert script(tmp_path, **columns) == [30, 20]


def test_a_reused_ticker_pays_out_the_first_security_and_then_means_the_second(cli):
    Path("data").mkdir()
    write("data/KO.csv", [5, 5, 70, 77])
    Path("data/securities.csv").write_text("symbol,listed,delisted\nKO,2000-01-03,2022-05-04\nKO,2022-05-04,\n")
    Path("s.csv").write_text("date,symbol,quantity\n2022-05-02,KO,1000\n2022-05-04,KO,10\n")
    outcome = cli("replay scripted --set file=s.csv --data data --market us --costs none --json")
    assert (outcome.json["total_return"], outcome.json["positions"]) == (0, {"KO~20220504": 10})
    assert "another security" in outcome.err
    assert "KO~20220504" in cli("data show data --market us --json").json["inconsistencies"][0]


def test_the_daemon_keeps_the_books_of_a_replay_across_repairs(cli):
    Path("data").mkdir()
    days = pd.bdate_range("2022-05-02", periods=7)
    write("data/KO.csv", [5, 5, 5, 70, 70, 71, 77], days)
    write("data/PEP.csv", [40, 40, 40, 40, 20, 20, 21], days, split=[1, 1, 1, 2, 1, 3, 1])
    Path("data/securities.csv").write_text("symbol,listed,delisted\nKO,2000-01-03,2022-05-05\nKO,2022-05-05,\n")
    Path("s.csv").write_text("date,symbol,quantity\n2022-05-02,KO,1000\n2022-05-02,PEP,100\n2022-05-06,KO,10\n")
    configure(one='agent = "scripted", market = "us", symbols = "KO,PEP", params.file = "s.csv"')
    for last in ("05", "09", "10"):
        assert cli(f"run --from 2022-05-02 --to 2022-05-{last}").code == 0
    replay = "scripted --set file=s.csv --data data --market us"
    assert cli(f"replay {replay} --json").json["positions"] == {"KO~20220505": 10, "PEP": 200}
    assert_same_books(cli, "one", replay)
    assert cli("verify").code == 0


@pytest.mark.parametrize("is_imported", [False, True])
def test_splits_and_dividends_in_files_of_their_own_count(cli, is_imported):
    save(bars_of({"A": [100, 100, 50, 49]}).assign(open=[100, 100, 50, 49], high=[100, 100, 50, 49]))
    Path("data/splits.csv").write_text("symbol,date,split\nA,2016-01-06,2:1\n")
    Path("data/Dividends.csv").write_text("symbol,date,dividend\nA,2016-01-07,1\n")
    if is_imported:
        assert cli("data import data --market us --out kept").code == 0
    replay = f"replay hold --data {'kept' if is_imported else 'data'} --market us --costs none --json"
    assert cli(replay).json["total_return"] == 0
    Path("data/adj_factor.csv").write_text("symbol,date,adj_factor\n")
    assert cli("data show data --market us").refused("adj_factor.csv would not be read")


def test_a_scripts_unreadable_limit_price_is_refused_rather_than_ignored(cli):
    save(bars_of({"A": [10, 11, 12]}))
    Path("script.csv").write_text("date,symbol,quantity,Limit Price\n2016-01-04,A,5,\n2016-01-05,A,5,low\n")
    assert cli("replay scripted --set file=script.csv --data data --market us").refused("line 3", "Limit Price 'low'")
