"""A market whose prices are noise, and some of whose headlines hint at the next move."""

from dataclasses import replace
from datetime import date
from functools import cache

import numpy as np
from paperdesk.feeds.simulated import CHINESE, ENGLISH, SimulatedFeed
from paperdesk.plugins.sarl.agent import Sarl

from paperdesk import Agent, Weights
from paperdesk.feed import Want
from paperdesk.learning.training import Training
from paperdesk.loading import make_agent
from paperdesk.market.build import build_panel
from paperdesk.market.times import DAY, day_number
from paperdesk.replay import replay

BEGINS, TRAINED_UNTIL, TESTED_FROM, ENDS = date(2016, 1, 4), date(2020, 12, 31), date(2021, 1, 1), date(2023, 12, 15)


class KnowsTheWords(Agent):
    reads_news, history = True, 1

    def decide(self, market, account):
        words = ENGLISH["up"] + CHINESE["up"]
        return Weights.equal({story.symbol for story in market.news() if any(word in story.headline for word in words)})


@cache
def planted(market="us", shuffled=False, seed=0):
    feed = SimulatedFeed(SimulatedFeed.Params(pattern="news", seed=seed))
    dataset = feed.fetch(Want(market, DAY, news=True), (day_number(BEGINS) - 1) * DAY, (day_number(ENDS) + 14) * DAY)
    if shuffled:
        headlines = np.random.default_rng(seed).permutation(dataset.news["headline"].to_numpy())
        dataset = replace(dataset, news=dataset.news.assign(headline=headlines))
    return build_panel(dataset, market, news=True)


def trained(panel, seeds=(0,), until=TRAINED_UNTIL, how=None, **params):
    training = Training("sarl", panel[: panel.rows(None, until).stop], 0, seeds=seeds, **how or {})
    return Sarl.train(Sarl.Params(**params), training)


def unseen(agent, panel, **params):
    """A replay after the training span, of an agent or of a model."""
    return replay(agent if isinstance(agent, Agent) else make_agent("sarl", params, agent), panel, None, TESTED_FROM)


def log_return(result):
    return np.log1p(result.performance.total_return)
