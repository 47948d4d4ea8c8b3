"""How much of a planted edge the default ISTG and minute agents earn, on markets that they have not seen.

`python -m benchmarks.planted [istg|minute]`. The rule follows a fading mean of the returns, with the settings that earn
most on the training market. Both trade through the broker, with costs.
"""

import sys
import time

import numpy as np

from paperdesk.learning.training import DEFAULT_SEEDS, Training
from paperdesk.loading import agent_class
from tests.planted import Follower, best_follower, log_return, planted

from .harness import finish, report

BUDGET, FIRST_SEED = 240, 200
# The shape, the days to train on, the symbols, the bars that a drift lasts, and its size over the noise.
MARKETS = {
    "istg": [
        ("regimes", 1_500, 20, 25, 0.3),
        ("regimes", 2_000, 50, 40, 0.12),
        ("regimes", 2_500, 1, 30, 0.4),
        ("fading", 1_500, 30, 20, 0.2),
        ("bursts", 1_000, 10, 15, 0.35),
        ("waves", 1_000, 8, 20, 0.3),
        ("shared", 1_500, 10, 30, 0.3),
        ("noise", 1_500, 20, 20, 0),
    ],
    "minute": [
        ("regimes", 80, 1, 30, 0.3),
        ("regimes", 200, 1, 60, 0.12),
        ("fading", 120, 1, 15, 0.25),
        ("bursts", 60, 1, 10, 0.5),
        ("waves", 40, 2, 20, 0.3),
        ("noise", 80, 1, 20, 0),
    ],
}


def measure(name: str, shape: str, days: int, symbols: int, lasts: int, strength: float) -> None:
    kind, intraday = agent_class(name), name == "minute"
    seen = planted(shape, FIRST_SEED, days, symbols, lasts, strength, intraday)
    unseen = [
        planted(shape, FIRST_SEED + n, 20 if intraday else 800, symbols, lasts, strength, intraday) for n in range(1, 7)
    ]

    began, params = time.monotonic(), kind.training_params(kind.Params(), seen.symbols)
    model = kind.train(params, Training(name, seen, 0, seeds=range(DEFAULT_SEEDS), deadline=began + BUDGET))
    took = f"trained in {time.monotonic() - began:.0f} s"
    gains = np.array([log_return(kind(params, model), panel) for panel in unseen])
    work = f"{name}, {shape} of {lasts} bars at {strength}, {symbols} symbols"
    if shape == "noise":
        error = gains.std(ddof=1) / len(gains) ** 0.5
        detail = f"log return {gains.mean():+.3f} ± {error:.3f}, {took}"
        report(work, detail, gains.mean() / max(error, 1e-9), 2, at_most=True, unit=" standard errors")
    else:
        settings = best_follower(seen[:30_000], lasts)
        rule = np.mean([log_return(Follower(*settings), panel) for panel in unseen])
        report(work, f"log return {gains.mean():.2f} against {rule:.2f}, {took}", gains.mean() / rule, 0.8)


if __name__ == "__main__":
    for name in sys.argv[1:] or MARKETS:
        for market in MARKETS[name]:
            measure(name, *market)
    finish()
