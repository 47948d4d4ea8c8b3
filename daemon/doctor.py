"""`doctor`: everything that could stop the desk, checked in seconds and without changing anything."""

import os
import shutil
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache, partial
from itertools import chain
from typing import Literal, NamedTuple

from sqlmodel import func, select

from paperdesk.agent import DataNeeds
from paperdesk.errors import InputError, describe_exception, join_names
from paperdesk.feed import Want
from paperdesk.fetching.adapter import FeedAdapter
from paperdesk.fetching.gate import Blocked
from paperdesk.fetching.remote import RemoteFeed, Unavailable
from paperdesk.market.bars import seconds_of
from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY, MINUTE, moment, parse_interval
from paperdesk.market.venues import VENUES, Market
from paperdesk.reporting.text import age, when
from paperdesk.secrets import Redactor

from ..storage.database import DATABASE, check_integrity
from ..storage.reader import has_ledger, open_reader
from ..storage.registry import Registry
from ..storage.tables import Notice, SettingsVersion
from .accounts.validation import validate_account
from .data.absences import absences_of
from .data.market_data import MarketData
from .runtime.guard import AgentTimeoutGuard
from .runtime.notifier import Notifier
from .settings import AccountSettings, Config

_LITTLE_SPACE, _NO_SPACE = 1e9, 1e8
_PROBED_SYMBOLS, _PROBED_BARS = 3, 10


class Check(NamedTuple):
    name: str
    result: Literal["ok", "warning", "failed"]
    detail: str


class Caution(Exception):
    """Worth knowing, but the desk can run."""


def examine(config: Config, send_test: bool) -> list[Check]:
    settings, sources, redact = config.settings, MarketData(config), Redactor(config.settings)

    def run(name: str, check: Callable[[], str]) -> Check:
        try:
            return Check(name, "ok", check())
        except Caution as caution:
            return Check(name, "warning", str(caution))
        except Exception as error:  # whatever went wrong is the finding
            return Check(
                name, "failed", redact(str(error) if isinstance(error, Unavailable) else describe_exception(error))
            )

    def probe(adapter: FeedAdapter) -> list[Check]:
        assert adapter.remote
        answers = run(f"feed {adapter.name}", partial(_feed, config, adapter))
        assumptions = adapter.remote.assumptions() if answers.result == "ok" else {}
        return [answers, *(run(f"{answers.name}: {name}", partial(_assumed, one)) for name, one in assumptions.items())]

    remote = [adapter for adapter in sources.adapters.values() if adapter.remote]
    markets: list[Market] = sorted({account.market for account in settings.accounts.values()})
    with ThreadPoolExecutor(len(remote) or 1) as pool, closing(AgentTimeoutGuard()) as guard:
        probes = pool.map(probe, remote)
        local = {
            **{f"account {name}": partial(_account, config, name, sources, guard) for name in settings.accounts},
            **{f"calendar {market}": partial(_calendar, config, market) for market in markets},
            **{check.__name__[1:]: partial(check, config) for check in (_clock, _disk, _ledger, _models)},
            "notify": partial(_notify, config, send_test),
        }
        return [*map(run, local, local.values()), *chain.from_iterable(probes)]


def _account(config: Config, name: str, sources: MarketData, guard: AgentTimeoutGuard) -> str:
    validated_account = validate_account(config, name, sources, guard, None, time.time())
    settings = validated_account.spec.settings
    symbols = (
        validated_account.symbols[0]
        if len(validated_account.symbols) == 1
        else f"{len(validated_account.symbols):,} symbols"
    )
    detail = f"{settings.agent} on {settings.universe or symbols}, {settings.interval}"
    if sources.is_direct(settings):
        source = sources.of(settings, validated_account.spec.want(DataNeeds()))
        source.ensure_loaded(time.time(), time.time())
        if source.trouble(source.next_close(source.closes[-1], True), time.time()):
            raise Caution(f"{detail}; its data ends at {when(source.closes[-1])} UTC, so it suits only a rehearsal")
        if waiting := absences_of(source, (), time.time(), is_live=False).causes:
            raise Caution(f"{detail}; {join_names(waiting)} will not trade. {next(iter(waiting.values()))}")
    return detail


def _feed(config: Config, adapter: FeedAdapter) -> str:
    """Asks for what the first account that uses the feed would, or else for something sure to exist."""
    assert adapter.remote
    accounts, began = config.settings.accounts.values(), time.monotonic()
    findings, members = [], cache(adapter.remote.members)
    if reader := next((account for account in accounts if adapter.name in account.news), None):
        items = adapter.news(_want(reader), reader.chosen_symbols[:_PROBED_SYMBOLS])
        findings += [f"{len(items)} headlines", *items.attrs.get("failures", ())]
        findings.append(f"news takes at most {adapter.remote.params.news_budget:,} requests a day")
    trader = next((account for account in accounts if adapter.name in account.feed), None)
    probes = adapter.remote.probe_symbols
    for want in [_want(trader)] if trader else [Want(market, DAY) for market in probes]:
        if want.universe:
            findings.append(f"{want.universe} has {len(members(want.universe))} members")
        findings += [_bars(adapter, want, symbol) for symbol in want.symbols[:_PROBED_SYMBOLS] or [probes[want.market]]]
    if not findings:
        raise Caution("no account uses it")
    if wants := [_want(account) for account in accounts if account.feed[0] == adapter.name]:
        findings.append(f"bars take about {_requests_a_day(adapter.remote, wants, members):,} requests a day")
    return f"{'; '.join(findings)} (in {time.monotonic() - began:.1f} s)"


