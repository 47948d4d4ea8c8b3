"""The description of each market: its calendar, instruments, limits and fees.

To add a market, such as Hong Kong, write a `Venue` here and add its name to `Market` and `VENUES`. Other code tests a
venue's properties and not its name. The broker charges only the `costs` that are fields of its `RATES` record.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date, timedelta
from typing import Literal

from ..errors import InputError, join_names
from .rules import ALWAYS, Board, Currency, DatedRates, Liquidity, PriceLimit, Venue

Market = Literal["us", "cn", "crypto"]


def _at(hours: int, minutes: int = 0) -> timedelta:
    return timedelta(hours=hours, minutes=minutes)


# The top of the Federal Reserve's target range, in per cent.
_FED_TARGET = {
    ALWAYS: 5.5, "2000-02-02": 5.75, "2000-03-21": 6, "2000-05-16": 6.5, "2001-01-03": 6, "2001-01-31": 5.5,
    "2001-03-20": 5, "2001-04-18": 4.5, "2001-05-15": 4, "2001-06-27": 3.75, "2001-08-21": 3.5, "2001-09-17": 3,
    "2001-10-02": 2.5, "2001-11-06": 2, "2001-12-11": 1.75, "2002-11-06": 1.25, "2003-06-25": 1, "2004-06-30": 1.25,
    "2004-08-10": 1.5, "2004-09-21": 1.75, "2004-11-10": 2, "2004-12-14": 2.25, "2005-02-02": 2.5,
    "2005-03-22": 2.75, "2005-05-03": 3, "2005-06-30": 3.25, "2005-08-09": 3.5, "2005-09-20": 3.75, "2005-11-01": 4,
    "2005-12-13": 4.25, "2006-01-31": 4.5, "2006-03-28": 4.75, "2006-05-10": 5, "2006-06-29": 5.25,
    "2007-09-18": 4.75, "2007-10-31": 4.5, "2007-12-11": 4.25, "2008-01-22": 3.5, "2008-01-30": 3,
    "2008-03-18": 2.25, "2008-04-30": 2, "2008-10-08": 1.5, "2008-10-29": 1, "2008-12-16": 0.25, "2015-12-17": 0.5,
    "2016-12-15": 0.75, "2017-03-16": 1, "2017-06-15": 1.25, "2017-12-14": 1.5, "2018-03-22": 1.75, "2018-06-14": 2,
    "2018-09-27": 2.25, "2018-12-20": 2.5, "2019-08-01": 2.25, "2019-09-19": 2, "2019-10-31": 1.75,
    "2020-03-04": 1.25, "2020-03-16": 0.25, "2022-03-17": 0.5, "2022-05-05": 1, "2022-06-16": 1.75,
    "2022-07-28": 2.5, "2022-09-22": 3.25, "2022-11-03": 4, "2022-12-15": 4.5, "2023-02-02": 4.75, "2023-03-23": 5,
    "2023-05-04": 5.25, "2023-07-27": 5.5, "2024-09-19": 5, "2024-11-08": 4.75, "2024-12-19": 4.5,
    "2025-09-18": 4.25, "2025-10-30": 4, "2025-12-11": 3.75,
}  # fmt: skip

# The People's Bank of China's benchmark for one-year deposits, in per cent.
_YUAN_DEPOSIT = {
    ALWAYS: 2.25, "2002-02-21": 1.98, "2004-10-29": 2.25, "2006-08-19": 2.52, "2007-03-18": 2.79, "2007-05-19": 3.06,
    "2007-07-21": 3.33, "2007-08-22": 3.6, "2007-09-15": 3.87, "2007-12-21": 4.14, "2008-10-09": 3.87,
    "2008-10-30": 3.6, "2008-11-27": 2.52, "2008-12-23": 2.25, "2010-10-20": 2.5, "2010-12-26": 2.75, "2011-02-09": 3,
    "2011-04-06": 3.25, "2011-07-07": 3.5, "2012-06-08": 3.25, "2012-07-06": 3, "2014-11-22": 2.75, "2015-03-01": 2.5,
    "2015-05-11": 2.25, "2015-06-28": 2, "2015-08-26": 1.75, "2015-10-24": 1.5,
}  # fmt: skip
_POLICY_RATES = {"CNY": _YUAN_DEPOSIT} | dict.fromkeys(("USD", "USDT", "USDC", "FDUSD", "BUSD", "DAI"), _FED_TARGET)


def short_rates(currency: str) -> DatedRates:
    """Return what a currency earns in a year without risk, by date. It is zero for one without a table, such as BTC."""
    return {day: percent / 100 for day, percent in _POLICY_RATES.get(currency, {ALWAYS: 0}).items()}


_US = Venue(
    zone="America/New_York",
    hours=((_at(9, 30), _at(16)),),
    extended_hours=(_at(4), _at(20)),
    calendar="XNYS",
    days_a_year=252,
    currency=Currency("USD", 2, 100_000),
    symbol_style="ticker",
    boards=(Board("stock", ".*", tick=0.01, tick_below_one=0.0001),),
    unsupported={
        r"\^.+": "an index",
        r".+=F|/[A-Z\d]+": "a future",
        r".+=X": "a currency",
        r"(O:)?[A-Z]{1,6} *\d{6}[CP]\d{8}": "an option",
        r".+[-/]USD[TC]?(:.+)?": "a coin",
        r".+\.(AS|AX|BJ|BO|DE|F|HK|KS|L|MI|NS|PA|SA|SH|SS|SW|SZ|T|TO|TW|V)": "a foreign listing",
    },
    allows_shorts=True,
    restricts_shorts_after_fall=True,
    lends_on_margin=True,
    write_down_days=(30, 180),
    costs={
        "commission": {},
        "min_commission": {},
        "sec_per_million": {
            ALWAYS: 25.70, "2010-01-15": 12.70, "2010-04-01": 16.90, "2011-01-21": 19.20,
            "2012-02-21": 18.00, "2012-04-01": 22.40, "2013-05-25": 17.40, "2014-03-18": 22.10,
            "2015-02-14": 18.40, "2016-02-16": 21.80, "2017-07-04": 23.10, "2018-05-22": 13.00,
            "2019-04-16": 20.70, "2020-02-18": 22.10, "2021-02-25": 5.10, "2022-05-14": 22.90,
            "2023-02-27": 8.00, "2024-05-22": 27.80, "2025-05-14": 0, "2026-04-04": 20.60,
        },
        "taf_per_share": {
            ALWAYS: 0.000075, "2011-07-01": 0.000090, "2012-03-01": 0.000095, "2012-07-01": 0.000119,
            "2022-01-01": 0.000130, "2023-01-01": 0.000145, "2024-01-01": 0.000166,
            "2026-01-01": 0.000195, "2026-10-01": 0, "2027-01-01": 0.000195, "2029-01-01": 0.000232,
        },
        "taf_cap": {
            ALWAYS: 3.75, "2011-07-01": 4.50, "2012-03-01": 4.75, "2012-07-01": 5.95, "2022-01-01": 6.49,
            "2023-01-01": 7.27, "2024-01-01": 8.30, "2026-01-01": 9.79, "2029-01-01": 11.61,
        },
        "borrow": {ALWAYS: 0.003},
        "short_rate": short_rates("USD"),
        "margin_markup": {ALWAYS: 0.015},
    },
    limits={
        "initial_margin": {ALWAYS: 0.5},
        "maintenance_long": {ALWAYS: 0.25},
        "maintenance_short": {ALWAYS: 0.3},
        "day_trading_equity": {ALWAYS: 25_000, "2026-06-04": 0},
    },
    liquidity=Liquidity(spread_coefficient=2, min_half_spread=1e-4, default_half_spread=2e-4, default_volatility=0.02),
)  # fmt: skip

# From the State Council's schedule; exchange-calendars ends with 2026.
_SHANGHAI_2027 = ((1, 1), (2, 5), (2, 8), (2, 9), (2, 10), (2, 11), (2, 12), (4, 5), (5, 3), (5, 4), (5, 5),
                  (6, 9), (9, 15), (10, 1), (10, 4), (10, 5), (10, 6), (10, 7))  # fmt: skip

_MAIN_BOARD = Board(
    "main",
    r"60\d{4}\.SH|00\d{4}\.SZ",
    min_buy=100,
    step=100,
    tick=0.01,
    settles_next_day=True,
    price_limit=PriceLimit("limit_main", "limit_main_st", unlimited_sessions=5, unlimited_since=date(2023, 4, 10)),
)


def _fund(name: str, pattern: str, limit: str = "limit_main", settles_next_day: bool = True) -> Board:
    return replace(
        _MAIN_BOARD,
        name=name,
        pattern=pattern,
        tick=0.001,
        settles_next_day=settles_next_day,
        price_limit=PriceLimit(limit, limit, has_first_day_limits=False),
        exempt_from=("stamp_buy", "stamp_sell", "transfer", "dividend_tax_month", "dividend_tax_year"),
    )


_CN = Venue(
    zone="Asia/Shanghai",
    hours=((_at(9, 30), _at(11, 30)), (_at(13), _at(15))),
    calendar="XSHG",
    extra_holidays=tuple(date(2027, month, day) for month, day in _SHANGHAI_2027),
    days_a_year=252,
    currency=Currency("CNY", 2, 1_000_000, dollars=0.15),  # less cash would not buy a lot of each of fifty A-shares
    symbol_style="code",
    boards=(
        _MAIN_BOARD,
        replace(
            _MAIN_BOARD,
            name="chinext",
            pattern=r"30\d{4}\.SZ",
            price_limit=PriceLimit(
                "limit_chinext", "limit_chinext_st", unlimited_sessions=5, unlimited_since=date(2020, 8, 24)
            ),
        ),
        replace(
            _MAIN_BOARD,
            name="star",
            pattern=r"68[89]\d{3}\.SH",
            min_buy=200,
            step=1,
            price_limit=PriceLimit("limit_star", "limit_star", unlimited_sessions=5),
        ),
        replace(
            _MAIN_BOARD,
            name="beijing",
            pattern=r"(43|8[378]|92)\d{4}\.BJ",
            step=1,
            price_limit=PriceLimit("limit_beijing", "limit_beijing", rounds_inward=True, unlimited_sessions=1),
        ),
        _fund("star-fund", r"58[89]\d{3}\.SH", "limit_star"),
        # Shenzhen's codes do not show what a fund holds, so its large ones are listed.
        _fund("chinext-fund", r"1599(08|15|48|49|52|57|58|64|66|67|71|77)\.SZ", "limit_chinext"),
        _fund("t0-fund", r"51[138]\d{3}\.SH|159(001|003|005|920|934|937|941)\.SZ", settles_next_day=False),
        _fund("fund", r"(51[0-8]|5[236]\d|58[1-7])\d{3}\.SH|15\d{4}\.SZ"),
    ),
    unsupported={
        r"000\d{3}\.SH|399\d{3}\.SZ|899\d{3}\.BJ": "an index",
        r"11\d{4}\.SH|12\d{4}\.SZ": "a bond",
        r"900\d{3}\.SH|20\d{4}\.SZ": "a B-share",
    },
    why_no_shorts="an ordinary A-share account cannot borrow shares to sell",
    drops_bonus_fractions=True,
    write_down_days=(180, 365),
    costs={
        "commission": {ALWAYS: 0.00025},
        "min_commission": {ALWAYS: 5},
        "stamp_buy": {ALWAYS: 0.001, "2007-05-30": 0.003, "2008-04-24": 0.001, "2008-09-19": 0},
        "stamp_sell": {ALWAYS: 0.001, "2007-05-30": 0.003, "2008-04-24": 0.001, "2023-08-28": 0.0005},
        "transfer": {ALWAYS: 0.00002, "2022-04-29": 0.00001},
        "dividend_tax_month": {"2015-09-08": 0.2},
        "dividend_tax_year": {"2015-09-08": 0.1},
    },
    limits={  # a price limit of zero is no limit
        "limit_main": {ALWAYS: 0.1},
        "limit_main_st": {ALWAYS: 0.05, "2026-07-06": 0.1},
        "limit_chinext": {ALWAYS: 0.1, "2020-08-24": 0.2},
        "limit_chinext_st": {ALWAYS: 0.05, "2020-08-24": 0.2},
        "limit_star": {ALWAYS: 0.2},
        "limit_beijing": {ALWAYS: 0.3},
        "limit_first_day_up": {"2014-01-01": 0.44},
        "limit_first_day_down": {"2014-01-01": 0.36},
    },
    liquidity=Liquidity(
        spread_coefficient=1.5, min_half_spread=1e-4, default_half_spread=5e-4, default_volatility=0.025
    ),
    language="zh",
    volume_often_in_lots=True,
    zero_volume_is_suspension=True,
    has_opening_auction_row=True,
)

_CRYPTO = Venue(
    zone="UTC",
    hours=((_at(0), _at(24)),),
    calendar=None,
    days_a_year=365,
    currency=None,
    symbol_style="pair",
    boards=(Board("spot", ".*", step=0.00001),),
    unsupported={
        r".+:\w+-\d{6}-[\d.]+-[CP]": "an option",
        r".+/.+:.+|.+F0:.+|.+[-_/](PERPETUAL|SWAP|[UDC]MCBL)|.+PERP|.+USD[TC]?(M|\.P)": "a perpetual future",
        r"P[FI][_/](?!FDUSD)[A-Z]{3,}USD": "a perpetual future",  # Kraken's, as in PF_XBTUSD
        r".+[-_/](\d{6}|\d\d?[A-Z]{3}\d\d)": "a future",
    },
    trades_shares=False,
    why_no_shorts="it is a spot market, in which only coins that are held can be sold",
    takes_fee_in_kind=True,
    write_down_days=(30, 180),
    costs={"taker": {ALWAYS: 0.001}},
    liquidity=Liquidity(
        spread_coefficient=0.3, min_half_spread=0.5e-4, default_half_spread=2e-4, default_volatility=0.04
    ),
)

VENUES: dict[Market, Venue] = {"us": _US, "cn": _CN, "crypto": _CRYPTO}

_DOLLAR_COINS = ("USDT", "USDC", "FDUSD", "BUSD", "DAI", "USD", "EUR")
_QUOTE_CURRENCIES = {
    **{name: Currency(name, 8, 100_000, min_notional=5) for name in _DOLLAR_COINS},
    "BTC": Currency("BTC", 8, 10, min_notional=0.0001, dollars=10_000),
    "ETH": Currency("ETH", 8, 100, min_notional=0.001, dollars=1_000),
}


def quote_currency(market: Market, symbol: str) -> Currency:
    if currency := VENUES[market].currency:
        return currency
    if "/" in symbol:
        quote = symbol.partition(":")[0].rpartition("/")[2]
    else:
        quote = next((name for name in _QUOTE_CURRENCIES if symbol.endswith(name) and symbol != name), "USD")
    return _QUOTE_CURRENCIES.get(quote) or Currency(quote, 8, 100_000)


def currency_of(market: Market, symbols: Sequence[str]) -> Currency:
    """Return the quote currency that the symbols share, and raise InputError if they have several."""
    if currency := VENUES[market].currency:
        return currency
    by_currency: dict[Currency, list[str]] = {}
    for symbol in symbols:
        by_currency.setdefault(quote_currency(market, symbol), []).append(symbol)
    if len(by_currency) > 1:
        mix = "; ".join(f"{currency.name}: {join_names(names, 4)}" for currency, names in by_currency.items())
        fix = "Choose symbols with the same quote."
        raise InputError(f"One account holds one currency, but the symbols are quoted in several ({mix}). {fix}")
    return next(iter(by_currency), _QUOTE_CURRENCIES["USDT"])


def require_shorts(market: Market, agent: str) -> None:
    """Raise InputError, with the reason and the markets that would do, if this one allows no short sales."""
    venue = VENUES[market]
    if not venue.allows_shorts:
        others = " or ".join(name for name, other in VENUES.items() if other.allows_shorts)
        raise InputError(
            f"{agent} sells short, which the {market} market does not allow: {venue.why_no_shorts}. "
            f"Use the {others} market, or an agent that only buys."
        )
