"""Locked bars at adjusted and rounded prices, and the rules of each kind of Chinese instrument."""

import pytest

from paperdesk import InputError
from paperdesk.broker.instruments import require_known_rules
from paperdesk.market.panel import Security
from paperdesk.market.symbols import canonical_symbol
from paperdesk.market.venues import VENUES

from .desk import Desk, at, moving
from .oracle import Listing

MAIN = "600000.SH"
LOCKED, FILLED = [(0, "price limit")], [(200, "")]


def purchase(reference, bar, symbol=MAIN):
    """Buy in a bar that follows an ordinary day."""
    return Desk("cn", {symbol: [moving(reference * 0.99, reference), bar]}).order(200)


@pytest.mark.parametrize(
    ("reference", "bar"),
    [
        (7.313, at(8.043)),  # by a factor
        (7.313, at(8.051)),
        (7.31, at(8.03)),  # and then rounded to cents
        (7.31, at(8.05)),
        (6.00, at(6.75)),  # by subtracting dividends
        (7.313, at(8.849)),  # two limits, across a missing day
        (7.313, at(7.681)),  # an ST stock without a flag
        (7.313, moving(8.039, 7.9)),  # it opened at the limit, and then fell
    ],
)
def test_a_bar_at_its_limit_is_locked_however_its_prices_were_adjusted(reference, bar):
    assert purchase(reference, bar) == LOCKED


@pytest.mark.parametrize(
    ("reference", "bar"),
    [
        (10.00, moving(10.99, 10.5)),  # a tick short of the limit
        (7.313, moving(7.951, 8.044)),
        (10.00, moving(13, 15)),  # a day without a limit
        (10.00, at(10.50, is_st=False)),
        (10.00, at(10.70)),
    ],
)
def test_a_bar_that_is_not_at_its_limit_fills(reference, bar):
    assert purchase(reference, bar) == FILLED


@pytest.mark.parametrize(("reference", "locked"), [(7.313, 6.579), (1.01, 0.92)])
def test_a_seller_is_locked_in_likewise(reference, locked):
    desk = Desk("cn", {MAIN: [reference, moving(reference * 0.99, reference), at(locked)]})
    desk.order(200)
    assert desk.order(-200) == LOCKED


@pytest.mark.parametrize("locked", [80.28, 80.33])
def test_minutes_and_lone_closes_are_locked_at_adjusted_prices_of_whole_cents(locked):
    minutes = ["2024-03-04 06:58", "2024-03-04 06:59", "2024-03-05 01:30"]
    intraday = Desk("cn", {MAIN: [moving(72, 73), 73, locked]}, minutes)
    closes_only = Desk("cn", {MAIN: [70, 71, 70, 71, 72, 73, locked]})
    intraday.wait()
    closes_only.wait(5)
    assert intraday.order(200) == closes_only.order(200) == LOCKED


def test_beijing_rounds_its_limits_toward_the_reference():
    assert purchase(84.63, moving(110.01, 100), "920002.BJ") == LOCKED
    assert purchase(84.63, moving(110.00, 100), "920002.BJ") == FILLED


class TestFunds:
    def test_a_fund_pays_only_commission(self):
        desk = Desk("cn", {"510300.SH": [4] * 3}, cash=10**6)
        desk.order(100_000)
        desk.order(-100_000)
        assert desk.cash == 10**6 - 200

    @pytest.mark.parametrize(
        ("symbol", "limit"), [("510300.SH", 1.357), ("588000.SH", 1.481), ("159915.SZ", 1.481), ("159919.SZ", 1.357)]
    )
    def test_its_limit_is_in_thousandths(self, symbol, limit):
        assert purchase(1.234, moving(limit, 1.35), symbol) == LOCKED
        assert purchase(1.234, moving(round(limit - 0.001, 3), 1.35), symbol) == FILLED

    @pytest.mark.parametrize(
        ("symbol", "rules", "sale"),
        [("518880.SH", None, (-100, "")), ("510300.SH", None, (0, "T+1")), ("159509.SZ", "T0-fund", (-100, ""))],
    )
    def test_some_can_be_sold_on_the_day(self, symbol, rules, sale):
        minutes = [f"2024-03-04 02:0{minute}" for minute in range(3)]
        desk = Desk("cn", {symbol: [4] * 3}, minutes, listings={symbol: Listing(rules=rules)})
        desk.order(100)
        assert desk.order(-100) == [sale]


@pytest.mark.parametrize(
    ("typed", "board"),
    [
        *[(typed, "chinext") for typed in ("SZSE.300750", "szse:300750", "300750.SZSE", "300750.XSHE", "sz301001")],
        *[(typed, "star") for typed in ("SHSE.688001", "SSE:688001", "688001.SSE", "689009")],
        *[(typed, "beijing") for typed in ("BJSE.430047", "920002", "835185.BSE")],
        *[(typed, "main") for typed in ("SHSE.600519", "1", "003816")],
    ],
)
def test_each_spelling_of_a_code_finds_its_board(typed, board):
    assert VENUES["cn"].board_of(canonical_symbol(typed, "cn")).name == board


@pytest.mark.parametrize(
    ("market", "typed", "kind"),
    [
        ("cn", "113050", "a bond"),
        ("cn", "900901", "a B-share"),
        ("cn", "SHSE.000300", "an index"),
        *[("cn", typed, "an unknown kind of code") for typed in ("AAPL", "00700.HK", "300750.SH", "IF2403")],
        *[("crypto", typed, "a perpetual") for typed in ("BTC/USDT:USDT", "BTC-PERP", "BTC-USDT-SWAP", "BTCUSDT.P")],
        *[("crypto", typed, "a perpetual") for typed in ("BTCPERP", "XBTUSDTM", "tBTCF0:USTF0", "PF_XBTUSD")],
        ("crypto", "BTCUSDT_240329", "a future"),
        ("us", "ES=F", "a future"),
        ("us", "^GSPC", "an index"),
        ("us", "AAPL240119C00150000", "an option"),
        ("us", "600519.SS", "a foreign listing"),
    ],
)
def test_an_instrument_without_rules_is_refused(market, typed, kind):
    with pytest.raises(InputError, match=f"is {kind}"):
        require_known_rules(market, [Security(canonical_symbol(typed, market))])


@pytest.mark.parametrize(
    ("market", "typed"), [("us", "BRK.B"), ("us", "BF-B"), ("us", "T"), ("crypto", "PERP/USDT"), ("crypto", "PI/FDUSD")]
)
def test_a_symbol_that_only_looks_unusual_is_traded(market, typed):
    assert VENUES[market].board_of(canonical_symbol(typed, market))
