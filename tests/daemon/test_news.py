"""News on its way through stores and the ledger."""

from pathlib import Path

import pandas as pd
import pytest

from paperdesk import load_panel
from paperdesk.feed import Want
from paperdesk.fetching.adapter import FeedAdapter, FeedChains
from paperdesk.fetching.store import Store
from paperdesk.fetching.updater import StoreUpdater
from paperdesk.market.times import MINUTE
from tests.daemon.helpers import assert_same_books, configure, query, run_live, save
from tests.fetching.test_updater import START, Exchange
from tests.markets import bars_of, walks

READER = """
from paperdesk import Agent, Positions

class Reader(Agent):
    reads_news, history = True, 5

    def decide(self, market, account):
        headlines = [story.headline for story in market.news(5)]
        return Positions({market.symbols[0]: len(" ".join(headlines))}, because={"headlines": headlines})
"""
ACCOUNT = 'agent = "reader.py:Reader", market = "us"'


@pytest.fixture(autouse=True)
def agent_file(cli):
    Path("reader.py").write_text(READER)


def write_news(*lines):
    Path("data/news.csv").write_text("\n".join(["symbol,time,headline", *lines]))


def test_a_restart_sees_the_news_that_was_recorded_and_why_shows_it_as_text(cli):
    save(bars_of(walks(0, 30), "2015-12-14"))
    write_news("A,2016-01-04 10:00Z,[red]first\x1b[2J", "A,2016-01-05 10:00Z,second")
    configure(one=ACCOUNT)
    run_live("2016-01-04 15:00", "2016-01-05 21:00")
    write_news("A,2016-01-04 09:00Z,slipped in", "A,2016-01-04 10:00Z,edited", "A,2016-01-06 10:00Z,third")
    run_live("2016-01-06 21:00")
    assert cli("why one --json").json["because"]["headlines"] == ["[red]first\x1b[2J", "second", "third"]
    assert r"[red]first\x1b[2J" in cli("why one").out


@pytest.mark.parametrize("source", ['feed = "made_up"', 'feed = "prices", news = "made_up"'])
def test_a_rehearsal_equals_a_replay_of_fetched_news(cli, source):
    fetch = "data fetch simulated --market us --symbols A,B --set pattern=news --from 2015-10-01 --to 2016-04-30"
    assert cli(f"{fetch} --news --out data").code == 0
    Path("config.toml").write_text(
        'feeds.prices.plugin = "simulated"\nfeeds.made_up = { plugin = "simulated", pattern = "news" }\n'
        f'accounts.one = {{ {ACCOUNT}, symbols = "A,B", {source} }}'
    )
    for last in ("2016-03-15", "2016-04-29"):
        assert cli(f"run --from 2016-03-01 --to {last}").code == 0
    assert_same_books(cli, "one", "reader.py:Reader --data data --market us --from 2016-03-01 --to 2016-04-29")


def test_an_item_that_a_decision_missed_is_replayed_after_that_decision():
    store, wire, exchange = Store(Path("store"), "crypto", MINUTE), Exchange(), Exchange(A=range(9))
    adapters = FeedChains((FeedAdapter("bars", exchange),), (), (FeedAdapter("wire", wire),))
    updater = StoreUpdater(store, Want("crypto", MINUTE, ("A",)), adapters, START)
    updater.update(lambda: START + 10 * MINUTE)

    def slow_reply(market, symbols):
        store.mark_used(["A"], START + 3 * MINUTE)  # the account decides on that bar meanwhile
        return pd.DataFrame({"symbol": ["A"], "time": pd.to_datetime([START], unit="s"), "headline": "late"})

    wire.news = slow_reply
    assert updater.update_news(START + 3 * MINUTE + 50)
    assert [len(stories) for stories in load_panel("store", "crypto", news=True).news.rows[:6]] == [0, 0, 0, 0, 1, 0]


def test_decisions_that_read_no_news_hold_none_back():
    store = Store(Path("store"), "crypto", MINUTE)
    adapters = FeedChains((FeedAdapter("bars", Exchange(A=range(9))),), ())
    StoreUpdater(store, Want("crypto", MINUTE, ("A",)), adapters, START).update(lambda: START + 10 * MINUTE)
    store.mark_used(["A"], START + 3 * MINUTE, news=False)
    item = pd.DataFrame({"symbol": ["A"], "time": pd.to_datetime([START], unit="s"), "headline": "archived"})
    store.add_news(item, START + 30)
    assert [len(stories) for stories in load_panel("store", "crypto", news=True).news.rows[:6]] == [1, 0, 0, 0, 0, 0]


def test_accounts_with_the_same_bars_read_only_their_own_news(cli):
    feeds = "".join(
        f'feeds.{name} = {{ plugin = "simulated", pattern = "news", seed = {seed} }}\n'
        for seed, name in enumerate(["first", "second"])
    )

    def details(state, *names):
        keys = f'{ACCOUNT}, symbols = "A", feed = "prices"'
        accounts = "".join(f'accounts.{name} = {{ {keys}, news = "{name}" }}\n' for name in names)
        Path("config.toml").write_text(f'state_dir = "{state}"\nfeeds.prices.plugin = "simulated"\n{feeds}{accounts}')
        assert cli(f"run --from 2016-03-01 --to 2016-03-{'10' if names[0] == 'first' else '20'}").code == 0
        return query("SELECT detail FROM step JOIN account ON id = account_id WHERE name = 'second'", state=state)

    details("both", "first", "second")
    assert details("both", "second", "first") == details("alone", "second")
    assert sorted(path.name for path in Path("both/data").glob("*/")) == ["prices-us-1d", "prices-us-1d+second"]
