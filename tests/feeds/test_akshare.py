import time

import numpy as np
import pandas as pd
import pytest
from paperdesk.feeds.akshare.feed import AkshareFeed

from paperdesk.errors import InputError
from paperdesk.fetching.remote import Unavailable
from paperdesk.market.build import build_panel
from paperdesk.market.point_in_time import as_known
from paperdesk.market.times import DAY, HOUR

from .conftest import at, quick, recorded, rows
from .standins import Bar, ticking

BANK, MOUTAI = "000001.SZ", "600519.SH"
MONDAY = at("2024-03-04")
TUESDAY, WEDNESDAY = MONDAY + DAY, MONDAY + 2 * DAY


@pytest.fixture
def feed(web):
    return quick(AkshareFeed)


def closing_at(*prices):
    return [Bar(MONDAY + day * DAY, *[price] * 4, 1000 + day * 100) for day, price in enumerate(prices)]


def days(feed, symbol=BANK, start=MONDAY, end=MONDAY + 6 * DAY):
    return feed.bars("cn", symbol, DAY, start, end)


def asked(web, part):
    return sum(part in url for url in web.urls)


@pytest.mark.parametrize("symbol", [BANK, MOUTAI, "688981.SH", "300750.SZ"])
def test_every_source_gives_the_same_days(web, symbol):
    web.bars[symbol, DAY] = [Bar(day, 11.7, 11.8, 11.65, 11.7, 85_303_812 + day % 7) for day in (MONDAY, TUESDAY)]
    answers = []
    for failing in ("nothing", "kline/get?fields1", "klc_kl.js"):
        web.canned[failing] = 500, ""
        answers.append(days(quick(AkshareFeed), symbol).bars)
    assert web.requests["tencent"] == 2
    assert list(answers[0]["volume"]) == [85_303_800] * 2
    for other in answers[1:]:
        pd.testing.assert_frame_equal(other, answers[0], check_exact=True)


def test_sina_invents_no_bar_during_a_suspension(web, feed):
    web.bars[BANK, DAY], web.faults["eastmoney"] = closing_at(10), "drop"
    assert days(feed, start=TUESDAY).bars.empty


def test_volumes_that_fit_no_unit_send_the_question_on(web, feed):
    web.bars[BANK, DAY] = closing_at(10)
    web.canned["kline/get?fields1"] = {"data": {"klines": ["2024-03-04,10,10,10,10,7,700,0,0,0,0"]}}
    assert rows(days(feed).bars) == closing_at(10)


