"""Chooses the pairs that the book watches, from trailing prices alone. Training and trading both call it."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from paperdesk import Panel

from ..features import HEDGE_BOUNDS
from ..params import PairsParams
from .cointegration import PairTests, engle_granger

PASSED = "passed"
_VERDICTS = np.array(["too little correlation", "not cointegrated", "too uneven a hedge", PASSED])
_STILL_STEPS = 20  # without a move, after which a symbol is taken to have stopped trading
_PAIRS_A_SYMBOL = 3  # or else one stock that happens to fit many others would fill the list


class Selection(NamedTuple):
    """The outcome of one selection. Its pairs' legs are columns of the panel."""

    chosen: PairTests  # best first
    tested: PairTests
    verdicts: np.ndarray  # for each tested pair, PASSED or the first test that it failed


def fewest_steps(params: PairsParams) -> int:
    """Return the number of returns that a selection needs. It reads up to `formation` where there are more."""
    return max(params.formation // 4, *params.windows)


def select(returns: np.ndarray, today: Panel, params: PairsParams, critical_value: float) -> Selection | None:
    """Choose among the pairs of each industry, or return None if no two symbols have enough history.

    `returns` has the log returns of the steps that end with `today`, a panel of one bar.
    If that has only two symbols, their pair is chosen whatever its tests say.
    """
    is_forced = len(today.symbols) == 2
    columns, log_prices = _log_prices(returns[-params.formation :], today, fewest_steps(params))
    if len(columns) < 2:
        return None
    industries = np.array(["" if is_forced else today.securities[column].industry or "" for column in columns])
    groups = []
    for industry in np.unique(industries):
        members = np.flatnonzero(industries == industry)
        if len(members) > 1:
            tests = engle_granger(log_prices[:, members])
            groups.append(tests._replace(a=columns[members[tests.a]], b=columns[members[tests.b]]))
    no_pairs = PairTests(*np.empty((len(PairTests._fields), 0), int))
    tested = PairTests(*map(np.concatenate, zip(no_pairs, *groups, strict=True)))

    verdicts = _verdicts(tested, params, critical_value)
    if is_forced:
        chosen = tested._replace(hedge=tested.hedge.clip(*HEDGE_BOUNDS)).take(np.isfinite(tested.statistic))
    else:
        chosen = _best(tested.take(verdicts == PASSED), params.watch)
    return Selection(chosen, tested, verdicts)


def _log_prices(returns: np.ndarray, today: Panel, fewest: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns of the members that can be tested, and their log prices over a span that most have."""
    # By name, since the order of a desk's symbols may differ from that of a replay.
    columns = np.array(sorted(np.flatnonzero(today.bars["member"][0]), key=today.symbols.__getitem__), int)
    known = np.isfinite(returns[:, columns]).sum(axis=0)
    lengths = np.sort(known[known >= fewest])
    if len(lengths) < 2:
        return columns[:0], returns[:, :0]
    length = lengths[(len(lengths) - 1) // 2]
    columns = columns[(known >= length) & (returns[-_STILL_STEPS:, columns] != 0).any(axis=0)]
    return columns, np.vstack([np.zeros(len(columns)), returns[-length:, columns].cumsum(axis=0)])


def _verdicts(tests: PairTests, params: PairsParams, critical_value: float) -> np.ndarray:
    passes = [
        (tests.correlation > params.min_correlation) & (tests.return_correlation > params.min_return_correlation),
        tests.statistic < critical_value,
        tests.hedge == tests.hedge.clip(*HEDGE_BOUNDS),
    ]
    return _VERDICTS[np.cumprod(passes, axis=0).sum(axis=0)]


def _best(passed: PairTests, count: int) -> PairTests:
    """Return the pairs with the best sum of two ranks: how surely they revert, and how alike their returns are.

    Among thousands of pairs some pass the first by chance, and those seldom move alike from day to day.
    """
    ranks = rankdata(passed.statistic) + rankdata(-passed.return_correlation)
    uses, chosen = Counter[int](), []
    for index in np.argsort(ranks, kind="stable"):
        legs = passed.a.item(index), passed.b.item(index)
        if max(uses[leg] for leg in legs) < _PAIRS_A_SYMBOL:
            uses.update(legs)
            chosen.append(index)
            if len(chosen) == count:
                break
    return passed.take(np.array(chosen, int))
