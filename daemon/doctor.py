"""The checks behind `doctor`, which look in seconds for whatever could stop the desk, and change nothing.

A check returns a line of detail if all is well, raises CheckWarning for a warning, and fails by any other exception.
"""

import os
import shutil
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

from paperdesk.agent import DataNeeds
from paperdesk.errors import InputError, describe_exception, join_names
from paperdesk.feed import Want
from paperdesk.fetching.adapter import FeedAdapter
from paperdesk.fetching.remote import Blocked, RemoteFeed, Unavailable
from paperdesk.loading import agent_class
from paperdesk.market.bars import seconds_of
from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY, MINUTE, parse_interval, utc_datetime
from paperdesk.market.venues import VENUES, Market
from paperdesk.redaction import redact_with_urls
from paperdesk.reporting.text import duration, utc_time

from ..storage.database import DATABASE, check_integrity, daemon_is_up
from ..storage.reader import has_ledger, open_reader
from ..storage.registry import Registry
from ..storage.scheduled_backups import read_record
from .accounts.validation import validate_account
from .data.market_data import MarketData
from .data.panel_cache import absences_of
from .runtime.guard import AgentFault, PluginGuard, load_call
from .runtime.notifications import Notifier
from .settings import AccountSettings, Config

_WARN_FREE_BYTES = 1e9
_MIN_FREE_BYTES = 1e8
_PROBED_SYMBOLS = 3
_PROBED_BARS = 10


class CheckWarning(Exception):
    """Raised by one of `doctor`'s checks for a finding that is worth knowing but does not stop the desk."""


def run_checks(config: Config, send_test: bool, guard: PluginGuard) -> dict[str, Any]:
    """Check a desk's accounts, feeds and machine. Return each check's result, and `ok` if none of them failed."""
    settings = config.settings
    market_data = MarketData(config, guard=guard)

    def run(name: str, check: Callable[..., str], *arguments: Any) -> dict[str, str]:
        try:
            return {"name": name, "result": "ok", "detail": check(*arguments)}
        except CheckWarning as warning:
            return {"name": name, "result": "warning", "detail": str(warning)}
        except Exception as error:  # whatever went wrong is the finding
            message = str(error) if isinstance(error, Unavailable) else describe_exception(error)
            return {"name": name, "result": "failed", "detail": redact_with_urls(message)}

    def probe(adapter: FeedAdapter) -> list[dict[str, str]]:
        assert adapter.remote
        feed = f"feed {adapter.name}"
        outcome = run(feed, _check_feed, config, adapter)
        assumptions = adapter.remote.assumptions() if outcome["result"] == "ok" else {}
        return [outcome, *(run(f"{feed}: {name}", _check_assumption, test) for name, test in assumptions.items())]

    refused = [name for name in settings.accounts if _refuses_market(config, name, guard)]
    in_use = {name: {*account.feed, *account.news} for name, account in settings.accounts.items()}
    remote = []
    for name in market_data.adapters:
        market_data.adapters.check_keys(name)
        users = [account for account, feeds in in_use.items() if name in feeds]
        if users and set(users) <= set(refused):  # nothing is fetched for accounts that can never trade
            continue
        with suppress(InputError):  # the checks of its accounts report it
            remote += [market_data.adapters[name]] if market_data.adapters[name].remote else []
    markets = sorted({account.market for account in settings.accounts.values()})
    with ThreadPoolExecutor(len(remote) or 1) as pool:
        probes = pool.map(probe, remote)  # these wait for the network while the local checks run
        checks = [
            *(run(f"account {name}", _check_account, config, name, market_data, guard) for name in settings.accounts),
            *(run(f"calendar {market}", _check_calendar, config, market) for market in markets),
            run("clock", _check_clock, config),
            run("disk", _check_disk, config),
            run("ledger", _check_ledger, config),
            run("models", _check_models, config),
            run("backup", _check_backup, config),
            run("notify", _check_notify, config, send_test),
            *chain.from_iterable(probes),
        ]
    return {"ok": all(check["result"] != "failed" for check in checks), "checks": checks}


