"""Measures how far the factors of one sheet repeat each other, and what each adds to the rest."""

from math import ceil

import numpy as np

from .block import Block

_KEPT_CELLS = 25_000_000  # factors × bars × stocks, from one block
_RIDGE = 1e-9  # lets the matrix be inverted when some factors are copies or combinations of others
_MIN_UNEXPLAINED = 1e-4  # a smaller share of a factor's variance is rounding error


class Overlap:
    """Sums the products of the factors' ranks over many bars, so that no factor's values need be kept."""

    def __init__(self, count: int) -> None:
        # The forward returns take the last row and column of both.
        self._products = np.zeros((count + 1, count + 1))
        self._squares = np.zeros((count + 1, count + 1))  # of the row's ranks, where the column's are known too
        self._products_with_returns = np.zeros((count + 1, count + 1))  # on the bars that have forward returns

    def add_bar(self, factor_ranks: np.ndarray, return_ranks: np.ndarray, weight: float = 1) -> None:
        """Take in one bar's centred ranks: factors × tradable stocks, and those of the stocks' forward returns."""
        ranks = np.vstack([factor_ranks, return_ranks], dtype=float)
        known = ~np.isnan(ranks)
        ranks = np.where(known, ranks, 0) * np.sqrt(weight / max(len(return_ranks), 1))  # whatever its count of stocks
        products = ranks @ ranks.T
        self._products += products
        self._squares += (ranks * ranks).astype(np.float32) @ known.T.astype(np.float32)
        if products[-1, -1]:
            self._products_with_returns += products

    def correlations(self) -> np.ndarray:
        """Return the rank correlation of each pair of factors, over the stocks that have both. It is NaN if none do."""
        scales = np.sqrt(self._squares * self._squares.T)
        return (self._products / np.where(scales > 0, scales, np.nan)).clip(-1, 1)[:-1, :-1]

    def residuals(self) -> tuple[np.ndarray, np.ndarray]:
        """Regress each factor's ranks on all the others', and return the residuals' ICs and shares of the variance.

        One regression covers all bars, since a single bar may have fewer stocks than there are factors. A missing rank
        counts as average. Both results are NaN for a factor that never varies.
        """
        products = self._products_with_returns
        ics, unexplained = np.full((2, len(products) - 1), np.nan)
        used = np.flatnonzero((products.diagonal()[:-1] > 0) & (self._squares[-1, :-1] > 0))
        scales = np.sqrt(products.diagonal()[used])
        mutual = products[np.ix_(used, used)] / np.outer(scales, scales)
        # A row of the inverse, over its diagonal item, has the weights that give that factor's residual.
        inverse = np.linalg.inv(mutual + _RIDGE * np.eye(len(used)))
        weights = inverse / inverse.diagonal()[:, None]
        variances = ((weights @ mutual) * weights).sum(axis=1).clip(0, 1)
        covariances = weights @ (products[used, -1] / scales)
        deviations = np.sqrt(variances.clip(min=_MIN_UNEXPLAINED) * self._squares[-1, used])
        ics[used] = np.where(variances > _MIN_UNEXPLAINED, covariances / deviations, 0).clip(-1, 1)
        unexplained[used] = variances
        return ics, unexplained


class ComparedBars:
    """Keeps every factor's ranks on as many of a block's sampled bars as fit in memory, until all are known."""

    def __init__(self, block: Block, factors: int) -> None:
        stocks = block.tradable.shape[1]
        self._block = block
        self._step = max(ceil(factors * len(block.sample) * stocks / _KEPT_CELLS), 1)
        self._bars = block.sample[:: self._step]
        self._ranks = np.empty((len(self._bars), factors, stocks), np.float32)

    def keep(self, number: int, ranks: np.ndarray) -> None:
        self._ranks[:, number] = ranks[self._bars]

    def add_to(self, overlap: Overlap) -> None:
        return_ranks = self._block.sampled_return_ranks[:: self._step]
        for ranks, returns, tradable in zip(self._ranks, return_ranks, self._block.tradable[self._bars], strict=True):
            overlap.add_bar(ranks[:, tradable], returns[tradable], self._step)
