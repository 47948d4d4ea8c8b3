"""What the miner is taught: returns that could have been had, and nothing that only hindsight knows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from paperdesk.plugins.factors.agent import Factors
from paperdesk.plugins.factors.labels import Labels
from paperdesk.plugins.factors.library import library
from paperdesk.plugins.factors.params import FactorsParams
from paperdesk.plugins.factors.ranker import Ranker
from scipy.stats import norm

from paperdesk.files.dataset import Dataset
from paperdesk.formulas.features import features_of
from paperdesk.formulas.ranks import CorrelationTarget
from paperdesk.learning.training import Training
from paperdesk.market.build import build_panel
from paperdesk.market.tradability import tradable

from .markets import panel_from, stocks, wide

PRICES = ["open", "high", "low", "close"]


def labels_of(panel, rows, **settings):
    rows = np.array(rows)
    return Labels(panel, rows, FactorsParams(**settings), tradable(panel, rows)).over_horizon()


def trained(panel, **settings):
    params = FactorsParams(steps=1_500, pool=5, **settings)
    model = Factors.train(params, Training("factors", panel, 60, seeds=[0]))
    return model, Ranker(model, params)


def test_a_label_is_the_return_from_the_next_open_net_of_industry_and_size():
    bars = stocks(0, 40, 60)
    symbols = bars["symbol"].unique()
    bars["total_shares"] = 1e8 * (1 + bars["symbol"].str[4:6].astype(int))
    securities = pd.DataFrame({"symbol": symbols, "industry": list("ABC") * 20})
    panel = build_panel(Dataset(bars, securities=securities), "cn", fields=["total_shares"])

    opens, closes = wide(bars)["open"], wide(bars)["close"]
    earned = sum(opens.iloc[21 + days] / opens.iloc[21] - 1 for days in (1, 2, 5, 10))
    quantiles = norm.ppf((earned.rank() - 0.5) / 60)
    exposures = np.column_stack([np.tile(np.eye(3), (20, 1)), np.log(closes.iloc[20] * np.arange(1, 61))])
    residuals = quantiles - exposures @ np.linalg.lstsq(exposures, quantiles)[0]
    assert_allclose(labels_of(panel, [20])[0], residuals / residuals.std(), atol=3e-3)


def test_a_stock_that_cannot_be_bought_at_the_next_open_has_no_label():
    bars = stocks(0, 40, 8)
    tomorrow = bars["time"] == bars["time"].unique()[21]
    bars.loc[tomorrow & (bars["symbol"] == "600001.SH"), PRICES] = (bars["close"].shift() * 1.1).round(2)
    panel = panel_from(bars[~(tomorrow & (bars["symbol"] == "600002.SH"))])
    assert np.flatnonzero(np.isnan(labels_of(panel, [20])[0])).tolist() == [1, 2]


@pytest.mark.parametrize(("entry", "verdict"), [("close", "holds up"), ("open", "no evidence")])
def test_an_edge_that_is_gone_by_the_next_open_is_not_learned(entry, verdict):
    bars = stocks(0, 500, 60)
    surprise = np.log(bars["volume"]).groupby(bars["symbol"]).shift().sub(15).fillna(0)
    gaps = np.exp((0.02 * surprise).clip(-0.04, 0.04).groupby(bars["symbol"]).cumsum())
    bars[[*PRICES, "amount"]] = bars[[*PRICES, "amount"]].mul(gaps, axis=0).round(2)
    model, _ = trained(panel_from(bars), entry=entry, horizon=2)
    assert verdict in model.manifest.facts["summary"]


def test_a_missing_industry_does_not_teach_which_stocks_will_fail():
    bars = stocks(0, 700, 60)
    symbols = bars["symbol"].unique()
    doomed = np.arange(60) % 5 == 2
    securities = pd.DataFrame({"symbol": symbols, "industry": np.where(doomed, None, list("ABC") * 20)})
    with_gaps, complete = (
        panel_from(bars, securities=table) for table in (securities, securities.assign(industry=list("CAB") * 20))
    )
    _, ranker = trained(with_gaps[:500])
    rows = np.arange(600, 610)
    scores = ranker.scores(with_gaps, rows)[0]
    assert np.isfinite(scores).all() and (scores == ranker.scores(complete, rows)[0]).all()
    assert np.isfinite(labels_of(with_gaps, rows)).all()


def test_the_network_learns_what_no_sum_of_formulas_can():
    generator = np.random.default_rng(0)
    bars = stocks(0, 600, 60).assign(a=generator.normal(size=36_000), b=generator.normal(size=36_000))
    moves = (0.01 * bars["a"] * bars["b"]).clip(-0.04, 0.04).groupby(bars["symbol"]).shift(2).fillna(0)
    drift = np.exp(moves.groupby(bars["symbol"]).cumsum())
    bars[[*PRICES, "amount"]] = bars[[*PRICES, "amount"]].mul(drift, axis=0).round(2)
    panel = build_panel(Dataset(bars), "cn", fields=["a", "b"])
    rows = np.arange(500, 600)
    truth = CorrelationTarget((panel.fields["a"] * panel.fields["b"])[rows])
    settings = {"fields": ["a", "b"], "horizon": 1, "steps": 1, "rollout": 2, "passes": 10}
    found = {}
    for combine in ("network", "linear"):
        params = FactorsParams(combine=combine, **settings)
        ranker = Ranker(Factors.train(params, Training("factors", panel[:500], 60, seeds=[0])), params)
        found[combine] = truth.spearman(ranker.scores(panel, rows)[0]).mean()
    assert found["network"] > 0.3 > 0.1 > found["linear"]


def test_the_library_does_without_what_the_data_lacks():
    bars = stocks(0, 10, 5)
    sizes = []
    for lacking in ([], ["amount"], ["amount", "volume"]):
        features = features_of(panel_from(bars.drop(columns=lacking)))
        formulas = library(features)
        assert all(formula.features <= set(features) and formula.lookback <= 250 for formula in formulas)
        sizes.append(len(formulas))
    assert sizes[0] > sizes[1] > sizes[2] > 50
