"""Replays that share their work give what each gives alone."""

from types import SimpleNamespace

import numpy as np
import pytest

from paperdesk import Agent, Forecaster, LearningAgent, Terms, Weights
from paperdesk.learning.model import Model
from paperdesk.portfolio import PortfolioBuilder, PortfolioParams
from paperdesk.replay import replay
from paperdesk.replay_together import replay_together
from paperdesk.sharing import shared, shared_by_seed, sharing
from tests.portfolio.made_up import market_of

SEEDS, BARS = (0, 1, 2), 90
spans = []  # the length of each panel that `features` was given


class Base(LearningAgent):
    """Holds the symbols whose feature is above a threshold."""

    history = 5

    def prepare(self, market, interval, symbols):
        pass

    def threshold(self):
        return 0.0

    def features(self, panel):
        spans.append(len(panel))
        return {"signal": self.signal(panel)}

    def signal(self, panel):
        return panel.fields["signal"]

    def decide(self, market, account):
        signal = market.feature("signal")
        chosen = np.flatnonzero(signal > self.threshold())
        signal[:] = np.nan  # which must not reach another replay
        return Weights.equal([market.symbols[column] for column in chosen])


class SeedInDecide(Base):
    def threshold(self):
        return -1 if self.params.seed is None else self.params.seed / 2


class SeedInPrepare(Base):
    def prepare(self, market, interval, symbols):
        self.own = -1 if self.params.seed is None else [0, 0.5, 1][self.params.seed]

    def threshold(self):
        return self.own


class SeedInFeatures(Base):
    """Its seeds differ on a few bars only, and the ensemble equals the first seed."""

    def signal(self, panel):
        is_rare = panel.clock["day"][:, None] % 11 == 3
        return panel.fields["signal"] - is_rare * (self.params.seed or 0)


class SeedThroughPrepare(SeedInFeatures):
    def __init__(self, params, model):
        super().__init__(params, model)
        self.shift = 0

    def prepare(self, market, interval, symbols):
        self.shift = self.params.model_dump(warnings=False)["seed"] or 0

    def signal(self, panel):
        return panel.fields["signal"] - (panel.clock["day"][:, None] % 11 == 3) * self.shift


class WithBuilder(SeedInDecide):
    class Params(LearningAgent.Params, PortfolioParams):
        pass

    history = 279

    def __init__(self, params, model):
        super().__init__(params, model)
        self.builder = PortfolioBuilder(params)

    def features(self, panel):
        return super().features(panel) | self.builder.features(panel)

    def decide(self, market, account):
        return self.builder.decide(market, account, self.state, abs(market.feature("signal") - self.threshold()))


@pytest.fixture(scope="module")
def panel():
    return market_of()[:BARS]


def runs_of(agent_cls):
    variants = [(None, Terms()), *((seed, Terms()) for seed in SEEDS), (None, Terms(costs="none"))]
    return [(agent_cls(agent_cls.Params(seed=seed), Model.__new__(Model)), terms) for seed, terms in variants]


@pytest.mark.parametrize(
    ("agent_cls", "whole_spans"), [(SeedInDecide, 2), (SeedInPrepare, 2), (SeedInFeatures, 5), (SeedThroughPrepare, 5)]
)
def test_features_are_shared_only_where_the_seed_cannot_change_them(panel, agent_cls, whole_spans):
    spans.clear()
    together = replay_together(runs_of(agent_cls), panel)
    assert spans.count(BARS) == whole_spans
    alone = [replay(agent, panel, terms) for agent, terms in runs_of(agent_cls)]
    assert [run.journal.tobytes() for run in together] == [run.journal.tobytes() for run in alone]
    assert len({run.curve[-1] for run in together}) >= 4


def test_portfolios_that_share_a_risk_model_trade_as_they_do_alone(panel):
    first = np.datetime64(int(panel.clock["day"][65]), "D").item()
    together = replay_together(runs_of(WithBuilder), panel, first)
    alone = [replay(agent, panel, terms, first) for agent, terms in runs_of(WithBuilder)]
    assert [run.curve.tobytes() for run in together] == [run.curve.tobytes() for run in alone]
    assert len({run.curve[-1] for run in together}) == 5


class KeepsItsFeatures(Agent):
    history = 5

    def features(self, panel):
        self.by_label = dict(zip(panel.clock["time"].tolist(), panel.fields["signal"], strict=True))
        return {}

    def decide(self, market, account):
        return Weights.equal(market.largest(self.by_label[market.label], 3))


class Signed(Forecaster):
    class Params(Forecaster.Params):
        sign: int = 1

    def inputs(self, panel):
        return {"signal": self.params.sign * panel.fields["signal"]}


class ConsultsTwo(Agent):
    history = 279

    def features(self, panel):
        model = SimpleNamespace(manifest=SimpleNamespace(features=["signal"]))
        rising, falling = (Signed(Signed.Params(sign=sign), model).features(panel)["signal"] for sign in (1, -1))
        return {"score": rising + 2 * falling}

    def decide(self, market, account):
        return Weights.equal(market.largest(market.feature("score"), 3))


@pytest.mark.parametrize("agent_cls", [KeepsItsFeatures, ConsultsTwo])
def test_an_agent_that_gets_its_features_in_its_own_way_trades_as_it_does_alone(panel, agent_cls):
    terms = [Terms(), Terms(costs="none")]
    together = replay_together([(agent_cls(agent_cls.Params()), each) for each in terms], panel)
    alone = [replay(agent_cls(agent_cls.Params()), panel, each) for each in terms]
    assert [run.journal.tobytes() for run in together] == [run.journal.tobytes() for run in alone]


def test_results_are_kept_only_while_they_are_shared():
    assert (shared("key", lambda: 1), shared("key", lambda: 2)) == (1, 2)
    with sharing({}):
        assert (shared("key", lambda: 1), shared("key", lambda: 2)) == (1, 1)
        assert shared_by_seed("scores", 1, lambda: {1: "alone"}) == "alone"
        assert shared_by_seed("scores", None, lambda: {None: "all", 0: "first"}) == "all"
        assert shared_by_seed("scores", 0, dict) == "first"
