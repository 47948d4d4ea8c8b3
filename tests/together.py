"""The check that a model's replays give the same books together as each gives alone."""

from paperdesk import Terms
from paperdesk.loading import make_agent
from paperdesk.replay import replay
from paperdesk.replay_together import replay_together


def assert_together_as_alone(name, params, model, panel, first=None, seeds_differ=True):
    variants = [(None, Terms()), *((seed, Terms()) for seed in model.manifest.seeds), (None, Terms(costs="none"))]

    def runs():
        return [(make_agent(name, params | {"seed": seed}, model), terms) for seed, terms in variants]

    together = [run.curve.tobytes() for run in replay_together(runs(), panel, first)]
    assert together == [replay(agent, panel, terms, first, check=False).curve.tobytes() for agent, terms in runs()]
    assert len(set(together)) >= (len(variants) if seeds_differ else 2)