@pytest.mark.parametrize("interval", [60, 300, HOUR])
def test_minutes_are_labelled_by_their_open_around_the_lunch_break(web, set_clock, interval):
    set_clock("2024-03-05 08:00")
    web.bars[MOUTAI, interval] = bars = ticking("cn", interval, 4 * HOUR // interval)()
    from_sina = quick(AkshareFeed).bars("cn", MOUTAI, interval, TUESDAY, WEDNESDAY).bars
    web.faults["sina"] = 456
    from_eastmoney = quick(AkshareFeed).bars("cn", MOUTAI, interval, TUESDAY, WEDNESDAY).bars
    assert rows(from_sina) == rows(from_eastmoney) == bars
    morning_end, afternoon = from_sina["time"][len(bars) // 2 - 1 : len(bars) // 2 + 1]
    assert (at(morning_end) + interval, at(afternoon)) == (at("2024-03-05 03:30"), at("2024-03-05 05:00"))


def test_eastmoneys_minutes_without_an_open_are_left_out(web, feed, set_clock):
    set_clock("2024-03-05 01:35:30")
    web.bars[MOUTAI, 60], web.faults["sina"] = ticking("cn", 60, 20), 500
    assert rows(feed.bars("cn", MOUTAI, 60, MONDAY, WEDNESDAY).bars) == web.bars_of(MOUTAI, 60)[-6:]


def test_a_poll_is_one_request_and_the_lists_are_renewed_each_day(web, feed, set_clock):
    web.bars[MOUTAI, 60] = ticking("cn", 60, 20)
    for now, requests in [("2024-03-04 02:00", 4), ("2024-03-04 06:00", 1), ("2024-03-05 02:00", 4)]:
        set_clock(now)
        web.requests.clear()
        feed.bars("cn", MOUTAI, 60, at(now) - 300, at(now))
        assert web.requests["akshare"] == requests


def test_a_ban_costs_few_requests_however_many_symbols(web, feed):
    symbols = [f"6000{number:02}.SH" for number in range(8)]
    web.bars = {(symbol, DAY): closing_at(10) for symbol in symbols}
    web.faults["eastmoney"] = "drop"
    assert all(len(days(feed, symbol).bars) == 1 for symbol in symbols)
    web.faults["akshare"] = "drop"
    for number in range(300):
        with pytest.raises(Unavailable, match=r"Eastmoney .* Sina .* Tencent"):
            days(feed, f"601{number:03}.SH")
    assert web.requests["eastmoney"] == web.requests["tencent"] == 9


def test_dividends_and_bonus_shares_are_counted_once(web, feed):
    web.bars[BANK, DAY], web.factors[BANK] = closing_at(12, 12, 9.08), {WEDNESDAY: 1.322}
    web.dividends[BANK], web.splits[BANK] = {WEDNESDAY: 0.2, WEDNESDAY + 90 * DAY: 1}, {WEDNESDAY: 1.3}
    data = days(feed)
    assert data.actions.to_numpy().tolist() == [[BANK, pd.Timestamp("2024-03-06"), 0.2, 1.3]]
    assert list(data.bars["adj_factor"]) == [1, 1, 1.322]
    assert list(build_panel(data, "cn").bars["split"][:, 0]) == [1, 1, 1.3]


def test_a_late_factor_is_unknown_rather_than_old(web, feed):
    web.bars[BANK, DAY], web.dividends[BANK] = closing_at(10, 10, 9), {WEDNESDAY: 1}
    data = days(feed)
    np.testing.assert_equal(data.bars["adj_factor"].to_numpy(), [1, 1, np.nan])
    panel = build_panel(data, "cn").bars[:, 0]
    assert list(panel["close"] * panel["factor"]) == pytest.approx([10, 10, 10])


def test_bars_are_held_back_unless_one_list_vouches_for_them(web):
    web.bars[BANK, DAY] = closing_at(10, 10, 9)
    web.dividends[BANK], web.factors[BANK] = {WEDNESDAY: 1}, {WEDNESDAY: 10 / 9}
    web.faults = {"sina": 500}
    assert len(days(quick(AkshareFeed)).actions) == 1
    web.faults = {"datacenter": 500}
    assert len(days(quick(AkshareFeed), end=TUESDAY).bars) == 2
    with pytest.raises(Unavailable, match=r"held back .* its factor shows one"):
        days(quick(AkshareFeed))
    web.faults = {"datacenter": "html", "sina": "html"}
    with pytest.raises(Unavailable, match="held back"):
        days(quick(AkshareFeed), end=TUESDAY)


def test_a_factor_reply_is_never_run(web, feed, tmp_path):
    web.bars[BANK, DAY], web.canned["hfq.js"] = closing_at(10), f"var x=open({str(tmp_path / 'ran')!r}, 'w')"
    assert days(feed).bars["adj_factor"].isna().all()
    assert not (tmp_path / "ran").exists()


def test_only_todays_bar_has_an_st_flag(web, feed, set_clock):
    set_clock("2024-03-05 08:00")
    web.bars = {(symbol, DAY): closing_at(10, 10) for symbol in (BANK, MOUTAI)}
    web.st = {BANK}
    np.testing.assert_equal(
        [days(feed, s).bars["is_st"].to_numpy() for s in (BANK, MOUTAI)], [[np.nan, 1], [np.nan, 0]]
    )


def test_the_st_flag_comes_from_names_or_the_last_list_when_the_list_fails(web, set_clock, tmp_path):
    def flags(cache):
        feed = quick(AkshareFeed, cache)
        answers = [days(feed, symbol) for symbol in (BANK, MOUTAI)]
        return [data.bars["is_st"].iloc[-1] for data in answers], " ".join(answers[0].skipped)

    set_clock("2024-03-05 08:00")
    web.bars = {(symbol, DAY): closing_at(10, 10, 10) for symbol in (BANK, MOUTAI)}
    web.st, web.canned["clist"] = {BANK}, (500, "")
    assert flags(tmp_path) == ([1, 0], "")
    set_clock("2024-03-06 08:00")
    web.canned["getBoardRankList"] = 500, ""
    last_known, note = flags(tmp_path)
    assert last_known == [1, 0]
    assert "that of 2024-03-05 is used" in note
    unknown, note = flags(None)
    assert np.isnan(unknown).all()
    assert "no ST flag" in note


@pytest.mark.parametrize(("now", "flags"), [("2024-03-05 23:00", [np.nan, 1]), ("2024-03-06 02:00", [np.nan, np.nan])])
def test_the_st_list_holds_for_a_session_until_the_next_opens(web, feed, set_clock, now, flags):
    set_clock(now)
    web.bars[BANK, DAY], web.st = closing_at(10, 10), {BANK}
    np.testing.assert_equal(days(feed).bars["is_st"].to_numpy(), flags)


def test_an_empty_st_list_is_not_taken_for_a_market_without_any(web, feed, set_clock):
    set_clock("2024-03-05 08:00")
    web.bars[BANK, DAY], web.canned["clist"] = closing_at(10, 10), (500, "")
    data = days(feed)
    assert data.bars["is_st"].isna().all()
    assert "no ST flag" in data.skipped[0]


@pytest.mark.parametrize("eastmoney_until", [MONDAY - DAY, MONDAY])
def test_an_index_comes_from_the_next_source_when_the_first_is_late(web, feed, set_clock, eastmoney_until):
    set_clock("2024-03-05 08:00")
    web.bars["000300.SH", DAY], web.published_until["eastmoney"] = closing_at(3540.87, 3565.51), eastmoney_until
    assert list(feed.series("CSI300", MONDAY, WEDNESDAY)["value"]) == [3540.87, 3565.51]


def test_sources_are_asked_until_the_bar_that_is_due_has_come(web, feed, set_clock):
    set_clock("2024-03-06 08:00")
    web.bars[BANK, DAY], web.faults["eastmoney"], web.published_until["sina"] = closing_at(10, 11, 12), 403, TUESDAY
    assert rows(days(feed).bars) == closing_at(10, 11, 12)
    web.faults["tencent"] = 500
    assert rows(days(feed).bars) == closing_at(10, 11)


def test_no_other_source_is_asked_for_a_stock_that_stopped_trading_long_ago(web, feed):
    web.bars[BANK, DAY] = closing_at(10)
    assert len(days(feed, end=int(time.time())).bars) == 1
    assert not asked(web, "klc_kl.js")


def test_an_empty_answer_is_believed_for_a_weekend_or_a_suspension(web, feed):
    web.bars = {(symbol, DAY): closing_at(10) for symbol in (BANK, MOUTAI)}
    web.suspended = {BANK}
    for empty in (days(feed, MOUTAI, MONDAY + 5 * DAY).bars, days(feed, BANK, TUESDAY).bars):
        assert empty.empty
        assert list(empty.dtypes.items()) == list(days(feed).bars.dtypes.items())
    assert not asked(web, "klc_kl.js")
    web.canned["kline/get?fields1"] = {"data": {"klines": []}}
    assert len(days(feed, MOUTAI).bars) == 1


def test_unknown_symbols(web, feed):
    now = int(time.time())
    with pytest.raises(InputError, match="Neither Eastmoney nor Sina knows"):
        days(feed)
    with pytest.raises(InputError, match="Neither Sina nor Eastmoney knows"):
        feed.bars("cn", BANK, 60, now - DAY, now)
    web.faults["eastmoney"] = "drop"
    with pytest.raises(InputError, match="Neither Sina nor Tencent knows"):
        days(feed)
    with pytest.raises(InputError, match="not an A-share"):
        days(feed, "510300.SH")


def test_members(web, feed):
    web.members["000300"] = [MOUTAI, BANK]
    assert feed.members("csi300") == [BANK, MOUTAI]
    web.bars = {(symbol, DAY): closing_at(10) for symbol in (MOUTAI, BANK, "900901.SH")}
    assert feed.members("all") == [BANK, MOUTAI]
    with pytest.raises(InputError, match="Did you mean 'CSI300'"):
        feed.members("CSI 300")


def test_news(web, feed):
    web.news[MOUTAI] = [(MONDAY, "<em>茅台</em>提价", "正文"), (None, "无日期", "")]
    assert feed.news("cn", [MOUTAI, BANK]).to_numpy().tolist() == [
        [MOUTAI, pd.Timestamp("2024-03-04"), "茅台提价", "正文"]
    ]


@pytest.mark.parametrize("failing", ["nothing", "eastmoney"])
def test_an_index_has_no_unfinished_day(web, feed, set_clock, failing):
    set_clock("2024-03-05 06:59")
    web.bars["000300.SH", DAY], web.faults[failing] = closing_at(3540.87, 3565.51), "drop"
    assert feed.series("CSI300", MONDAY, WEDNESDAY).to_numpy().tolist() == [
        ["CSI300", pd.Timestamp("2024-03-04"), 3540.87, pd.Timestamp("2024-03-04 07:00")]
    ]


def test_macro_series_carry_their_release_times(web, feed, set_clock):
    set_clock("2020-09-20")
    july, august, fixing = at("2020-07-01"), at("2020-08-01"), at("2020-07-20")
    web.macro = {"M1": {july: 6.9, august: 8}, "M2": {july: 10.7}, "CPI": {july: 2.7}}
    web.macro |= {"LPR": {fixing: 3.85}, "LOAN": {fixing: 4.35}, "USDCNY": {july: 7.1, fixing: 7, august: 6.9}}
    monthly, fixed = ("2020-07-01", "2020-08-25 16:00"), ("2020-07-20", "2020-07-20 07:00")
    expected = {"CN_M1_YOY": (6.9, *monthly), "CN_M2_YOY": (10.7, *monthly), "CN_CPI_YOY": (2.7, *monthly)}
    expected |= {"USDCNY": (7.05, *monthly), "CN_LPR_1Y": (3.85, *fixed), "CN_LOAN_RATE_1Y": (4.35, *fixed)}
    for name, (value, date, known_at) in expected.items():
        table = feed.series(name, at("2020-03-01"), at("2020-12-31"))
        assert table.to_numpy().tolist() == [[name, pd.Timestamp(date), value, pd.Timestamp(known_at)]]


def test_a_series_that_ended_is_not_current(web, feed, set_clock):
    set_clock("2027-01-04")
    web.macro["CPI"] = {at("2025-07-01"): 0.1, at("2025-08-01"): 0.2}
    table = feed.series("CN_CPI_YOY", at("2026-12-01"), at("2027-01-04"))
    np.testing.assert_equal(
        as_known(table, "CN_CPI_YOY", np.array([at("2025-10-01"), at("2027-01-04")])), [0.2, np.nan]
    )


def test_recorded_eastmoney_days(web, feed):
    web.canned["kline/get"] = recorded("eastmoney_kline_600519_shape_only.json")
    bars = days(feed, MOUTAI, at("2024-01-02"), at("2024-01-03")).bars
    assert rows(bars)[0] == (at("2024-01-02"), 1685.01, 1695, 1640, 1648, 3_842_100)


def test_recorded_eastmoney_minutes(web, feed, set_clock):
    set_clock("2026-06-19")
    web.canned["trends2"] = recorded("eastmoney_trends2_600519.json")
    assert rows(feed.bars("cn", MOUTAI, 60, at("2026-06-18"), at("2026-06-19")).bars) == [
        (at("2026-06-18 01:30"), 1235, 1235, 1232.5, 1233, 62_700),
        (at("2026-06-18 06:59"), 1215, 1215, 1215, 1215, 178_800),
    ]
