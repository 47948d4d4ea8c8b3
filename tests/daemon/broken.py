"""Agents and feeds that each fail in their own way, as a plugin file. They work again once a file `mended` exists."""

import ctypes
import os
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
from paperdesk.feeds.simulated import SimulatedFeed

from paperdesk import Agent, Decision, Orders, Risk, Wait
from paperdesk.feed import Feed, Want
from paperdesk.fetching.remote import RemoteFeed
from paperdesk.files.dataset import Dataset

FOLDER = Path(__file__).parent
LEAKED = []


class Unprintable(Exception):
    def __str__(self):
        raise ValueError


def overflow():
    sys.setrecursionlimit(10**8)
    return max(map(lambda _: overflow(), [0]))  # noqa: C417  (each level also takes a frame of the C stack)


def leak(megabytes):
    LEAKED.extend(bytearray(b"x" * 50_000) for _ in range(20 * megabytes))


def leak_for_ever():
    while True:
        leak(10)
        time.sleep(0.01)


def spin():
    while True:
        pass


def throw(error):
    raise error


def in_thread(action):
    threading.Timer(0.02, action).start()


def wait_for_crashing_thread():
    (thread := threading.Thread(target=ACTIONS["segfault"])).start()
    thread.join()


def kill_twice():
    if len(list(FOLDER.glob("killed*"))) < 2:
        (FOLDER / f"killed{os.getpid()}").touch()
        os.kill(os.getpid(), signal.SIGKILL)


def meddle():
    os.chdir("/")
    sys.stdout.close()
    sys.stderr.close()
    sys.stdout = None
    sys.setrecursionlimit(90)
    np.seterr(all="raise")
    signal.alarm(1)
    os.kill(os.getpid(), signal.SIGTERM)


ACTIONS = {
    "segfault": lambda: ctypes.string_at(0),
    "abort": os.abort,
    "os_exit": lambda: os._exit(0),
    "c_exit": lambda: ctypes.CDLL(None)._exit(7),
    "sys_exit": sys.exit,
    "overflow": overflow,
    "spin": spin,
    "sleep": lambda: ctypes.CDLL(None).sleep(3_600),
    "sleep_with_gil": lambda: ctypes.PyDLL(None).sleep(3_600),
    "slow_leak": lambda: leak(15),
    "sudden_leak": leak_for_ever,
    "thread_segfault": lambda: in_thread(ACTIONS["segfault"]),
    "awaited_segfault": wait_for_crashing_thread,
    "thread_exit": lambda: in_thread(ACTIONS["os_exit"]),
    "thread_gil": lambda: in_thread(ACTIONS["sleep_with_gil"]),
    "thread_leak": lambda: in_thread(leak_for_ever),
    "kill_twice": kill_twice,
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "meddle": meddle,
    "handler": lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL),
    "raise": lambda: throw(ValueError("\ud800" * 10**5)),
    "unprintable": lambda: throw(Unprintable()),
    "none": lambda: None,
    "dict": lambda: {"stop_loss": 0.1},
    "fraction": lambda: 20.5,
    "billion": lambda: 10**9,
    "drifting": lambda: 10 + len(LEAKED.append(None) or LEAKED) % 1_000,
    "short": lambda: {"gain": np.zeros(1)},
    "text_amount": lambda: Orders({"SIMA": "1"}),
    "odd_symbol": lambda: Orders({"\ud800": 1}),
    "odd_request": lambda: Decision({"SIMA": (9, 1)}),
    "odd_note": lambda: Wait("\ud800"),
    "huge_reasons": lambda: Wait(because={"why": "x" * 10**7}),
    "odd_status": lambda: {"status": {"text": ["a"]}},
    "huge_state": lambda: {"all": np.zeros(10**7)},
    "no_times": lambda: Dataset(bars=pd.DataFrame({"symbol": ["SIMA"], "close": [1.0]})),
}


def is_broken(params, place):
    return params.at == place and not (FOLDER / "mended").exists()


def fetched(params, want, start, end):
    return ACTIONS[params.does]() if is_broken(params, "fetch") else SimulatedFeed().fetch(want, start, end)


def result_of(params, place, sound):
    """What a hook returns: its action's result if this is the place of its fault, or else `sound`."""
    return ACTIONS[params.does]() if is_broken(params, place) else sound


class Broken(Agent):
    """Buys on its first bar. A fault in `decide` or `state` begins on its third."""

    class Params(Agent.Params):
        at: str = "decide"
        does: str

    def __init__(self, params):
        super().__init__(params)
        result_of(params, "init", None)

    history = property(lambda self: result_of(self.params, "history", 5))
    risk = property(lambda self: result_of(self.params, "risk", Risk()))
    series = property(lambda self: result_of(self.params, "series", ()))
    reads_fields = property(lambda self: result_of(self.params, "reads_fields", ()))

    def prepare(self, market, interval, symbols):
        result_of(self.params, "prepare", None)

    def features(self, panel):
        return result_of(self.params, "features", {})

    def decide(self, market, account):
        if account.age < 2:
            return Orders({market.symbols[0]: 1}) if account.age == 0 else None
        self.state = result_of(self.params, "state", {})
        return result_of(self.params, "decide", None) or Wait("all is well")


class BrokenFeed(Feed):
    class Params(Feed.Params):
        at: str = "fetch"
        does: str

    def __init__(self, params):
        super().__init__(params)
        result_of(params, "init", None)

    def fetch(self, want, start, end):
        return fetched(self.params, want, start, end)


class BrokenService(RemoteFeed):
    """It makes its bars up, and so asks no host."""

    markets = ("us", "crypto")
    intervals = {15: None, 86_400: None}  # noqa: RUF012

    class Params(RemoteFeed.Params):
        at: str = "fetch"
        does: str

    def bars(self, market, symbol, interval, start, end):
        return fetched(self.params, Want(market, interval, (symbol,)), start, end)
