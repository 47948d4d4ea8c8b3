"""Small models that were trained and replayed before the agent had drifts, a cost for each bar and `min_t`."""

from pathlib import Path

import pytest

from paperdesk import Terms
from paperdesk.learning.model import Model
from paperdesk.loading import make_agent
from paperdesk.replay import replay
from tests.planted import planted

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_stored_model_makes_the_fills_that_it_made(preset):
    panel = planted("regimes", 1, 2, 2, 25, 0.45, intraday=True)
    fills = replay(make_agent("minute", {}, Model.load(STORED / preset)), panel, Terms(costs="none")).fills
    assert fills[["time", "symbol", "quantity"]].to_csv(index=False) == (STORED / preset / "fills.csv").read_text()
