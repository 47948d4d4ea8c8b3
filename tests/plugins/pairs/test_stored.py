"""A small model that was trained and replayed before the agent had a book, and steps of several bars."""

from pathlib import Path

import numpy as np

from paperdesk import Terms
from paperdesk.learning.model import Model
from paperdesk.loading import make_agent
from paperdesk.replay import replay
from tests.markets import panel_of, reverting_pair

STORED = Path(__file__).parent / "stored"


def test_a_stored_model_makes_the_fills_that_it_made():
    # Without volumes that vary, a bar whose close is unchanged would be stale, and fill nothing.
    panel = panel_of(reverting_pair(0, 800)[0], volume=1e7 + np.arange(800))
    fills = replay(make_agent("pairs", {}, Model.load(STORED)), panel, Terms(costs="none")).fills
    assert fills[["time", "symbol", "quantity"]].to_csv(index=False) == (STORED / "fills.csv").read_text()
