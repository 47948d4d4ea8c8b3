"""The network, the costs and the orders, each against an answer worked out another way."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from paperdesk.plugins.sarl.costs import Costs, Rewards, remainder_factor
from paperdesk.plugins.sarl.features import DELAY, as_tensors, policy_inputs, price_relatives
from paperdesk.plugins.sarl.learner import PortfolioLearner, batch_starts
from paperdesk.plugins.sarl.network import Eiie
from paperdesk.plugins.sarl.params import SarlParams
from paperdesk.plugins.sarl.trading import rebalance, within_bands
from scipy.optimize import minimize
from torch.nn.functional import conv1d

from paperdesk import Agent, Terms, Weights
from paperdesk.files.dataset import Dataset
from paperdesk.learning.device import CPU
from paperdesk.market.build import build_panel
from paperdesk.replay import replay
from tests.markets import bars_of, panel_of, walks

FACTS = {"usual_move": 0.01, "bars": 1_000}


def inputs_of(panel, costs=None):
    signal = np.random.default_rng(0).normal(size=(*panel.bars.shape, 1))
    return policy_inputs(panel, 31, signal, (costs or Costs(0, 0)).slippage(panel))


def remainder(held, wanted, buying, selling):
    is_asset = (torch.arange(held.shape[1]) > 0).double()
    return remainder_factor(held, wanted, is_asset * (1 - 1 / (1 - buying)), is_asset * selling)


def kept(*weights):
    return remainder(*torch.tensor(weights, dtype=torch.float64)[:, None], 0.0025, 0.0025).item()


def test_the_commission_factor_has_the_sources_values():
    assert kept([1, 0, 0], [0, 1, 0]) == pytest.approx(0.9975, abs=1e-15)
    assert kept([0, 1, 0], [0, 0, 1]) == pytest.approx(0.99500625, abs=1e-15)
    assert kept([0.2, 0.3, 0.5], [0.2, 0.3, 0.5]) == pytest.approx(1, abs=1e-15)


def test_the_commission_factor_balances_the_cash_and_has_the_true_slope():
    held, wanted = torch.from_numpy(np.random.default_rng(0).dirichlet(np.ones(6), (2, 40)))
    factor = partial(remainder, buying=0.03, selling=0.05)
    change = factor(held, wanted)[:, None] * wanted - held
    raised, spent = (-change[:, 1:]).relu().sum(1) * 0.95, change[:, 1:].relu().sum(1) / 0.97
    np.testing.assert_allclose(change[:, 0], raised - spent, atol=1e-14)
    assert torch.autograd.gradcheck(factor, (held[:4].requires_grad_(), wanted[:4].requires_grad_()))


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
    weights[-DELAY - 1 :] = 1, 0, 0, 0

    class Scripted(Agent):
        def decide(self, market, account):
            return Weights(dict(zip(market.symbols, weights[account.age, 1:], strict=True)))

    moves = np.pad(price_relatives(panel)[DELAY:].astype(float), ((0, 0), (1, 0)), constant_values=1)
    grown = weights[:-DELAY] * moves
    costs, chosen = Costs.of(panel, terms), torch.from_numpy(np.vstack([[1, 0, 0, 0], weights[:-DELAY]]))
    rewards = Rewards(inputs_of(panel, costs), costs, CPU)(torch.arange(count - DELAY), chosen[:-1], chosen[1:])
    paid = rewards.sum().item() - np.log(grown.sum(1)).sum()
    booked = np.log1p(replay(Scripted(), panel, terms).performance.total_return)
    assert booked - np.log(grown.sum(1)).sum() == pytest.approx(paid, rel=0.005)


def test_the_network_is_two_convolutions_over_prices_divided_by_the_last_close():
    panel = panel_of(walks(0, 50, "ABC"))
    inputs, network = (
        as_tensors(inputs_of(panel), CPU),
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
    scores += network.for_signal[1, 0] * inputs.signal[40, :, 0]
    np.testing.assert_allclose(found.log(), torch.cat([network.cash[1, 0], scores]).log_softmax(0), atol=1e-4)


def test_batches_lie_at_a_geometric_distance_from_the_newest():
    starts = batch_starts(range(10, 14), 0.5, 15_000, [np.random.default_rng(0)])[:, 0]
    np.testing.assert_allclose(np.bincount(starts)[10:] / 15_000, np.array([1, 2, 4, 8]) / 15, atol=0.012)


def test_a_batch_reads_the_weight_memory_and_writes_back_to_it():
    inputs, params = inputs_of(panel_of(walks(0, 60))), SarlParams(batch=10, recency=0.999999)
    network = Eiie(params, 1, FACTS, [0])
    network.for_previous.data[:] = 3
    learner = PortfolioLearner(network, params, Costs(0.001, 0.001), 60, 2)
    memory = learner.memory.numpy()[0]
    memory[47] = 0, 1, 0
    learner.load(inputs, range(30, 60))
    next(learner.updates(1, [np.random.default_rng(0)]))
    assert np.flatnonzero((memory != np.float32(1 / 3)).any(axis=1)).tolist() == list(range(47, 58))
    np.testing.assert_allclose(memory[48], np.exp([-2, 3, 0]) / np.exp([-2, 3, 0]).sum(), rtol=1e-6)


def test_a_round_of_updates_stays_on_the_device():
    # Torch's meta device holds no values, so reading one back is an error, as is mixing in a tensor of the CPU.
    panel, params = panel_of(walks(0, 60)), SarlParams(batch=10)
    costs = Costs.of(panel, Terms())
    learner = PortfolioLearner(Eiie(params, 1, FACTS, [0, 1]).to("meta"), params, costs, 60, 2)
    learner.load(inputs_of(panel, costs), range(30, 60))
    rewards = torch.stack(list(learner.updates(2, [np.random.default_rng(seed) for seed in (0, 1)])))
    assert (rewards.device.type, rewards.shape) == ("meta", (2, 2))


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
        ([0.51, 0.3], [0.5, 0.4], [0, 0], [None, 0.3]),  # too small a change
        ([0.5, 0.5], [0.3, 0.3], [0.25, 0.1], [None, 0.5]),  # less than a lot
        ([0.01, 0.5], [0.1, 0.5], [0.1, 0.1], [0, None]),  # the last lot goes
        ([0, 0.5], [0.4, 0], [np.inf, 0], [None, 0.3]),  # a halted stock keeps its share
        ([0.46, 0.54], [0.5, 0.4], [0, 0], [None, 0.5]),  # a skipped sale pays for nothing
    ],
)
def test_only_trades_that_are_worth_it_and_paid_for_are_asked_for(wanted, held, min_trades, asked):
    wanted, held, min_trades = (np.array([values], float) for values in (wanted, held, min_trades))
    targets = rebalance(wanted, held, np.ones(2), min_trades, 0.05)[0]
    np.testing.assert_allclose(targets, np.array(asked, float), atol=2e-6)


@pytest.mark.parametrize("seed", range(4))
def test_the_bands_give_the_least_relative_entropy_plus_cost(seed):
    generator = np.random.default_rng(seed)
    (aims, held), widths = generator.dirichlet(np.full(5, 4), 2), generator.uniform(0, 0.6, 4)

    def with_cash(trades):
        shares = held[1:] + trades[:4] - trades[4:]
        return np.append(1 - shares.sum(), shares)

    def loss(trades):
        weights = with_cash(trades).clip(1e-9)
        return weights @ np.log(weights / aims) + widths @ (trades[:4] + trades[4:])

    best, found = minimize(loss, np.zeros(8), method="SLSQP", bounds=[(0, 1)] * 8, tol=1e-12).x, np.empty(4)
    within_bands(aims[1:], held[1:], np.exp(widths), 1.0, found)
    np.testing.assert_allclose(found, with_cash(best)[1:], atol=1e-4)
