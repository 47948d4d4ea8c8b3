"""A desk with one sound account beside broken ones, and what `status` must say of each."""

import shutil
from pathlib import Path

from tests.daemon.helpers import query

# By "place:action" in broken.py, the words that must explain the halt.
CAUGHT = {
    "risk:dict": "`risk` is {'stop_loss': 0.1}",
    "history:fraction": "`history` is 20.5",
    "history:billion": "`history` is 1000000000",
    "history:drifting": "before",
    "series:none": "`series` is None",
    "reads_fields:none": "`reads_fields` is None",
    "features:none": "`features` is None",
    "features:short": "feature 'gain'",
    "state:none": "`state` is None",
    "state:odd_status": '["text"]',
    "state:huge_state": "80 MB",
    "decide:dict": "`decide` is {'stop_loss': 0.1}",
    "decide:text_amount": "finite, real amount",
    "decide:odd_symbol": "\\ud800",
    "decide:odd_request": "request is",
    "decide:odd_note": "lone surrogate",
    "decide:huge_reasons": "10 MB",
    "decide:raise": "ValueError: \\ud800",
    "decide:unprintable": "Unprintable",
    "init:sys_exit": "SystemExit",
}
FATAL = {
    "decide:segfault": "crashed with SIGSEGV (at broken.py:",
    "prepare:abort": "crashed with SIGABRT",
    "risk:os_exit": "exited with code 0",
    "decide:c_exit": "exited with code 7",
    "features:overflow": "crashed with SIGSEGV",
    "decide:spin": "did not answer within",
    "decide:sleep": "did not answer within",
    "init:sleep": "did not answer within",
    "decide:sleep_with_gil": "did not answer within",
    "decide:slow_leak": "memory grew by more than 0.1 GB",
    "decide:sudden_leak": "more than 0.2 GB in one call",
    "decide:thread_segfault": "own, it crashed with SIGSEGV",
    "decide:thread_exit": "own, it exited with code 0",
    "decide:thread_gil": "hung in compiled code",
    "decide:thread_leak": "more than 0.05 GB",
    "decide:handler": "main thread",
}
# By "class:place:action", the words that must explain the wait.
CAUGHT_FEEDS = {
    "BrokenFeed:fetch:raise": "ValueError: \\ud800",
    "BrokenFeed:fetch:sys_exit": "SystemExit",
    "BrokenFeed:fetch:none": "NoneType",
    "BrokenFeed:fetch:no_times": "column time",
    "BrokenFeed:init:unprintable": "Unprintable",
    "BrokenService:fetch:dict": "gave a dict",
}
FATAL_FEEDS = {
    "BrokenFeed:fetch:segfault": "crashed with SIGSEGV",
    "BrokenFeed:init:abort": "crashed with SIGABRT",
    "BrokenFeed:fetch:sleep": "did not answer within",
    "BrokenService:fetch:segfault": "crashed with SIGSEGV",
    "BrokenService:fetch:sleep_with_gil": "",
}
STOCKS = 'market = "us", symbols = ["SIMA", "SIMB"]'


def write_desk(agents=(), feeds=(), market=STOCKS, more="", folder=Path()):
    """The sound account comes last, so that each fault comes before its step."""
    shutil.copy(Path(__file__).with_name("broken.py"), folder)
    lines = ['feeds.sim.plugin = "simulated"', more]
    for name in agents:
        at, does = name.split(":")
        limits = "memory_gb = 0.1" if "leak" in does else f"timeout = {2 if 'sleep' in does or does == 'spin' else 60}"
        keys = f'agent = "broken.py:Broken", params = {{ at = "{at}", does = "{does}" }}, {limits}'
        lines.append(f'accounts."{name}" = {{ {keys}, feed = "sim", {market} }}')
    for name in feeds:
        plugin, at, does = name.split(":")
        lines.append(f'feeds."{name}" = {{ plugin = "broken.py:{plugin}", at = "{at}", does = "{does}", settle = 0 }}')
        lines.append(f'accounts."{name}" = {{ agent = "hold", feed = "{name}", timeout = 10, {market} }}')
    lines.append(f'accounts.sound = {{ agent = "random", feed = "sim", {market} }}')
    (folder / "config.toml").write_text("\n".join(lines))


def misreported(accounts, expected, state):
    """Those of the `expected` accounts of a status report that lack this state or their words."""
    shown = {name: (accounts[name]["state"], accounts[name]["why"]) for name in expected}
    return {name: found for name, found in shown.items() if found[0] != state or expected[name] not in found[1]}


def books_of(name, state="state"):
    mine = "WHERE account_id = (SELECT id FROM account WHERE name = ?) ORDER BY bar"
    steps = query(f"SELECT bar, equity, cash, benchmark, note, detail FROM step {mine}", name, state=state)
    return steps, query(f"SELECT bar, symbol, quantity, price, fee FROM entry {mine}, id", name, state=state)