def _refuses_market(config: Config, name: str, guard: PluginGuard) -> bool:
    """Return whether an account's agent loads, and says that it cannot trade the account's market."""
    settings = config.settings.accounts[name]
    call = load_call(name, settings)
    with suppress(AgentFault):  # the account's own check reports it
        agent_cls = guard.call(lambda: agent_class(settings.agent, config.folder), call)
        try:
            guard.call(lambda: agent_cls.check_market(settings.market), call)
        except AgentFault as fault:
            return isinstance(fault.__cause__, InputError)
    return False


def _check_account(config: Config, name: str, market_data: MarketData, guard: PluginGuard) -> str:
    validated = validate_account(config, name, market_data, guard, None, time.time())
    if problem := validated.problem:
        raise InputError(f"The agent failed: {problem}") if isinstance(problem, AgentFault) else problem
    settings = validated.spec.settings
    symbols = validated.symbols[0] if len(validated.symbols) == 1 else f"{len(validated.symbols):,} symbols"
    detail = f"{settings.agent} on {settings.universe or symbols}, {settings.interval}"
    if market_data.is_direct(settings):
        panel_cache = market_data.cache_for(settings, validated.spec.want(DataNeeds()))
        panel_cache.ensure_loaded(time.time(), time.time())
        last_close = panel_cache.closes[-1]
        if panel_cache.trouble(panel_cache.next_close(last_close, True), time.time()):
            raise CheckWarning(f"{detail}; its data ends at {utc_time(last_close)} UTC, so it suits only a rehearsal")
        if waiting := absences_of(panel_cache, (), time.time(), is_live=False).causes:
            raise CheckWarning(f"{detail}; {join_names(waiting)} will not trade. {next(iter(waiting.values()))}")
    return detail


def _check_feed(config: Config, adapter: FeedAdapter) -> str:
    """Request sample bars and news from a remote feed, as its accounts would, and return a line on what came back."""
    assert adapter.remote
    started = time.monotonic()
    accounts = config.settings.accounts.values()
    members = cache(adapter.remote.members)
    findings = []
    if news_user := next((account for account in accounts if adapter.name in account.news), None):
        items = adapter.news(_want(news_user), news_user.chosen_symbols[:_PROBED_SYMBOLS])
        findings += [f"{len(items)} headlines", *items.attrs.get("failures", ())]
        findings.append(f"news takes at most {adapter.remote.params.news_budget:,} requests a day")
    bar_user = next((account for account in accounts if adapter.name in account.feed), None)
    probes = adapter.remote.probe_symbols
    for want in [_want(bar_user)] if bar_user else [Want(market, DAY) for market in probes]:
        if want.universe:
            findings.append(f"{want.universe} has {len(members(want.universe))} members")
        symbols = want.symbols[:_PROBED_SYMBOLS] or [probes[want.market]]
        findings += [_probe_bars(adapter, want, symbol) for symbol in symbols]
    if not findings:
        raise CheckWarning("no account uses it")
    if wants := [_want(account) for account in accounts if account.feed[0] == adapter.name]:
        findings.append(f"bars take about {_requests_a_day(adapter.remote, wants, members):,} requests a day")
    return f"{'; '.join(findings)} (in {time.monotonic() - started:.1f} s)"


def _requests_a_day(feed: RemoteFeed, wants: list[Want], members: Callable[[str], list[str]]) -> int:
    symbols: dict[tuple[Market, int], set[str]] = defaultdict(set)
    for want in wants:
        symbols[want.market, want.interval].update(members(want.universe) if want.universe else want.symbols)
    requests = 0
    for (market, interval), shared in symbols.items():
        calendar = calendar_of(market)
        day = calendar.label_before(int(time.time()), 1, DAY) // DAY
        requests += feed.requests_a_day(len(shared), len(calendar.labels(day, day, interval)))
    return requests


def _check_assumption(check: Callable[[], str]) -> str:
    """Return the result of `check`, a test of a feed's vendor. Raise CheckWarning if the vendor is down or refuses."""
    try:
        return check()
    except (Unavailable, Blocked) as error:
        raise CheckWarning(str(error)) from None


def _want(account: AccountSettings) -> Want:
    return Want(account.market, parse_interval(account.interval), account.chosen_symbols, account.universe)


