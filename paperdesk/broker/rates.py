"""Each market's fees, taxes and limits. A dated table maps the first day of each rate to that rate."""

from ..market.venues import Market

Dated = dict[str, float]
ALWAYS = "1900-01-01"

COSTS: dict[Market, dict[str, Dated]] = {
    "cn": {
        "commission": {ALWAYS: 0.00025},
        "min_commission": {ALWAYS: 5},
        "stamp_buy": {ALWAYS: 0.001, "2007-05-30": 0.003, "2008-04-24": 0.001, "2008-09-19": 0},
        "stamp_sell": {ALWAYS: 0.001, "2007-05-30": 0.003, "2008-04-24": 0.001, "2023-08-28": 0.0005},
        "transfer": {ALWAYS: 0.00002, "2022-04-29": 0.00001},
        "dividend_tax_month": {"2015-09-08": 0.2},
        "dividend_tax_year": {"2015-09-08": 0.1},
    },
    "us": {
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
            "2026-01-01": 0.000195, "2026-10-01": 0, "2027-01-01": 0.000232,
        },
        "taf_cap": {
            ALWAYS: 3.75, "2011-07-01": 4.50, "2012-03-01": 4.75, "2012-07-01": 5.95, "2022-01-01": 6.49,
            "2023-01-01": 7.27, "2024-01-01": 8.30, "2026-01-01": 9.79, "2027-01-01": 11.61,
        },
        "borrow": {ALWAYS: 0.003},
    },
    "crypto": {"taker": {ALWAYS: 0.001}},
}  # fmt: skip

# These bind with `--costs none` too. A price limit of zero is no limit.
LIMITS: dict[Market, dict[str, Dated]] = {
    "cn": {
        "limit_main": {ALWAYS: 0.1},
        "limit_main_st": {ALWAYS: 0.05, "2026-07-06": 0.1},
        "limit_chinext": {ALWAYS: 0.1, "2020-08-24": 0.2},
        "limit_chinext_st": {ALWAYS: 0.05, "2020-08-24": 0.2},
        "limit_star": {ALWAYS: 0.2},
        "limit_beijing": {ALWAYS: 0.3},
        "limit_first_day_up": {"2014-01-01": 0.44},
        "limit_first_day_down": {"2014-01-01": 0.36},
    },
    "us": {
        "initial_margin": {ALWAYS: 0.5},
        "maintenance_long": {ALWAYS: 0.25},
        "maintenance_short": {ALWAYS: 0.3},
        "day_trading_equity": {ALWAYS: 25_000, "2026-06-04": 0},
    },
    "crypto": {},
}

SLIPPAGE_BPS: dict[Market, float] = {"cn": 5, "us": 1, "crypto": 2}
RATE_NAMES = tuple(dict.fromkeys(name for tables in (*COSTS.values(), *LIMITS.values()) for name in tables))
