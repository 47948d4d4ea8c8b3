"""How often the gate passes a coin flip, and how often a real edge, in one round and over many."""

from collections import Counter
from datetime import date

import numpy as np
import pandas as pd
from paperdesk.daemon.settings import RetrainSettings
from paperdesk.feeds.simulated import SimulatedFeed

from paperdesk import AccountView, Agent, Decision, MarketView, Weights
from paperdesk.broker.terms import Terms
from paperdesk.evaluation.promotion import PASSED, Evidence, PairedComparison, ReturnSeries
from paperdesk.feed import Want
from paperdesk.market.build import build_panel
from paperdesk.market.times import DAY, midnight

from .harness import finish, report

FIRST, LAST, MARKETS = date(2022, 4, 1), date(2022, 6, 29), 300
LEVEL, ROUNDS = RetrainSettings().level, 16


class Follower(Agent):
    """Holds the symbols that rose, or with a negative `sign` those that fell. With none, it flips coins."""

    def __init__(self, sign: int, seed: int) -> None:
        super().__init__()
        self._sign, self._coins = sign, np.random.default_rng([seed, 1])

    def decide(self, market: MarketView, account: AccountView) -> Decision:
        moves = market.close[-1] - market.close[-2]
        scores = self._sign * moves if self._sign else self._coins.standard_normal(len(moves))
        return Weights(
            {symbol: 1 / len(moves) for symbol, score in zip(market.symbols, scores, strict=True) if score > 0}
        )


def passes(seed: int) -> dict[str, bool]:
    """The market reverses 0.3 of each move, and rises, falls or does neither. The champion bets on repeats."""
    feed = SimulatedFeed(SimulatedFeed.Params(seed=seed, pattern="echoes", strength=0.3, flips_on=date(2022, 1, 1)))
    dataset = feed.fetch(Want("us", DAY), midnight(FIRST, "us") - 11 * DAY, midnight(LAST, "us") + 14 * DAY)
    trend = np.exp(0.003 * (seed % 3 - 1) * dataset.bars.groupby("symbol").cumcount())
    for price in ("open", "high", "low", "close"):
        dataset.bars[price] *= trend
    panel = build_panel(dataset, "us")
    wrong, coin, right = (ReturnSeries.of(Follower(sign, seed), panel, Terms(), FIRST, LAST) for sign in (1, 0, -1))
    contests = {
        "coin": PairedComparison(coin, wrong),
        "wrong": PairedComparison(wrong, coin),
        "right": PairedComparison(right, wrong),
    }
    return {name: contest.verdict(LEVEL).outcome == PASSED for name, contest in contests.items()}


def passes_in_time(sharpe: float, seed: int) -> dict[str, bool]:
    """Return whether the test of a single round, and the pooled one, ever passes challengers with this Sharpe ratio."""
    generator, evidence = np.random.default_rng([seed, 2]), Evidence()
    passed = {"alone": False, "pooled": False}
    days = pd.bdate_range("2010-01-04", periods=ROUNDS * 63)
    for start in range(0, len(days), 63):
        quarter = days[start : start + 63]
        edge = pd.Series(0.005 * (generator.standard_t(5, 63) * 0.6**0.5 + sharpe / 252**0.5), quarter)
        challenger, champion = (ReturnSeries(gains, gains, 0 * edge, quarter) for gains in (edge, 0 * edge))
        figures = PairedComparison(challenger, champion).verdict(LEVEL, evidence).figures or {}
        evidence = Evidence.in_figures(figures) or evidence
        passed["alone"] |= figures.get("p_value", 1) <= LEVEL
        passed["pooled"] |= evidence.p_value <= LEVEL
    return passed | {"either": any(passed.values())}


if __name__ == "__main__":
    counts = Counter(name for seed in range(MARKETS) for name, passed in passes(seed).items() if passed)
    for name, work, goal in [
        ("coin", "A coin flip passes against a champion that is wrong", 10),
        ("wrong", "A challenger that is wrong passes against a coin flip", 0),
        ("right", "A challenger with the planted edge passes", 50),
    ]:
        report(work, f"{counts[name]} of {MARKETS} markets", 100 * counts[name] / MARKETS, goal, name != "right", "%")
    for sharpe in (0, 1, 2):
        shares = 100 * pd.DataFrame([passes_in_time(sharpe, seed) for seed in range(MARKETS)]).mean()
        work = f"Pooled over {ROUNDS} quarters, challengers with a Sharpe ratio of {sharpe} pass"
        detail = f"some quarter alone passes in {shares['alone']:.0f}%, and either test in {shares['either']:.0f}%"
        if sharpe:
            print(f"{work}: {shares['pooled']:.0f}%\n    {detail}")
        else:
            report(work, detail, shares["pooled"], 100 * LEVEL, True, "%")
    finish()