def _probe_bars(adapter: FeedAdapter, want: Want, symbol: str) -> str:
    calendar = calendar_of(want.market)
    now = int(time.time())
    start = calendar.label_before(now, _PROBED_BARS, want.interval)
    labels = seconds_of(adapter.bars(want, symbol, start, now, now).bars["time"])
    if not len(labels):
        raise InputError(
            f"It has none of the last {_PROBED_BARS} bars of {symbol}. Check the symbol, and this machine's clock."
        )
    return f"{symbol} closed {duration(now - calendar.closes(labels, want.interval)[-1])} ago"


def _check_calendar(config: Config, market: Market) -> str:
    known_until = calendar_of(market, config.settings.holidays_of(market)).known_until
    if time.time() > known_until - 60 * DAY:
        last_day = utc_datetime(known_until - 1)
        raise CheckWarning(f"holidays are known only up to {last_day:%Y-%m-%d}. List more in holidays.{market}.")
    if VENUES[market].always_open:
        return "always open"
    return f"holidays known up to {utc_datetime(known_until - 1):%Y-%m-%d}"


def _check_clock(config: Config) -> str:
    if has_ledger(config.state_dir):
        with open_reader(config.state_dir) as reader:
            newest = None if reader.desk.rehearsal_from else reader.last_notice_time()
        if newest and newest > time.time() + MINUTE:
            raise InputError(f"It is {duration(newest - time.time())} behind the ledger. Set it, and turn on NTP.")
    if shutil.which("timedatectl"):
        reply = subprocess.run(
            ["timedatectl", "show", "-P", "NTPSynchronized"], capture_output=True, text=True, timeout=5, check=False
        )
        if reply.stdout.strip() == "no":
            raise CheckWarning("It is not synchronised, and a fast one takes unfinished bars for final. Turn on NTP.")
    return f"{utc_time(time.time())} UTC"


def _check_disk(config: Config) -> str:
    state_dir = config.state_dir
    folder = next(path for path in (state_dir, *state_dir.parents) if path.exists())
    free = shutil.disk_usage(folder).free
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"{folder} cannot be written. Run as its owner, or choose another state_dir.")
    if free < _WARN_FREE_BYTES:
        error_cls = InputError if free < _MIN_FREE_BYTES else CheckWarning
        raise error_cls(f"Only {free / 1e6:,.0f} MB are free at {folder}. Free some.")
    if folder == state_dir and state_dir.stat().st_mode & 0o077:
        raise CheckWarning(f"Others can read {state_dir}. The daemon's next start makes it private.")
    return f"{free / 1e9:,.1f} GB free"


def _check_ledger(config: Config) -> str:
    if not has_ledger(config.state_dir):
        return "none yet"
    check_integrity(config.state_dir / DATABASE)
    return f"sound, {(config.state_dir / DATABASE).stat().st_size / 1e6:,.1f} MB"


def _check_models(config: Config) -> str:
    if not has_ledger(config.state_dir):
        return "none yet"
    with open_reader(config.state_dir) as reader:
        digests = reader.model_digests()
    for digest in digests:
        Registry(reader.folder).get(digest)
    return f"{len(digests)} sound"


def _check_backup(config: Config) -> str:
    if not config.settings.backup.enabled:
        return "off"
    record = read_record(config.state_dir)
    newest = f"{record.newest}, of {utc_time(record.newest_at)} UTC" if record.newest_at else "none yet"
    if warning := record.warning(time.time(), daemon_is_up(config.state_dir)):
        raise CheckWarning(f"{warning} Newest: {newest}")
    if record.newest and not Path(record.newest).exists():
        raise CheckWarning(f"The newest is gone: {newest}. Write another with `paperdesk backup`.")
    return newest


def _check_notify(config: Config, send_test: bool) -> str:
    notifier = Notifier(config.settings.notify)
    if not notifier:
        return "off"
    if not send_test:
        return "set up; --notify sends a test"
    for number, sent in enumerate(notifier.send_now("paperdesk", "This is a test from paperdesk doctor."), 1):
        if not sent:
            raise InputError(f"Entry {number} of notify.urls did not take the test. Check it.")
    return "a test was sent"
