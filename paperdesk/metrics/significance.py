"""Tests of whether luck could explain a series of returns. The null hypothesis is a mean of at most zero."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri, stdtr

from .returns import sharpe_of

_DRAWS = 2_000
_MAX_BUCKETS = 1_500  # a longer series is resampled in sums of neighbouring periods
_FEW_PERIODS = 15  # that carry the variance; with fewer, the mean is far from normal
_QUIET_END = 0.15  # a last tenth with less than this share of the usual variance has stopped taking risk
_AVERAGING_DOWN = 0.27  # the correlation of a period's risk with the losses before it


def p_value_of(gains: pd.Series) -> float:
    """Return the p-value that the mean of these per-period gains is above zero.

    It is Newey and West's t-test, made stricter by negative skew. Where the risk was uneven, their sum is far from
    normal, and must also pass Hoeffding's bound, which holds for any bets on a fair coin.
    """
    values = gains.to_numpy()
    if len(values) < 3 or not (ratio := sharpe_of(values)):
        return 1.0
    lags = int(4 * (len(values) / 100) ** (2 / 9))
    error = np.sqrt(_long_run_variance(values, lags) * max(_sharpe_variance(values, ratio), 1) / len(values))
    p_value = float(stdtr(max(1.5 * len(values) / (lags + 1) - 1, 1), -values.mean() / error))
    if _has_uneven_risk(values):
        return max(p_value, float(np.exp(-(max(values.sum(), 0) ** 2) / (2 * values @ values))))
    return p_value


def _has_uneven_risk(gains: np.ndarray) -> bool:
    """Return whether the gains come from a few periods, stop early, or are staked higher after losses."""
    squares, sizes = gains**2, np.abs(gains)
    carrying_periods = squares.sum() ** 2 / (squares @ squares)
    has_few_periods = carrying_periods < min(_FEW_PERIODS, len(gains) / 10)
    has_stopped = squares[-max(len(gains) // 10, _FEW_PERIODS) :].mean() < _QUIET_END * squares.mean()
    leads = (gains - gains.mean()).cumsum()[:-1]
    correlation = max(_AVERAGING_DOWN, 3 / len(gains) ** 0.5)  # a short record shows some by chance
    averages_down = np.cov(sizes[1:], leads)[0, 1] < -correlation * sizes.std() * leads.std()
    return bool(has_few_periods or has_stopped or averages_down)


def sharpe_interval(returns: pd.Series, periods_a_year: float, short_rate: float = 0.0) -> tuple[float, float]:
    """Return the bootstrap's 95% interval of the annual Sharpe ratio, net of `short_rate` for each period."""
    values = returns.to_numpy()
    weights = _resampled_counts(len(values)) / len(values)
    means = weights @ values
    deviations = np.sqrt((weights @ (values - values.mean()) ** 2 - (means - values.mean()) ** 2).clip(0))
    ratios = np.divide(means - short_rate, deviations, out=np.zeros(_DRAWS), where=deviations > 1e-12)
    low, high = np.quantile(ratios * periods_a_year**0.5, [0.025, 0.975])
    return float(low), float(high)


def deflated_sharpe(edge: pd.Series, trials: int = 1) -> float:
    """Return the probability that the true Sharpe ratio of `edge` exceeds what the luckiest of `trials` would show.

    It is 0 for a flat `edge`. As in Bailey and López de Prado (2014), with the trials' ratios spread as without skill.
    """
    if not (ratio := sharpe_of(edge)):
        return 0.0
    variance = _sharpe_variance(edge.to_numpy(), ratio) / (len(edge) - 1)
    luckiest = 0.0
    if trials > 1:
        luckiest = (1 - np.euler_gamma) * ndtri(1 - 1 / trials) + np.euler_gamma * ndtri(1 - 1 / (trials * np.e))
    return float(ndtr((ratio - luckiest / (len(edge) - 1) ** 0.5) / max(variance, 1e-24) ** 0.5))


