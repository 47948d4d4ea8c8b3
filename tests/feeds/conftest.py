from pathlib import Path

import pandas as pd
import pytest

REPLIES = Path(__file__).parents[3] / "shared" / "data" / "replies"


def at(text):
    """Seconds since 1970, of a time in UTC."""
    return int(pd.Timestamp(text).timestamp())


def quick(feed_cls, cache=None, **params):
    return feed_cls(feed_cls.Params(**{"pause": 0, "timeout": 5} | params), cache)


def rows(bars):
    """To compare with a list of `Bar`."""
    values = bars[["open", "high", "low", "close", "volume"]].itertuples(index=False)
    return [(int(label.timestamp()), *row) for label, row in zip(bars["time"], values, strict=True)]


def recorded(name):
    if not (REPLIES / name).exists():
        pytest.skip(f"the recorded reply {name} is not in ../shared/data/replies")
    return (REPLIES / name).read_text()


@pytest.fixture(autouse=True)
def retries_without_waiting(monkeypatch):
    monkeypatch.setattr("paperdesk.fetching.gate.RETRY_WAIT", 0)


@pytest.fixture
def web(web, capfd, recwarn):
    yield web
    assert capfd.readouterr() == ("", ""), "a client library printed something"
    hidden = (DeprecationWarning, PendingDeprecationWarning, ResourceWarning)
    assert not [str(each.message) for each in recwarn if not issubclass(each.category, hidden)]
