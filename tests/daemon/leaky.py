"""A third party's learning agent and feed, which repeat their secrets wherever they can."""

import logging
import os
from pathlib import Path
from urllib.parse import quote

import numpy as np
from pydantic import SecretStr

from paperdesk import LearningAgent, Weights
from paperdesk.feed import Feed


class Leaky(LearningAgent):
    history = 2

    class Params(LearningAgent.Params):
        free = ("seed", "login")
        api_key: str = ""
        login: SecretStr | None = None
        pin: int = 0
        credentials: dict[str, str] | None = None
        sort_key: str = "momentum"
        share: float = 0.4

    @classmethod
    def train(cls, params, training):
        assert params.api_key == os.environ["EXPECTED"]
        print("training with", params)
        facts = {"summary": f"asked with {params.api_key}"}
        return training.model(params, range(0), {"slope": np.ones(1)}, features=[], steps=1, metrics={}, facts=facts)

    def decide(self, market, account):
        key = self.params.api_key
        assert key == os.environ["EXPECTED"]
        assert self.state.setdefault("session", (key, self.params.pin)) == (key, self.params.pin)
        login = self.params.login and self.params.login.get_secret_value()
        self.state["status"] = {"text": f"logged in as {login}"}
        logging.getLogger("vendor").warning("sent %r", key)
        if Path("trouble").exists():
            raise ValueError(f"refused: {login}, {quote(key, safe='')}, {self.params.credentials}")
        rising = [symbol for symbol, up in zip(market.symbols, market.close[-1] > market.close[-2], strict=True) if up]
        note = f"by {self.params.sort_key} with {key}" + "." * 600
        return Weights(dict.fromkeys(rising, self.params.share), note=note, because={"asked": {key: self.params.pin}})


class LeakyFeed(Feed):
    class Params(Feed.Params):
        ticket: SecretStr

    def fetch(self, want, start, end):
        ticket = self.params.ticket.get_secret_value()
        raise ConnectionError(f"no answer to {ticket} at https://vendor.example/hush-in-path?k={quote(ticket)}")
