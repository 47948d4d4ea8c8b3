"""Agents with one fault each."""

import random

import numpy as np

from paperdesk import Agent, LearningAgent, Order, Orders, Weights


class Sound(Agent):
    history = 10

    def features(self, panel):
        return {"score": self.score(panel.adjusted(), panel)}

    def score(self, close, panel):
        return close / np.roll(close, 1, axis=0)

    def decide(self, market, account):
        return Weights.equal(market.largest(market.feature("score"), 2))


class ReadsTomorrow(Sound):
    def score(self, close, panel):
        return np.roll(close, -1, axis=0) / close


class RarelyReadsTomorrow(Sound):
    """Only on the eve of one day, which no spot check would hit."""

    def score(self, close, panel):
        eve = np.roll(panel.clock["time"].astype("datetime64[s]") == np.datetime64("2024-02-07"), -1)
        return close / np.where(eve[:, None], np.roll(close, -1, axis=0), np.roll(close, 1, axis=0))


class AvoidsDelistings(Sound):
    def score(self, close, panel):
        return super().score(close, panel) * [security.delisted is None for security in panel.securities]


class PeeksBehindTheView(Agent):
    def decide(self, market, account):
        close = market._panel.bars["mark"][market._cursor.row : market._cursor.row + 2]
        return Weights.equal(market.largest(close[-1] / close[0], 2))


class BidsTomorrowsLow(Agent):
    def decide(self, market, account):
        low = market._panel.bars["low"][: market._cursor.row + 2, 0][-1]
        return Orders({"SIMA": Order(1, limit=low + 0.01)})


class ForgetsWhatToCancel(Agent):
    placed = ()

    def decide(self, market, account):
        stale, self.placed = self.placed, [order.id for order in account.orders]
        return Orders({"SIMA": Order(1, limit=5, valid="gtc")}, cancel=stale)


class Unseeded(Agent):
    def decide(self, market, account):
        return Weights({"SIMA": np.random.default_rng().random()})


class FollowsASetsOrder(Agent):
    def decide(self, market, account):
        return Weights({symbol: rank / 100 for rank, symbol in enumerate(set(market.symbols))})


class LooksBackTooFar(Sound):
    def score(self, close, panel):
        return close / close[np.maximum(np.arange(len(close)) - 30, 0)]


class Forgets(Agent):
    bars = 0

    def decide(self, market, account):
        self.bars += 1
        return Weights({"SIMA": self.bars % 3 / 3})


class RemembersInItsClass(Agent):
    """Each run begins afresh, so only a restart can tell."""

    bars = 0

    def decide(self, market, account):
        RemembersInItsClass.bars = RemembersInItsClass.bars + 1 if account.age else 0
        return Weights({"SIMA": self.bars % 3 / 3})


class ForgetsItsPeak(Sound):
    peak = 0

    def decide(self, market, account):
        self.peak = max(self.peak, account.equity)
        return super().decide(market, account) if account.equity > self.peak / 100 else Weights({})


class BreaksTiesByChance(Sound):
    def decide(self, market, account):
        noise = self.draw(account) * 1e-30
        return Weights.equal(market.largest(market.feature("score") + noise, 2))

    def draw(self, account):
        return np.random.default_rng().random()


class BreaksTiesByASharedGenerator(BreaksTiesByChance):
    def draw(self, account):
        return random.random()


class SeedsASharedGenerator(BreaksTiesByChance):
    def draw(self, account):
        random.seed(account.age)
        return random.random()


class CannotBeStored(Sound):
    def decide(self, market, account):
        self.state["since"] = market.time
        return super().decide(market, account)


class Idle(Agent):
    def decide(self, market, account):
        return Weights({"SIMA": 0})


class Crashes(Sound):
    def decide(self, market, account):
        return Weights({"SIMA": 1 / (5 - account.age) / 10})


class Learner(LearningAgent):
    @classmethod
    def train(cls, params, training):
        learned = {"scores": cls.scores(training.panel)}
        return training.model(params, range(0), learned, features=[], steps=1, metrics={}, facts={})

    @staticmethod
    def scores(panel):
        return panel.adjusted()[-1]

    def decide(self, market, account):
        print("what an agent prints is no part of the report")
        return Weights.equal(market.largest(self.model.tensors["scores"], 2))


class LearnsFromSurvivors(Learner):
    @staticmethod
    def scores(panel):
        return np.array([float(security.delisted is None) for security in panel.securities])


class LearnsUnseeded(Learner):
    @staticmethod
    def scores(panel):
        return np.random.default_rng().random(len(panel.symbols))
