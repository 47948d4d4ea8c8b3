"""Notifications outlast a service's outage and the daemon's restart."""

import sqlite3
from pathlib import Path

import pytest
from paperdesk.daemon.runtime import notifications
from paperdesk.storage.outbox import Outbox

from tests.daemon.helpers import Until, configure, query, run_live, save
from tests.markets import bars_of

BREAK_AND_DIGEST = "2016-01-05 12:00", "2016-01-05 21:30", "2016-01-06 01:00"
LATER = "2016-01-06 02:00"
BOTH = ["waiting: the", "one (hold)\nI"]


def notify(*urls):
    configure(extra=f"backup.enabled = false\nnotify.urls = {list(urls)}", one='agent = "hold", market = "us"')


def starts(texts):
    return [text[:12] for text in texts]


@pytest.fixture(autouse=True)
def desk(cli, inbox):
    save(bars_of({"A": [10]}))
    notify(inbox.url())


def test_a_restart_sends_each_service_what_it_missed_even_with_a_new_token(inbox):
    notify(inbox.url("up"), inbox.url("down"))
    inbox.refuses = lambda path, _: path == "/down"
    run_live(*BREAK_AND_DIGEST)
    assert (starts(inbox.texts("up")), inbox.texts("down")) == (BOTH, [])
    assert not any(word in Path("state/desk.sqlite").read_bytes() for word in (b"hush", b"127.0.0.1"))
    query("UPDATE outbox SET at = 1452038400 + id")

    notify(inbox.url("up", "another"), inbox.url("down", "another"))
    inbox.refuses = lambda *_: False
    run_live(LATER)
    run_live(LATER)
    assert starts(inbox.texts("up")) == starts(inbox.texts("down")) == BOTH
    assert all("Delayed: this is from 2016-01-06 00:00" in text for text in inbox.texts("down"))
    assert not any("Delayed" in text for text in inbox.texts("up"))


def test_a_notice_and_its_message_are_committed_together(inbox):
    run_live("2016-01-05 12:00")
    query("CREATE TRIGGER full BEFORE INSERT ON outbox BEGIN INSERT INTO nowhere VALUES (1); END")
    run_live(*BREAK_AND_DIGEST)
    assert not query("SELECT * FROM notice WHERE message LIKE 'waiting%' OR message LIKE '%digest'")


@pytest.mark.parametrize("limit", ["_MAX_MESSAGES", "_MAX_AGE"])
def test_too_many_or_too_old_messages_give_way_to_their_count(inbox, monkeypatch, limit):
    inbox.refuses = lambda *_: True
    run_live(*BREAK_AND_DIGEST)
    query("UPDATE outbox SET at = at - 5000 WHERE body LIKE 'waiting%'")
    monkeypatch.setattr(notifications, limit, {"_MAX_MESSAGES": 1, "_MAX_AGE": 1_000}[limit])
    run_live(LATER, Until(lambda: query("SELECT * FROM outbox WHERE dropped")))
    inbox.refuses = lambda *_: False
    run_live(LATER)
    assert starts(inbox.texts()) == ["Messages dro", BOTH[1]]
    assert "UTC: 1." in inbox.texts()[0]


def test_the_messages_of_a_removed_service_expire_and_the_log_says_so(cli, inbox):
    inbox.refuses = lambda *_: True
    run_live(*BREAK_AND_DIGEST)
    notify()
    run_live(LATER)
    assert len(query("UPDATE outbox SET at = 0 RETURNING id")) == 2
    run_live(LATER)
    assert not query("SELECT * FROM outbox")
    assert any(line["message"].endswith("left notify.urls: 2") for line in cli("log --json").json)


def test_a_text_that_a_service_always_refuses_does_not_hold_up_the_rest(inbox, monkeypatch):
    monkeypatch.setattr(notifications, "_PAUSES", (0, 0))
    inbox.refuses = lambda _, text: text.startswith("waiting")
    run_live(*BREAK_AND_DIGEST, Until(lambda: len(inbox.messages) == 2))
    assert starts(inbox.texts()) == ["This service", BOTH[1]]


def test_a_delivery_that_cannot_be_recorded_is_not_repeated(inbox, monkeypatch):
    def fail(*_):
        raise sqlite3.OperationalError("database or disk is full")

    monkeypatch.setattr(Outbox, "replace", fail)
    run_live(*BREAK_AND_DIGEST)
    assert starts(inbox.texts()) == BOTH
