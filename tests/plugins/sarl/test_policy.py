"""The network, the costs and the orders, each against an answer worked out another way."""

import numpy as np
import pandas as pd
import pytest
import torch
from paperdesk.plugins.sarl.features import DELAY, PolicyInputs, price_relatives
from paperdesk.plugins.sarl.learner import PortfolioLearner, batch_starts
from paperdesk.plugins.sarl.network import Eiie
from paperdesk.plugins.sarl.params import SarlParams
from paperdesk.plugins.sarl.trading import Costs, rebalance
from torch.nn.functional import conv1d

from paperdesk import Agent, Terms, Weights
from paperdesk.broker.broker import Broker
from paperdesk.files.dataset import Dataset
from paperdesk.market.build import build_panel
from paperdesk.replay import replay
from tests.markets import bars_of, panel_of, walks

FACTS = {"usual_move": 0.01, "bars": 1_000}


def inputs_of(panel, window=31):
    return PolicyInputs.of(panel, window, np.random.default_rng(0).normal(size=(*panel.bars.shape, 1)))


def kept(held, wanted, costs):
    return costs.remainder(*(torch.tensor([weights], dtype=torch.float64) for weights in (held, wanted))).item()


def test_the_commission_factor_has_the_sources_values():
    costs = Costs(0.0025, 0.0025)
    assert kept([1, 0, 0], [0, 1, 0], costs) == pytest.approx(0.9975, abs=1e-15)
    assert kept([0, 1, 0], [0, 0, 1], costs) == pytest.approx(0.99500625, abs=1e-15)
    assert kept([0.2, 0.3, 0.5], [0.2, 0.3, 0.5], costs) == pytest.approx(1, abs=1e-15)


def test_the_commission_factor_balances_the_cash_and_has_the_true_slope():
    held, wanted = torch.from_numpy(np.random.default_rng(0).dirichlet(np.ones(6), (2, 40)))
    costs = Costs(0.03, 0.05)
    change = costs.remainder(held, wanted)[:, None] * wanted - held
    raised, spent = (-change[:, 1:]).relu().sum(1) * 0.95, change[:, 1:].relu().sum(1) / 0.97
    np.testing.assert_allclose(change[:, 0], raised - spent, atol=1e-14)
    assert torch.autograd.gradcheck(costs.remainder, (held[:4].requires_grad_(), wanted[:4].requires_grad_()))


@pytest.mark.parametrize(
    ("market", "symbols", "rates"),
    [
        ("crypto", ["A/USDT", "B/USDT", "C/USDT"], {"taker": 0.0025}),
        ("us", "ABC", {}),
        ("cn", ["600001.SH", "600002.SH", "000001.SZ"], {}),
    ],
)
def test_the_reward_agrees_with_the_broker(market, symbols, rates):
    generator, count = np.random.default_rng(0), 200
    bars = bars_of(walks(0, count, symbols))
    # The broker sizes weights at the close and the reward at the open, so they agree where there is no gap between.
    prices, is_split = ["open", "close"], (bars["symbol"] == symbols[0]) & (bars["time"] >= bars["time"][100])
    bars.loc[is_split, prices] /= 1.02
    bars = bars.assign(high=bars[prices].max(axis=1) + 0.01, low=bars[prices].min(axis=1))
    actions = pd.DataFrame({"symbol": [bars["symbol"][0]], "date": bars["time"][[100]].to_numpy(), "split": 1.02})
    panel, terms = build_panel(Dataset(bars, actions=actions), market), Terms(cash=1e9, rates=rates)
    weights = generator.dirichlet(np.ones(4), count)
    weights[-DELAY:] = 1, 0, 0, 0

    class Scripted(Agent):
        def decide(self, market, account):
            return Weights(dict(zip(market.symbols, weights[account.age, 1:], strict=True)))

    moves = np.pad(price_relatives(panel)[DELAY:].astype(float), ((0, 0), (1, 0)), constant_values=1)
    grown = weights[:-DELAY] * moves
    held = np.vstack([[1, 0, 0, 0], grown / grown.sum(1, keepdims=True)])
    broker = Broker(panel, terms)
    slippage = broker.slippage(1e9 / 3)[1:]
    kept = Costs.fees_of(broker).remainder(torch.from_numpy(held), torch.from_numpy(weights[:-1]), slippage)
    paid = kept.log().sum().item()
    booked = np.log1p(replay(Scripted(), panel, terms).performance.total_return)
    assert booked - np.log(grown.sum(1)).sum() == pytest.approx(paid, rel=0.005)


