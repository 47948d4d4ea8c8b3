from types import SimpleNamespace

import pytest

from paperdesk.errors import InputError
from paperdesk.fetching import gate as module
from paperdesk.fetching.gate import Gate
from paperdesk.fetching.remote import Blocked, Throttled, Unavailable
from paperdesk.market.times import HOUR


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    clock.time = clock.monotonic = lambda: clock.now
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(module, "RETRY_WAIT", 0)
    return clock


def requests_made(gate, error):
    made = []

    def ask():
        made.append(1)
        raise error

    with pytest.raises((Unavailable, InputError)):
        gate.call(ask)
    return len(made)


def test_requests_keep_their_distance(clock):
    gate = Gate("Site", 2)
    assert [gate.call(clock.time) for _ in range(3)] == [0, 2, 4]


@pytest.mark.parametrize(
    ("error", "made"),
    [(Unavailable(), [3, 3, 3, 0]), (Throttled(), [1, 0, 0, 0]), (InputError(), [1] * 4), (Blocked(), [1, 0, 0, 0])],
)
def test_only_passing_faults_are_retried(clock, error, made):
    gate = Gate("Site", 0)
    assert [requests_made(gate, error) for _ in made] == made


def test_the_rest_doubles_up_to_hours_and_one_success_ends_it(clock):
    gate = Gate("Site", 0)
    requests_made(gate, Throttled("Site is busy."))
    with pytest.raises(Unavailable, match=r"Site is busy\. Site will be tried again at 1970-01-01 00:00:10 UTC"):
        gate.call(clock.time)
    for rest in [min(10 * 2**doubling, 4 * HOUR) for doubling in range(14)]:
        clock.sleep(rest - 1)
        assert requests_made(gate, Unavailable()) == 0
        clock.sleep(1)
        assert requests_made(gate, Unavailable()) == 1
    clock.sleep(4 * HOUR)
    gate.call(clock.time)
    assert [requests_made(gate, Unavailable()) for _ in range(4)] == [3, 3, 3, 0]


@pytest.mark.parametrize(("error", "rest"), [(Throttled("", 600), 600), (Blocked(), 12 * HOUR)])
def test_longer_rests(clock, error, rest):
    gate = Gate("Site", 0)
    requests_made(gate, error)
    clock.sleep(rest - 1)
    assert requests_made(gate, error) == 0
    clock.sleep(1)
    assert requests_made(gate, error) == 1
