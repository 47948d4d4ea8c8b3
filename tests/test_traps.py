"""No agent profits from a market that has nothing to earn. `benchmarks/traps.py` runs the same traps at full size."""

import pytest

from tests.traps import QUICK, TRAPS, highest_score


@pytest.mark.parametrize("name", TRAPS)
def test_a_trap_earns_nothing(name):
    outcome = TRAPS[name].run(QUICK)
    assert outcome.score <= highest_score(QUICK), str(outcome)


@pytest.mark.parametrize(
    "name", ["bounce, daily trades", "cent ticks on $1 stocks", "borrow fee", "limits inside a bounce"]
)
def test_a_trap_shows_its_profit_when_costs_are_off(name):
    outcome = TRAPS[name].run(QUICK, costs="none")
    assert outcome.score > highest_score(QUICK), str(outcome)
