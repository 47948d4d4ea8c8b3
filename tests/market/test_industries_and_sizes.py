import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy.stats import norm, rankdata

from paperdesk.formulas.neutral import neutralize, normal_scores
from paperdesk.market.industries import NO_INDUSTRY, Industries
from paperdesk.market.sizes import log_sizes, market_values
from tests.factor_sheet.markets import bars_of, panel_of, symbols_of, walks


def test_a_stock_borrows_the_industry_of_the_nearest_before_it_that_traded():
    generator = np.random.default_rng(0)
    _, closes = walks(generator, 30, 12)
    closes[1:][generator.random((29, 12)) < 0.4] = np.nan
    own = [None, "b", None, None, "a", "c", None, "a", None, None, None, None]
    closes[7] = np.where([name is None for name in own], closes[0], np.nan)
    panel = panel_of(bars_of(closes), securities=pd.DataFrame({"symbol": symbols_of(12), "industry": own}))

    def expected(day, stock):
        lenders = (own[other] for other in range(stock, stock - 12, -1) if own[other] and closes[day, other] > 0)
        name = own[stock] or next(lenders, None)
        return "abc".index(name) if name else NO_INDUSTRY

    codes = np.array([[expected(day, stock) for stock in range(12)] for day in range(30)])
    assert (Industries(panel).on(slice(None)) == codes).all() and (codes[7] == NO_INDUSTRY).sum() == 8
    order = generator.permutation(12)
    assert (
        Industries(panel.only(np.array(panel.symbols)[order])).on(np.array([3, 9])) == codes[[3, 9]][:, order]
    ).all()


def test_a_size_comes_from_the_first_column_that_gives_one():
    nan = np.nan
    closes = np.array([[10.0, 20, 30, 40], [11, 21, nan, 41]])
    fields = {"market_cap": [7e9, nan, 0, nan], "total_shares": [1, 2e8, nan, nan], "float_shares": [1, 1, 3e8, nan]}
    panel = panel_of(bars_of(closes, **fields), fields=list(fields))
    assert_allclose(market_values(panel, slice(None))[:, [0, 1, 3]], [[7e9, 4e9, nan], [7e9, 4.2e9, nan]])
    assert_allclose(log_sizes(panel, slice(1)), np.log([[7e9, 4e9, 9e9, nan]]))
    without = panel_of(bars_of(walks(np.random.default_rng(0), 9, 4)[1]))
    assert_allclose(log_sizes(without, slice(5, 9)), np.log(without.bars["daily_value"][5:]), rtol=1e-6)


def test_neutralising_leaves_the_residuals_of_least_squares():
    generator = np.random.default_rng(1)
    values, sizes = generator.normal(size=(2, 6, 40))
    values[generator.random(values.shape) < 0.2] = values[0] = np.nan
    industries = generator.integers(-1, 4, values.shape, np.int32)
    for by_industry, by_size in [(True, True), (True, False), (False, True)]:
        found = neutralize(values, industries if by_industry else None, sizes if by_size else None)
        assert (np.isnan(found) == np.isnan(values)).all()
        for day, known in list(enumerate(~np.isnan(values)))[1:]:
            dummies = industries[day, :, None] * by_industry == np.arange(-1, 4)
            exposures, targets = np.column_stack([dummies, sizes[day] * by_size])[known], values[day, known]
            assert_allclose(found[day, known], targets - exposures @ np.linalg.lstsq(exposures, targets)[0], atol=1e-12)


def test_normal_scores_are_the_normal_quantiles_of_the_ranks():
    values = np.random.default_rng(2).standard_cauchy((3, 500)).round(1)
    values[:, :100] = np.nan
    expected = norm.ppf((rankdata(values, axis=1, nan_policy="omit") - 0.5) / 400)
    assert_allclose(normal_scores(values), expected, atol=5e-3)