def _requests_a_day(feed: RemoteFeed, wants: list[Want], members: Callable[[str], list[str]]) -> int:
    """Return the requests for a session's bars. Accounts with the same market and interval share theirs."""
    symbols: dict[tuple[Market, int], set[str]] = defaultdict(set)
    for want in wants:
        symbols[want.market, want.interval].update(members(want.universe) if want.universe else want.symbols)
    requests = 0
    for (market, interval), shared in symbols.items():
        calendar = calendar_of(market)
        day = calendar.label_before(int(time.time()), 1, DAY) // DAY
        requests += feed.requests_a_day(len(shared), len(calendar.labels(day, day, interval)))
    return requests


def _assumed(check: Callable[[], str]) -> str:
    """Run one of a feed's own checks. One whose source does not answer has shown nothing to be wrong."""
    try:
        return check()
    except (Unavailable, Blocked) as error:
        raise Caution(str(error)) from None


def _want(account: AccountSettings) -> Want:
    return Want(account.market, parse_interval(account.interval), account.chosen_symbols, account.universe)


def _bars(adapter: FeedAdapter, want: Want, symbol: str) -> str:
    calendar, now = calendar_of(want.market), int(time.time())
    start = calendar.label_before(now, _PROBED_BARS, want.interval)
    labels = seconds_of(adapter.bars(want, symbol, start, now, now).bars["time"])
    if not len(labels):
        raise InputError(
            f"It has none of the last {_PROBED_BARS} bars of {symbol}. Check the symbol, and this machine's clock."
        )
    return f"{symbol} closed {age(now - calendar.closes(labels, want.interval)[-1])} ago"


def _calendar(config: Config, market: Market) -> str:
    known_until = calendar_of(market, config.settings.holidays_of(market)).known_until
    if time.time() > known_until - 60 * DAY:
        raise Caution(
            f"holidays are known only up to {moment(known_until - 1):%Y-%m-%d}. List more in holidays.{market}."
        )
    return "always open" if VENUES[market].always_open else f"holidays known up to {moment(known_until - 1):%Y-%m-%d}"


def _clock(config: Config) -> str:
    if has_ledger(config.state_dir):
        with open_reader(config.state_dir) as ledger:
            newest = None if ledger.desk.rehearsal_from else ledger.session.exec(select(func.max(Notice.at))).one()
        if newest and newest > time.time() + MINUTE:
            raise InputError(f"It is {age(newest - time.time())} behind the ledger. Set it, and turn on NTP.")
    if shutil.which("timedatectl"):
        asked = subprocess.run(
            ["timedatectl", "show", "-P", "NTPSynchronized"], capture_output=True, text=True, timeout=5, check=False
        )
        if asked.stdout.strip() == "no":
            raise Caution("It is not synchronised, and a fast one takes unfinished bars for final. Turn on NTP.")
    return f"{when(time.time())} UTC"


def _disk(config: Config) -> str:
    state_dir = config.state_dir
    folder = next(path for path in (state_dir, *state_dir.parents) if path.exists())
    free = shutil.disk_usage(folder).free
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"{folder} cannot be written. Run as its owner, or choose another state_dir.")
    if free < _LITTLE_SPACE:
        raise (InputError if free < _NO_SPACE else Caution)(
            f"Only {free / 1e6:,.0f} MB are free at {folder}. Free some."
        )
    if folder == state_dir and state_dir.stat().st_mode & 0o077:
        raise Caution(f"Others can read {state_dir}. The daemon's next start makes it private.")
    return f"{free / 1e9:,.1f} GB free"


def _ledger(config: Config) -> str:
    if not has_ledger(config.state_dir):
        return "none yet"
    check_integrity(config.state_dir / DATABASE)
    return f"sound, {(config.state_dir / DATABASE).stat().st_size / 1e6:,.1f} MB"


def _models(config: Config) -> str:
    if not has_ledger(config.state_dir):
        return "none yet"
    with open_reader(config.state_dir) as ledger:
        digests = set(filter(None, ledger.session.exec(select(SettingsVersion.model))))
    for digest in digests:
        Registry(config.state_dir).get(digest)
    return f"{len(digests)} sound"


def _notify(config: Config, send_test: bool) -> str:
    if not (notifier := Notifier(config.settings.notify)):
        return "off"
    if not send_test:
        return "set up; --notify sends a test"
    for number, sent in enumerate(notifier.send_now("paperdesk", "This is a test from paperdesk doctor."), 1):
        if not sent:
            raise InputError(f"Entry {number} of notify.urls did not take the test. Check it.")
    return "a test was sent"
