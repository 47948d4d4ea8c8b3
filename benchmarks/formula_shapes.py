"""The work that a pool of formulas asks of the engine, on 3,500 stocks with yearly dividends, in CPU time."""

import time
from collections.abc import Sequence

import numpy as np

from paperdesk import Panel
from paperdesk.formulas.engine import Engine
from paperdesk.formulas.grammar import Grammar
from paperdesk.formulas.language import Formula
from paperdesk.formulas.ranks import ranks
from paperdesk.market.bars import blank_bars, clock_of, derive_fields
from paperdesk.market.panel import Security
from paperdesk.market.times import DAY

from .harness import best_times, finish, report

DAYS, STOCKS, YEAR = 2_100, 3_500, 250


def market() -> Panel:
    generator, bars = np.random.default_rng(0), blank_bars(DAYS, STOCKS)
    close = 20 * np.exp(generator.normal(0, 0.02, bars.shape).cumsum(axis=0))
    close[generator.random(bars.shape) < 0.03] = np.nan
    for name, share in {"close": 0, "open": 0.005, "high": 0.02, "low": -0.02}.items():
        bars[name] = close * (1 + share * generator.random(bars.shape))
    bars["volume"] = close * 0 + generator.integers(1, 10**6, bars.shape)
    bars["amount"] = bars["volume"] * bars["open"]
    ex_rows = np.arange(0, DAYS - YEAR, YEAR)[:, None] + generator.integers(80, 160, (DAYS // YEAR, STOCKS))
    bars["dividend"][ex_rows, np.arange(STOCKS)] = 0.01
    clock = clock_of(np.busday_offset("2010-01-04", np.arange(DAYS)).astype("M8[s]").view("i8"), "us", DAY)
    derive_fields(bars, clock, 0)
    return Panel("us", DAY, tuple(Security(f"S{number:04}") for number in range(STOCKS)), clock, bars)


def drafts(count: int, windows: Sequence[int], reach: int) -> list[Formula]:
    """Random formulas, of which every fifth is the mean of a cross-sectional rank."""
    sampled = dict.fromkeys(Grammar(windows=windows).sample(20 * count, np.random.default_rng(0)).formulas)
    formulas = [each for each in sampled if each and 5 <= len(each.tokens) <= 12 and each.lookback <= reach - 4][:count]
    formulas[::5] = [Formula("Mean", (Formula("Rank", (each,)),), 5) for each in formulas[::5]]
    return formulas


def seconds_to_rank(panel: Panel, rows: range, formulas: list[Formula], reach: int, repeats: int) -> float:
    def rank(_formulas: slice, _rows: slice, block: np.ndarray) -> None:
        out = np.empty(block.shape[1:], np.float32)
        for values in block:
            ranks(values, out)

    def rank_all() -> None:
        wanted = panel.bars["close"][rows.start : rows.stop : rows.step] > 0
        Engine(panel, rows, wanted, reach).stream(formulas, rank, lenient=True)

    return best_times(rank_all, repeats=repeats, clock=time.process_time)[0]


if __name__ == "__main__":
    whole, pool = market(), drafts(150, (1, 5, 10, 20, 60, 120, 240), YEAR)
    one = seconds_to_rank(whole[-YEAR - 1 :], range(YEAR, YEAR + 1), pool, YEAR, 3)
    report("150 formulas for one day, ranked", "as the daemon asks", one, 0.5, at_most=True, unit=" s")
    many = seconds_to_rank(whole, range(DAYS - 870, DAYS), pool, YEAR, 1)
    print(f"The same for 870 days, as a replay asks: {many:.1f} s")
    mined = seconds_to_rank(whole, range(100, DAYS, 5), drafts(128, (1, 5, 10, 20, 40, 60), 100), 100, 1)
    print(f"A formula on every fifth day of eight years, ranked, as a search asks: {mined / 128 * 1e3:.0f} ms")
    finish()
