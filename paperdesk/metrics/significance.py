"""Tests of whether luck could explain a series of returns. The null hypothesis is a mean of at most zero."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from arch.bootstrap import SPA, StationaryBootstrap
from scipy.special import ndtr, ndtri

from .returns import sharpe_of

_DRAWS = 1_000


def sharpe_interval(returns: pd.Series, periods_a_year: float) -> tuple[float, float]:
    """Return the 95% confidence interval of the annual Sharpe ratio, by the stationary bootstrap."""
    bootstrap = StationaryBootstrap(_block_length(len(returns)), returns.to_numpy(), seed=0)
    ratios = [sharpe_of(np.asarray(draw[0]), periods_a_year) for draw, _ in bootstrap.bootstrap(_DRAWS)]
    low, high = np.quantile(ratios, [0.025, 0.975])
    return float(low), float(high)


def deflated_sharpe(edge: pd.Series, trials: int = 1) -> float:
    """Return the probability that the true Sharpe ratio of `edge` exceeds what the luckiest of `trials` would show.

    It is 0 for a flat `edge`. As in Bailey and López de Prado (2014), with the trials' ratios spread as without skill.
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
    """Return the p-value that the mean of `edge` is positive, by flipping signs at random. It holds with few trades."""
    values = edge.to_numpy()
    generator = np.random.default_rng(0)
    # Flipping leaves the mean at least as high exactly when the flipped periods sum to at most zero.
    as_high = sum(values @ generator.integers(0, 2, len(values)) <= 0 for _ in range(_DRAWS))
    return float(as_high + 1) / (_DRAWS + 1)


def reality_check(edge: pd.Series, rivals: Sequence[pd.Series] = ()) -> float:
    """Return White's (2000) Reality Check p-value for the best mean among `edge` and its `rivals`."""
    return _best_mean_p_value(_side_by_side(edge, rivals), studentize=False, bound="upper")


def superior_ability(edge: pd.Series, rivals: Sequence[pd.Series] = ()) -> float:
    """Return Hansen's (2005) SPA p-value for `edge`, corrected for the `rivals` that were also tried.

    A better rival's skill must not count for `edge`, so the test steps down as Romano and Wolf (2005) do.
    """
    edges = _side_by_side(edge, rivals)
    ratios = np.array([sharpe_of(column) for column in edges.T])
    if not ratios[0]:
        return 1.0
    families = [edges]
    if (ratios > ratios[0]).any():
        families.append(edges[:, ratios <= ratios[0]])
    return max(_best_mean_p_value(family, studentize=True, bound="consistent") for family in families)


def strictest_p_value(edge: pd.Series, spa: float) -> float:
    """Return the largest of three p-values for `edge`: the given `spa`, the deflated Sharpe's and the sign flips'.

    SPA's bootstrap is too lenient with skew and fat tails in a short span, and both SPA and the deflated Sharpe ratio
    are too lenient with few trades. The sign-flip p-value is doubled, since an agent that quits while it is ahead, or
    averages down, passes such a test twice as often as it should.
    """
    return max(spa, 1 - deflated_sharpe(edge), min(2 * sign_flips(edge), 1.0))


def _side_by_side(edge: pd.Series, rivals: Sequence[pd.Series]) -> np.ndarray:
    """Return an array of `edge`'s periods × series, with `edge` first. A rival is zero in the periods that it lacks."""
    return np.column_stack([returns.reindex(edge.index, fill_value=0.0) for returns in (edge, *rivals)])


def _best_mean_p_value(edges: np.ndarray, studentize: bool, bound: str) -> float:
    edges = edges[:, np.ptp(edges, axis=0) > 1e-12]
    if not edges.size:
        return 1.0
    test = SPA(np.zeros(len(edges)), -edges, _block_length(len(edges)), _DRAWS, studentize=studentize, seed=0)
    test.compute()
    return (test.pvalues.to_dict()[bound] * _DRAWS + 1) / (_DRAWS + 1)


def _block_length(periods: int) -> int:
    """Return the bootstrap's mean block length. Resampling in blocks keeps the autocorrelation."""
    return max(round(periods ** (1 / 3)), 1)
