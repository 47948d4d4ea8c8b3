"""Small agents from outside the project, which the tests name as a file."""

import fcntl
import os
import signal
from pathlib import Path
from typing import ClassVar

import numpy as np

from paperdesk import Agent, LearningAgent, Range, Weights
from paperdesk.learning.training import TooLittleData


class Follower(LearningAgent):
    """Learns whether a move is followed by one in the same direction, and trades accordingly."""

    baselines = ("sma-cross", "ggr")

    class Params(LearningAgent.Params):
        window: int = 1
        fewest: int = 20
        diary: str = ""  # a file that gets a line for each training
        fails_at: int = 0  # the window with which training raises
        stops_at: int = 0  # the training that is stopped, by the signal `stop`
        stop: int = signal.SIGINT

        ranges: ClassVar = {"window": Range(1, 30)}

    @property
    def history(self):
        return self.params.window + 1

    @classmethod
    def label_bars(cls, params):
        return 3

    @classmethod
    def train(cls, params, training):
        panel = training.panel[training.first_row :]
        if params.diary:
            with Path(params.diary).open("a+") as diary:
                fcntl.flock(diary, fcntl.LOCK_EX)  # or two workers could count the same lines, and both stop
                diary.write(f"{os.getpid()} {params.window} {panel.label(-1)}\n")
                diary.seek(0)
                trainings = len(diary.readlines())
            if trainings == params.stops_at:
                os.kill(os.getpid(), params.stop)
        if len(panel) < params.fewest:
            raise TooLittleData(f"It has {len(panel)} bars and needs {params.fewest}.")
        1 / (params.window - params.fails_at)
        prices = np.log(panel.adjusted())
        agreement = (prices[params.window :] - prices[: -params.window])[:-1] * np.diff(prices, axis=0)[params.window :]
        samples = [np.random.default_rng(seed).choice(agreement.ravel(), agreement.size) for seed in training.seeds]
        tensors = {"lean": np.nanmean(samples, axis=1)}
        return training.model(params, range(0), tensors, features=["gain"], steps=1, metrics={}, facts={})

    def decide(self, market, account):
        leans = dict(zip(self.model.manifest.seeds, self.model.tensors["lean"], strict=True))
        lean = sum(leans.values()) if self.params.seed is None else leans[self.params.seed]
        sides = np.nan_to_num(np.sign(lean * (market.close[-1] - market.close[0])))
        return Weights(dict(zip(market.symbols, 0.9 * sides / len(sides), strict=True)))


class Peeker(Agent):
    def features(self, panel):
        return {"next": np.roll(panel.adjusted(), -1, axis=0) / panel.adjusted()}

    def decide(self, market, account):
        return Weights.equal(market.largest(market.feature("next"), 1))


class Grid(Agent):
    """Averages down: half invested at first, and a point more for each percent that a stock has fallen since."""

    def decide(self, market, account):
        first = self.state.setdefault("first", market.close[-1].tolist())
        shares = (0.5 - np.log(market.close[-1] / first)).clip(0, 1)
        return Weights(dict(zip(market.symbols, shares / len(shares), strict=True)))


class Holder(Agent):
    """Buys these symbols once, in equal parts."""

    class Params(Agent.Params):
        symbols: list[str]

    def decide(self, market, account):
        return None if account.age else Weights.equal(self.params.symbols)
