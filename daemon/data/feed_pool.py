"""Opening a desk's feeds when they are first needed, and keeping a feed's faults to the accounts that use it."""

import inspect
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import pandas as pd

from paperdesk.errors import InputError
from paperdesk.feed import Feed
from paperdesk.fetching.adapter import FeedAdapter
from paperdesk.fetching.remote import RemoteFeed, Unavailable
from paperdesk.files.dataset import Dataset
from paperdesk.loading import find_plugin
from paperdesk.market.times import MINUTE
from paperdesk.processes import BackgroundProcess
from paperdesk.settings import validated

from ..runtime.guard import PluginGuard, describe_failure, load_timeout
from ..settings import FEED_KEYS, AccountSettings, Config
from ..supervision.protocol import LOAD, Fault, PluginCall

OpenAdapter = Callable[[Config, str], FeedAdapter]

_MIN_TIMEOUT = 10.0  # seconds
_REQUESTS_IN_A_CALL = 12  # that a remote feed is given time for, with its retries
# A built-in feed may rightly read gigabytes, or wait out a rate limit. Its limits are only a last resort.
_BUILT_IN_TIMEOUT, _BUILT_IN_REMOTE_TIMEOUT = 5 * MINUTE, 15 * MINUTE
_FIRST_PROBE_AFTER, _MAX_BETWEEN_PROBES = 5.0, 5 * MINUTE
_PROBE_START_SECONDS = 30.0
_SLOW_FAILURE = 2.0  # seconds; a local feed that takes longer to fail is not asked again for ten times as long
_COLUMNS = {"symbol", "time", "close"}


class Outage(InputError):
    """Raised for a failure that is no mistake in the config, such as a plugin's bug or an unreadable file."""


