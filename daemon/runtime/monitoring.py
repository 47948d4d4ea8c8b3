"""How a running daemon reports to its operator: the process's log, notifications through apprise, and systemd."""

import logging
import os
import socket
import threading
import time
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TextIO

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from paperdesk.errors import InputError
from paperdesk.extras import import_extra
from paperdesk.reporting.text import escape_controls

from ..settings import NotifySettings

_PRIORITIES = {"error": 3, "warning": 4, "info": 6}
_logfmt = structlog.processors.LogfmtRenderer(key_order=["event"])
_PAUSES = (0, 5, 30, 300, 1_800)  # before each attempt; the network that failed a feed may fail this too


def configure_logs(file: TextIO) -> None:
    """Send the process's log to `file`, formatted either for a terminal or for systemd's journal."""
    terminal: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("%Y-%m-%d %H:%M:%S", utc=True),
        structlog.dev.ConsoleRenderer(colors=file.isatty(), sort_keys=False, pad_event_to=0),
    ]
    to_journal = "JOURNAL_STREAM" in os.environ and not file.isatty()
    structlog.configure(
        processors=[_escape_values, _for_journal] if to_journal else [_escape_values, *terminal],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=structlog.WriteLoggerFactory(file),
    )


def _escape_values(_logger: WrappedLogger, _method: str, event: EventDict) -> EventDict:
    """Return the event with control characters escaped, so that no text can steer the terminal or forge a log line."""
    return {key: escape_controls(value) if isinstance(value, str) else value for key, value in event.items()}


def _for_journal(logger: WrappedLogger, method: str, event: EventDict) -> str:
    """Format an event for systemd's journal, which adds the time itself and reads the priority from a prefix."""
    return f"<{_PRIORITIES[method]}>{_logfmt(logger, method, event)}"


class Notifier:
    """Sends messages to every notification service, from threads so that trading never waits for them."""

    def __init__(self, settings: NotifySettings) -> None:
        self._services = [_service(url.get_secret_value(), number) for number, url in enumerate(settings.urls, 1)]
        self._queues: list[SimpleQueue[tuple[str, str] | None]] = []
        self._threads: list[threading.Thread] = []
        self._closing = threading.Event()

    def __bool__(self) -> bool:
        return bool(self._services)

    def send(self, title: str, body: str) -> None:
        """Queue a message separately for each service, so that one that is down causes no delay or repeat elsewhere."""
        for service in self._services[len(self._threads) :]:
            queue = SimpleQueue()
            self._queues.append(queue)
            self._threads.append(threading.Thread(target=self._deliver, args=(service, queue), daemon=True))
            self._threads[-1].start()
        for queue in self._queues:
            queue.put((title, body))

    def send_now(self, title: str, body: str) -> list[bool]:
        """Send a message at once and without retries, and return for each service whether it was delivered."""
        return [_notify(service, title, body) for service in self._services]

    def close(self) -> None:
        self._closing.set()
        for queue in self._queues:
            queue.put(None)
        for thread in self._threads:
            thread.join(3)

    def _deliver(self, service: Any, queue: SimpleQueue[tuple[str, str] | None]) -> None:
        while message := queue.get():
            # Not tenacity, whose sleep cannot be cut short: `close` must bring the remaining attempts forward.
            for pause in _PAUSES:
                self._closing.wait(pause)
                if _notify(service, *message):
                    break
            else:
                structlog.get_logger().warning("a notification could not be sent", title=message[0])


def _notify(service: Any, title: str, body: str) -> bool:
    return bool(service.notify(body, title, body_format="text"))


def _service(url: str, number: int) -> Any:
    apprise = import_extra("apprise", "notify", "notify.urls")
    logging.getLogger("apprise").disabled = True  # it would log the URL
    service = apprise.Apprise()
    if not service.add(url):
        raise InputError(f"notify.urls: entry {number} is no URL that apprise knows. Write it like ntfy://topic.")
    return service


class Systemd:
    """Tells systemd through sd_notify that the daemon is ready, alive or stopping. Outside systemd it does nothing."""

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._feed_every = int(os.environ.get("WATCHDOG_USEC", "0")) / 4e6  # seconds: a quarter of the timeout
        self._fed_at = 0.0

    def notify(self, message: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.sendto(message.encode(), socket.MSG_DONTWAIT, self._address)

    def watchdog_due(self) -> bool:
        return bool(self._feed_every) and time.monotonic() - self._fed_at >= self._feed_every

    def feed_watchdog(self) -> None:
        self._fed_at = time.monotonic()
        self.notify("WATCHDOG=1")
