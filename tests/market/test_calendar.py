from dataclasses import replace
from datetime import date, timedelta
from functools import partial

import exchange_calendars
import numpy as np
import pandas as pd
import pytest

from paperdesk.market.calendar import Calendar, calendar_of
from paperdesk.market.holidays import exchange_holidays
from paperdesk.market.times import DAY, HOUR, MINUTE, day_number
from paperdesk.market.venues import VENUES


def at(text):
    return int(pd.Timestamp(text, tz="UTC").timestamp())


@pytest.mark.parametrize(("market", "exchange"), [("us", "XNYS"), ("cn", "XSHG")])
def test_sessions_and_closes_are_the_exchanges(market, exchange):
    theirs = exchange_calendars.get_calendar(exchange, start="2006-01-01", end="2026-12-31")
    labels = calendar_of(market).labels(day_number(date(2006, 1, 1)), day_number(date(2026, 12, 31)), DAY)
    assert labels.tolist() == theirs.sessions.as_unit("s").asi8.tolist()
    assert calendar_of(market).closes(labels, DAY).tolist() == [close.timestamp() for close in theirs.closes]


def test_a_new_market_gets_its_exchanges_holidays_and_half_days(monkeypatch):
    hours = ((timedelta(hours=9.5), timedelta(hours=12)), (timedelta(hours=13), timedelta(hours=16)))
    venue = replace(VENUES["cn"], zone="Asia/Hong_Kong", hours=hours, calendar="XHKG", extra_holidays=())
    monkeypatch.setitem(VENUES, "hk", venue)
    calendar = Calendar("hk")
    exchange = exchange_calendars.get_calendar("XHKG", start="2013-01-01", end="2026-12-31")
    span = day_number(date(2013, 1, 1)), day_number(date(2026, 12, 31))
    labels = calendar.labels(*span, DAY)
    assert labels.tolist() == exchange.sessions.as_unit("s").asi8.tolist()
    assert calendar.closes(labels, DAY).tolist() == [close.timestamp() for close in exchange.closes]
    assert np.array_equal(calendar.labels(*span, MINUTE), exchange.minutes.as_unit("s").asi8)
    # Christmas Eve has no afternoon.
    assert calendar.next_open(at("2024-12-24 04:00")) == at("2024-12-27 01:30")
    assert calendar.last_close(at("2024-12-24 06:00"), HOUR) == at("2024-12-24 04:00")


def test_shanghai_goes_on_past_the_library():
    shanghai = calendar_of("cn")
    assert len(shanghai.labels(day_number(date(2027, 1, 1)), day_number(date(2027, 12, 31)), DAY)) == 243
    assert shanghai.next_close(at("2027-01-01"), DAY) == at("2027-01-04 07:00")
    assert shanghai.next_close(at("2027-02-08"), DAY) == at("2027-02-15 07:00")
    assert shanghai.known_until == at("2028-01-01")
    with_new_year = calendar_of("cn", (date(2028, 1, 3),))
    assert with_new_year.next_close(at("2028-01-01"), DAY) == at("2028-01-04 07:00")


def test_no_day_is_skipped_when_the_clocks_change():
    friday = calendar_of("us").next_close(at("2027-03-12"), DAY)
    assert (friday, calendar_of("us").next_close(friday, DAY)) == (at("2027-03-12 21:00"), at("2027-03-15 20:00"))


@pytest.mark.parametrize(
    ("market", "day", "interval", "count", "last_close"),
    [
        ("us", date(2027, 11, 26), MINUTE, 210, "2027-11-26 18:00"),
        ("us", date(2027, 11, 29), HOUR, 7, "2027-11-29 21:00"),
        ("cn", date(2027, 1, 4), MINUTE, 240, "2027-01-04 07:00"),
        ("crypto", date(2027, 1, 2), 30 * MINUTE, 48, "2027-01-03 00:00"),
    ],
)
def test_a_sessions_bars_close_one_after_another(market, day, interval, count, last_close):
    calendar = calendar_of(market)
    closes = calendar.closes(calendar.labels(day_number(day), day_number(day), interval), interval)
    assert (len(closes), closes[-1]) == (count, at(last_close))
    assert [calendar.next_close(close, interval) for close in closes[:-1]] == closes[1:].tolist()


@pytest.mark.parametrize("market", ["us", "cn", "crypto"])
@pytest.mark.parametrize("interval", [MINUTE, HOUR, DAY])
def test_looking_back_reaches_far_enough(market, interval):
    calendar, now = calendar_of(market), at("2024-12-27 15:00")
    closes = calendar.closes(calendar.labels(day_number(date(2021, 1, 1)), now // DAY, interval), interval)
    assert 500 <= np.count_nonzero((closes > calendar.back(now, 500, interval)) & (closes <= now)) < 8_000


def test_stored_holidays_are_the_librarys_and_a_damaged_copy_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    read = partial(exchange_holidays.__wrapped__, "XNYS", "America/New_York")
    closed, short = fresh = read()
    assert date(2024, 7, 4) in closed
    assert short[day_number(date(2024, 7, 3))] == 13 * HOUR
    assert read() == fresh
    [path] = tmp_path.rglob("*.json")
    stored = path.read_bytes()
    path.write_bytes(stored[:100])
    assert read() == fresh
    assert path.read_bytes() == stored