class FeedPool(Mapping[str, FeedAdapter]):
    """A desk's feeds by name. Looking one up opens it, or raises InputError and tries again the next time.

    With a `guard`, every call of a feed runs under it. A call that has crashed or hung a worker is refused from then
    on, until it has worked in a process of its own, where a live desk tries it now and then.
    """

    def __init__(
        self, config: Config, open_adapter: OpenAdapter, guard: PluginGuard | None = None, is_live: bool = False
    ) -> None:
        self._config, self._open_adapter, self._guard, self._is_live = config, open_adapter, guard, is_live
        self._opened: dict[str, FeedAdapter] = {}
        self._probes: dict[Fault, _Probe] = {}
        self._slow_failures: dict[PluginCall, tuple[float, str]] = {}  # when to ask again, and the error until then

    def __iter__(self) -> Iterator[str]:
        return iter(self._config.settings.feeds)

    def __len__(self) -> int:
        return len(self._config.settings.feeds)

    def __getitem__(self, name: str) -> FeedAdapter:
        if name not in self._opened:
            self._load(name, self._find_class)
            adapter = self._load(name, partial(self._open_adapter, self._config))
            if self._guard:
                self._guard_methods(name, adapter.feed)
            self._opened[name] = adapter
        return self._opened[name]

    def check_keys(self, name: str) -> None:
        """Raise InputError for a bad key in a feed's table. A plugin that fails to load is left to its accounts."""
        try:
            feed_cls = self._load(name, self._find_class)
        except InputError as error:
            if isinstance(error, Outage) or self._users(name):
                return
            raise
        keys = self._config.settings.feeds[name].model_extra or {}
        with suppress(Outage):
            self._load(name, lambda _: validated(feed_cls.Params, keys, self._place(name)))

    def close(self) -> None:
        for probe in self._probes.values():
            probe.cancel()

    def _place(self, name: str) -> str:
        return f"{self._config.path}: feeds.{name}"

    def _users(self, name: str) -> list[AccountSettings]:
        accounts = self._config.settings.accounts.values()
        return [account for account in accounts if any(name in getattr(account, key) for key in FEED_KEYS)]

    def _find_class(self, name: str) -> type[Feed]:
        try:
            return find_plugin("feed", self._config.settings.feeds[name].plugin, Feed, self._config.folder)
        except InputError as error:  # it has a cause if the file's own code raised
            raise (Outage if error.__cause__ else InputError)(f"{self._place(name)}: {error}") from None

    def _call_of(self, name: str, stage: str) -> PluginCall:
        """Return a call of the feed with the most generous limits of the accounts that use it."""
        users = self._users(name)
        timeout = max([_MIN_TIMEOUT, *(account.timeout for account in users)])
        memory_gb = max([1.0, *(account.memory_gb for account in users)])
        return PluginCall("feed", name, stage, load_timeout(timeout) if stage == LOAD else timeout, memory_gb)

    def _load(self, name: str, load: Callable[[str], Any]) -> Any:
        if self._guard is None:
            return load(name)
        call = self._call_of(name, LOAD)
        if cause := self._suspension(call):
            raise Outage(f"feeds.{name}: {cause}")
        try:
            return self._guard.watch(partial(load, name), call)
        except InputError:
            raise
        except BaseException as error:
            raise Outage(f"feeds.{name} does not load: {describe_failure(error)}") from None

    def _guard_methods(self, name: str, feed: Feed) -> None:
        is_remote = isinstance(feed, RemoteFeed)
        for method, _ in inspect.getmembers(RemoteFeed if is_remote else Feed, inspect.isfunction):
            if method.startswith("_"):
                continue
            call, function = self._call_of(name, method), getattr(feed, method)
            if type(feed).__module__.startswith("paperdesk."):
                call = PluginCall("feed", name, method, _BUILT_IN_REMOTE_TIMEOUT if is_remote else _BUILT_IN_TIMEOUT)
            elif is_remote:
                call = call._replace(timeout=max(call.timeout, _REQUESTS_IN_A_CALL * feed.params.timeout))
            else:
                function = partial(self._unless_slow_to_fail, call, function)
            # Set on the object, so that it keeps its class and attributes for the code that looks at those.
            setattr(feed, method, partial(self._call, call, function))

    def _unless_slow_to_fail(
        self, call: PluginCall, method: Callable[..., Any], *arguments: Any, **options: Any
    ) -> Any:
        """Call a local feed's method, unless it was slow to fail a while ago, since every account waits meanwhile."""
        started = time.monotonic()
        retry_at, cause = self._slow_failures.get(call, (started, ""))
        if started < retry_at:
            raise Unavailable(cause)
        try:
            return method(*arguments, **options)
        except Exception as error:
            if (seconds := time.monotonic() - started) > _SLOW_FAILURE:
                self._slow_failures[call] = started + 10 * seconds, describe_failure(error)
            raise

    def _call(self, call: PluginCall, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        assert self._guard
        if cause := self._suspension(call, arguments, options):
            raise Unavailable(cause)

        def attempt() -> Any:
            try:
                return _checked(call.stage, method(*arguments, **options))
            except BaseException as error:
                if isinstance(error, Exception) and _has_plain_message(error):
                    raise
                raise Unavailable(describe_failure(error)) from None

        return self._guard.watch(attempt, call)

    def _suspension(self, call: PluginCall, arguments: Any = (), options: Any = None) -> str | None:
        """Return why this call must not be made in this process, or None if it may."""
        assert self._guard
        fault = self._guard.faults.get(call.key)
        if fault is None:
            return None
        if not self._is_live:  # a rehearsal must repeat exactly, so it tries again only when it is run again
            return f"{fault.cause}."
        probe = self._probes.setdefault(fault, _Probe(fault))
        if probe.has_passed(partial(_try_call, self._open_adapter, self._config, call, arguments, options or {})):
            self._guard.forget(call.key)
            return None
        return f"{fault.cause}. It is tried again now and then."


class _Probe:
    """Repeats a call that has ended a worker in a background process, less and less often, until it survives there."""

    def __init__(self, fault: Fault) -> None:
        self._fault = fault
        self._due = fault.retry_at(_FIRST_PROBE_AFTER)
        self._process: BackgroundProcess[None] | None = None

    def has_passed(self, task: Callable[[], None]) -> bool:
        """Start `task` if it is time to, and return whether an earlier one has ended well. This never waits."""
        now, call = time.monotonic(), self._fault.call
        if self._process is None and now >= self._due:
            hours = (call.timeout + _PROBE_START_SECONDS) / 3_600
            self._process = BackgroundProcess(task, 2 * call.memory_gb, hours)
        if self._process is None or not self._process.has_ended(wait=0):
            return False
        process, self._process = self._process, None
        self._due = now + min(max((now - self._fault.at) / 4, _FIRST_PROBE_AFTER), _MAX_BETWEEN_PROBES)
        try:
            process.result()
        except InputError:
            return False
        return True

    def cancel(self) -> None:
        if self._process:
            self._process.cancel()


def _try_call(open_adapter: OpenAdapter, config: Config, call: PluginCall, arguments: Any, options: Any) -> None:
    with suppress(Exception):  # the daemon survives an error, and reports it itself
        feed = open_adapter(config, call.name).feed
        if call.stage != LOAD:
            getattr(feed, call.stage)(*arguments, **options)


def _checked(method: str, result: Any) -> Any:
    """Return a feed's result, or raise Unavailable if it cannot be what the method should return."""
    if method == "is_unfinished":
        return bool(result)
    if method in ("fetch", "bars"):
        if not (isinstance(result, Dataset) and isinstance(result.bars, pd.DataFrame)):
            found = type(result.bars if isinstance(result, Dataset) else result).__name__
            raise Unavailable(f"Its `{method}` gave a {found} as bars. Return a Dataset that holds a DataFrame.")
        if len(result.bars) and (missing := _COLUMNS - set(result.bars.columns)):
            raise Unavailable(f"Its `{method}` returned bars without the column {min(missing)}. Add that.")
    return result


def _has_plain_message(error: Exception) -> bool:
    """Return whether the error's text is short and can be stored, as the code that reports it assumes."""
    try:
        return len(str(error).encode()) <= 10_000
    except Exception:
        return False
