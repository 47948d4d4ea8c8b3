"""Could luck have earned this? Each test takes returns by period whose mean, without skill, is at most zero."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from arch.bootstrap import SPA, StationaryBootstrap
from scipy.special import ndtr, ndtri

from .returns import sharpe_of

_DRAWS = 1_000


def sharpe_interval(returns: pd.Series, a_year: float) -> tuple[float, float]:
    """The 95% interval of the annual Sharpe ratio, by the stationary bootstrap."""
    bootstrap = StationaryBootstrap(_block(len(returns)), returns.to_numpy(), seed=0)
    ratios = [sharpe_of(np.asarray(draw[0]), a_year) for draw, _ in bootstrap.bootstrap(_DRAWS)]
    low, high = np.quantile(ratios, [0.025, 0.975])
    return float(low), float(high)


def deflated_sharpe(edge: pd.Series, trials: int = 1) -> float:
    """The chance that the true Sharpe ratio is above what the luckiest of so many trials would show.

    Bailey and López de Prado (2014). The trials' ratios are taken to spread as they would without skill.
    """
    if not (ratio := sharpe_of(edge)):
        return 0.0
    scores = (edge.to_numpy() - edge.to_numpy().mean()) / edge.to_numpy().std()
    variance = (1 - np.mean(scores**3) * ratio + (np.mean(scores**4) - 1) / 4 * ratio**2) / (len(edge) - 1)
    luckiest = 0.0
    if trials > 1:
        luckiest = (1 - np.euler_gamma) * ndtri(1 - 1 / trials) + np.euler_gamma * ndtri(1 - 1 / (trials * np.e))
    return float(ndtr((ratio - luckiest / (len(edge) - 1) ** 0.5) / max(variance, 1e-24) ** 0.5))


def sign_flips(edge: pd.Series) -> float:
    """The chance of as high a mean, were each period as likely to be a loss as a gain. It holds for few trades too."""
    values, generator = edge.to_numpy(), np.random.default_rng(0)
    as_high = sum(values @ generator.integers(0, 2, len(values)) <= 0 for _ in range(_DRAWS))  # sums those flipped
    return float(as_high + 1) / (_DRAWS + 1)


def reality_check(edge: pd.Series, rivals: Sequence[pd.Series] = ()) -> float:
    """White's (2000) p-value for the best mean among `edge` and its `rivals`."""
    return _best_of(_side_by_side(edge, rivals), studentize=False, bound="upper")


def superior_ability(edge: pd.Series, rivals: Sequence[pd.Series] = ()) -> float:
    """Hansen's (2005) p-value for `edge`, allowing for the luck that its `rivals` had a chance at.

    A better rival's skill is not this one's, so the test steps down as Romano and Wolf (2005) do.
    """
    edges = _side_by_side(edge, rivals)
    ratios = np.array([sharpe_of(column) for column in edges.T])
    if not ratios[0]:
        return 1.0
    families = [edges, edges[:, ratios <= ratios[0]]][: 1 + (ratios > ratios[0]).any()]
    return max(_best_of(family, studentize=True, bound="consistent") for family in families)


def strictest(edge: pd.Series, spa: float) -> float:
    """The p-value that a verdict goes by, given that of `superior_ability`.

    The bootstrap is too kind to skew and fat tails in a short span, and both tests are to a few trades. An agent that
    quits while it is ahead, or averages down, passes any such test twice as often as it should.
    """
    return max(spa, 1 - deflated_sharpe(edge), min(2 * sign_flips(edge), 1.0))


def _side_by_side(edge: pd.Series, rivals: Sequence[pd.Series]) -> np.ndarray:
    """A rival earns nothing in the periods that it did not trade."""
    return np.column_stack([each.reindex(edge.index, fill_value=0.0) for each in (edge, *rivals)])


def _best_of(edges: np.ndarray, studentize: bool, bound: str) -> float:
    edges = edges[:, np.ptp(edges, axis=0) > 1e-12]
    if not edges.size:
        return 1.0
    test = SPA(np.zeros(len(edges)), -edges, _block(len(edges)), _DRAWS, studentize=studentize, seed=0)
    test.compute()
    return (test.pvalues.to_dict()[bound] * _DRAWS + 1) / (_DRAWS + 1)


def _block(periods: int) -> int:
    """The mean length of the resampled runs, which keep what one period owes to the last."""
    return max(round(periods ** (1 / 3)), 1)