class TrialBootstrap:
    """One stationary bootstrap of an edge together with the `rivals` that were also tried, on the same dates or not."""

    def __init__(self, edge: pd.Series, rivals: Sequence[pd.Series] = ()) -> None:
        trials = [edge, *(rival for rival in rivals if sharpe_of(rival))]
        times = np.unique(np.concatenate([trial.index.to_numpy() for trial in _one_of_each_span(trials)]))
        deviations = np.zeros((len(trials), min(len(times), _MAX_BUCKETS)), np.float32)
        for row, trial in zip(deviations, trials, strict=True):
            values, aligned = trial.to_numpy(), np.zeros(len(times))
            aligned[times.searchsorted(trial.index.to_numpy())] = values - values.mean()
            row[:] = _in_buckets(aligned)
        self._sums = np.array([trial.to_numpy().sum() for trial in trials])
        self._draws = _resampled_counts(deviations.shape[1]) @ deviations.T  # draws × trials, of sums without skill
        errors = self._draws.std(axis=0).clip(1e-15)
        self._scores = self._sums / errors
        # As in Hansen (2005), a rival that clearly loses had little chance of being the luckiest.
        is_hopeless = self._scores < -np.sqrt(2 * np.log(np.log(max(len(edge), 3))))
        is_hopeless[0] = False
        self._drawn_scores = self._draws / errors + (self._scores * is_hopeless).astype(np.float32)

    def corrected(self, p_value: float) -> float:
        """Return the chance that the luckiest of all the trials does as well as `p_value`, which is the edge's alone.

        Trials that resemble the edge or each other add little, and copies add nothing.
        """
        passes = self._drawn_scores >= -ndtri(p_value)
        by_rivals = np.mean(passes[:, 1:].any(axis=1) & ~passes[:, 0])
        return float(min(p_value + by_rivals, p_value * len(self._sums), 1.0))

    def reality_check(self) -> float:
        """Return White's (2000) Reality Check p-value for the edge."""
        return _stepped_down(self._sums, self._draws) if self._sums[0] else 1.0

    def superior_ability(self) -> float:
        """Return Hansen's (2005) SPA p-value for the edge."""
        return _stepped_down(self._scores, self._drawn_scores) if self._sums[0] else 1.0


def reality_check(edge: pd.Series, rivals: Sequence[pd.Series] = ()) -> float:
    """Return White's (2000) Reality Check p-value for the best mean among `edge` and its `rivals`."""
    best, *others = sorted([edge, *rivals], key=lambda trial: -trial.to_numpy().sum())
    return TrialBootstrap(best, others).reality_check()


def _stepped_down(scores: np.ndarray, draws: np.ndarray) -> float:
    """Return the p-value of the best of the `scores`, or if larger that of the first among those that are no better.

    A better rival's skill must not count for the first, so the test steps down as Romano and Wolf (2005) do.
    """
    families = np.ones(len(scores), bool), scores <= scores[0]
    return max(_share_of_draws(draws[:, family].max(axis=1) >= scores[family].max()) for family in families)


def _share_of_draws(as_high: np.ndarray) -> float:
    return float(as_high.sum() + 1) / (len(as_high) + 1)


def _one_of_each_span(trials: Sequence[pd.Series]) -> list[pd.Series]:
    return list({trial.index.to_numpy().tobytes(): trial for trial in trials}.values())


def _long_run_variance(values: np.ndarray, lags: int) -> float:
    """Return the variance of a period with that of `lags` autocovariances, by Bartlett's weights.

    Those weights miss some of a positive autocorrelation, which is put back as if it were of the first order.
    """
    deviations = values - values.mean()
    sums = np.convolve(deviations, np.ones(lags + 1))
    rho = float(np.clip(deviations[1:] @ deviations[:-1] / (deviations @ deviations), 0, 0.97))
    steps = np.arange(1, lags + 1)
    captured = (1 + 2 * (1 - steps / (lags + 1)) @ rho**steps) * (1 - rho) / (1 + rho)
    return float(sums @ sums / captured) / (lags + 1) / max(len(values) - lags - 1, 1)


def _sharpe_variance(values: np.ndarray, ratio: float) -> float:
    """Return the variance of the estimated Sharpe ratio `ratio` times the periods, allowing for skew and fat tails."""
    scores = (values - values.mean()) / values.std()
    return float(1 - np.mean(scores**3) * ratio + (np.mean(scores**4) - 1) / 4 * ratio**2)


def _in_buckets(values: np.ndarray) -> np.ndarray:
    count = min(len(values), _MAX_BUCKETS)
    return np.add.reduceat(values, np.arange(count) * len(values) // count)


@lru_cache(2)
def _resampled_counts(periods: int) -> np.ndarray:
    """Return how often the stationary bootstrap takes each period, as draws × periods.

    It takes blocks, whose mean length is the cube root of the periods, and so keeps the autocorrelation.
    """
    generator, steps = np.random.default_rng(0), np.arange(periods)
    counts = np.empty((_DRAWS, periods), np.float32)
    for draw in counts:
        block = (generator.random(periods) < periods ** (-1 / 3)).cumsum()
        shifts = generator.integers(0, periods, block[-1] + 1)
        draw[:] = np.bincount((steps + shifts[block]) % periods, minlength=periods)
    return counts
