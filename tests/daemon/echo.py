"""A third party's learning agent, small enough to train in a millisecond."""

import ctypes
import faulthandler
import json
import os
import time
from pathlib import Path

import numpy as np

from paperdesk import LearningAgent, Weights


class Echo(LearningAgent):
    """Learns whether a day's move is repeated or reversed, and holds the symbols that should rise."""

    history = 2

    class Params(LearningAgent.Params):
        rate: float = 0.0  # of learning while trading

    @classmethod
    def train(cls, params, training):
        match Path("trouble").read_text() if Path("trouble").exists() else "":
            case "raise":
                raise KeyError("oops")
            case "die":
                os._exit(9)
            case "hog":
                hoard = np.ones(60_000_000)
                time.sleep(600 * hoard[0])
            case "hang":
                time.sleep(600)
            case "segfault":
                faulthandler.disable()  # pytest's, which a forked process inherits
                ctypes.string_at(0)
            case "held":
                Path(f"training-{os.getpid()}").touch()
                while Path("trouble").exists():
                    time.sleep(0.01)
        moves = np.diff(np.log(training.panel.adjusted()[training.first_row :]), axis=0)
        slope = np.nansum(moves[1:] * moves[:-1]) / np.nansum(moves**2)
        if Path("slopes").exists():  # one to use instead, by the last date of the training
            slope = json.loads(Path("slopes").read_text()).get(training.panel.label(-1)[:10], slope)
        return training.model(
            params, range(0), {"slope": np.array([slope])}, features=[], steps=1, metrics={}, facts={}
        )

    def describe(self):
        return f"{self.model.tensors['slope'][0]:.10f}"

    def decide(self, market, account):
        move = np.nan_to_num(market.close[-1] / market.close[-2] - 1)
        if "move" in self.state and self.params.rate:
            self.state["learned"] = self.state.get("learned", 0) + self.params.rate * float(move @ self.state["move"])
        self.state["move"] = move
        forecast = (self.model.tensors["slope"][0] + self.state.get("learned", 0)) * move
        share = 1 / len(move)
        chosen = {symbol: share for symbol, rise in zip(market.symbols, forecast, strict=True) if rise > 0}
        return Weights(chosen, because={"forecast": forecast})