def test_the_network_is_two_convolutions_over_prices_divided_by_the_last_close():
    panel = panel_of(walks(0, 50, "ABC"))
    inputs, network = (
        inputs_of(panel),
        Eiie(SarlParams(preset="paper"), 1, FACTS, [4, 5]).double().requires_grad_(False),
    )
    generator = torch.Generator().manual_seed(0)
    for parameter in network.parameters():
        parameter.normal_(generator=generator)
    previous = torch.tensor([0.1, 0.2, 0.3], dtype=torch.float64)
    found = network.weights(network.score_span(inputs, range(35, 45)), previous, inputs.ready[35:45])[1, 5]

    prices = np.stack([panel.bars[name][10:41].T for name in ("close", "high", "low")], axis=1)
    windows = torch.from_numpy(prices / prices[:, :1, -1:])
    filtered = conv1d(windows, network.filters[1].view(3, 2, 3).mT, network.filter_bias[1, :, 0]).relu()
    spanned = conv1d(filtered, network.spanning[1].view(10, 3, 30), network.spanning_bias[1, :, 0]).relu()[..., 0]
    scores = spanned @ network.for_prices[1, 0] + network.for_previous[1, 0] * previous
    scores += network.for_signal[1, 0] * torch.from_numpy(inputs.signal[40, :, 0])
    np.testing.assert_allclose(found.log(), torch.cat([network.cash[1, 0], scores]).log_softmax(0), atol=1e-4)


def test_batches_lie_at_a_geometric_distance_from_the_newest():
    starts = batch_starts(range(10, 14), 0.5, [np.random.default_rng(0)] * 15_000)
    np.testing.assert_allclose(np.bincount(starts)[10:] / 15_000, np.array([1, 2, 4, 8]) / 15, atol=0.012)


def test_a_batch_reads_the_weight_memory_and_writes_back_to_it():
    inputs, params = inputs_of(panel_of(walks(0, 60))), SarlParams(batch=10, recency=0.999999)
    network = Eiie(params, 1, FACTS, [0])
    network.for_previous.data[:] = 3
    learner = PortfolioLearner(network, params, Costs(0.001, 0.001), np.zeros((60, 2)))
    learner.memory[0, 47] = 0, 1, 0
    learner.update(inputs, range(30, 60), [np.random.default_rng(0)])
    assert np.flatnonzero((learner.memory[0] != np.float32(1 / 3)).any(axis=1)).tolist() == list(range(47, 58))
    np.testing.assert_allclose(learner.memory[0, 48], np.exp([-2, 3, 0]) / np.exp([-2, 3, 0]).sum(), rtol=1e-6)


def test_what_could_not_be_bought_teaches_nothing():
    closes = {"600001.SH": [10, 10, 11, 12, 13, np.nan, 15, 16], "600002.SH": [10] * 8}
    bars = bars_of(closes)
    bars.loc[2, ["open", "low"]] = 11  # locked at the limit all day
    np.testing.assert_allclose(
        price_relatives(build_panel(Dataset(bars), "cn"))[:, 0], [1, 1, 1.1, 1, 12 / 11, 13 / 12, 1, 15 / 13]
    )


@pytest.mark.parametrize(
    ("wanted", "held", "min_trades", "asked"),
    [
        ([0.51, 0.3], [0.5, 0.4], [0, 0], [None, 0.3]),  # within the band
        ([0.5, 0.5], [0.3, 0.3], [0.25, 0.1], [None, 0.5]),  # less than a lot
        ([0.01, 0.5], [0.1, 0.5], [0.1, 0.1], [0, None]),  # the last lot goes
        ([0, 0.5], [0.4, 0], [np.inf, 0], [None, 0.3]),  # a halted stock keeps its share
        ([0.46, 0.54], [0.5, 0.4], [0, 0], [None, 0.5]),  # a skipped sale pays for nothing
    ],
)
def test_only_trades_that_are_worth_it_and_paid_for_are_asked_for(wanted, held, min_trades, asked):
    targets = rebalance(*(np.array([values], float) for values in (wanted, held, min_trades)), 0.05)[0]
    np.testing.assert_allclose(targets, np.array(asked, float), atol=2e-6)
