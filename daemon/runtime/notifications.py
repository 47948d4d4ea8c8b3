"""Sending notifications through apprise. They wait in the ledger's outbox, so that a stop or a kill loses none."""

import logging
import math
import threading
import time
from collections import Counter, deque
from contextlib import suppress
from typing import Any

import structlog

from paperdesk.errors import InputError
from paperdesk.extras import import_extra
from paperdesk.market.times import DAY, MINUTE
from paperdesk.reporting.text import utc_time

from ...storage.ledger import Ledger, RawConnection
from ...storage.outbox import Message, Outbox, add_message, drop_for_other_services
from ..settings import NotifySettings

_MAX_MESSAGES = 1_000  # for each service
_MAX_AGE = 7 * DAY
_MAX_CHARACTERS = 20_000
_PAUSES = (1, 2, 5, 15, 30, 60, 120, 300)  # seconds, by the number of failures in a row; the last one repeats
_SECONDS_TO_FINISH = 3  # at a stop


class Notifier:
    """Delivers messages to every notification service, each from a thread so that nothing waits for a slow one."""

    def __init__(self, settings: NotifySettings) -> None:
        # A service is known by its kind and its place among that kind, since any part of its URL may be a secret.
        self._services: dict[str, Any] = {}
        kinds = Counter[str]()
        for number, url in enumerate(settings.urls, 1):
            service = _service(url.get_secret_value(), number)
            kind = type(service[0]).__name__.removeprefix("Notify")
            kinds[kind] += 1
            self._services[f"{kind} {kinds[kind]}"] = service
        self._senders: list[_Sender] = []

    def __bool__(self) -> bool:
        return bool(self._services)

    def start(self, ledger: Ledger) -> None:
        """Begin to deliver the ledger's outbox, starting with what an earlier run left there."""
        self._senders = [_Sender(name, service, Outbox(ledger.path, name)) for name, service in self._services.items()]

    def drop_undeliverable(self, ledger: RawConnection) -> int:
        """Delete the expired messages of services that have left the config, and return their number."""
        return drop_for_other_services(ledger, self._services, time.time() - _MAX_AGE)

    def store(self, ledger: RawConnection, title: str, body: str) -> None:
        """Add a message to the outbox, in the caller's transaction. Call `wake` once that has committed."""
        add_message(ledger, self._services, _new_message(title, body))

    def wake(self) -> None:
        for sender in self._senders:
            sender.wake()

    def send(self, title: str, body: str) -> None:
        """Queue a message without writing to the ledger, for when that is what has failed."""
        for sender in self._senders:
            sender.add_unstored(_new_message(title, body))

    def send_now(self, title: str, body: str) -> list[bool]:
        """Send a message at once and without retries, and return for each service whether it was delivered."""
        return [_notify(service, title, body) for service in self._services.values()]

    def close(self) -> None:
        """Deliver what can be delivered within a few seconds. The rest stays in the outbox."""
        for sender in self._senders:
            sender.finish()
        deadline = time.monotonic() + _SECONDS_TO_FINISH
        for sender in self._senders:
            sender.stop(deadline)


class _Sender:
    """A thread that delivers one service's messages in order, and tries each again until the service takes it."""

    def __init__(self, name: str, service: Any, outbox: Outbox) -> None:
        self._name, self._service, self._outbox = name, service, outbox
        self._unstored: deque[Message] = deque(maxlen=_MAX_MESSAGES)
        self._delivered: set[Message] = set()  # but still in the outbox, since the ledger could not be written
        self._failures = 0  # in a row
        self._started_at = time.time()
        self._has_work, self._finishing, self._stopped = threading.Event(), threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="notifier", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._has_work.set()

    def add_unstored(self, message: Message) -> None:
        self._unstored.append(message)
        self.wake()

    def finish(self) -> None:
        """Wake the delivery for a last attempt at the unsent messages, as the daemon is stopping."""
        self._finishing.set()
        self.wake()

    def stop(self, deadline: float) -> None:
        self._thread.join(max(deadline - time.monotonic(), 0))
        self._stopped.set()

    def _run(self) -> None:
        while True:
            is_last = self._finishing.is_set()
            self._has_work.clear()
            is_done = self._deliver_all()
            if is_last:
                return
            if is_done:
                self._has_work.wait(MINUTE if self._delivered else None)
            else:
                self._finishing.wait(_PAUSES[min(self._failures, len(_PAUSES) - 1)])

    def _deliver_all(self) -> bool:
        """Send the waiting messages, oldest first. Return False if the service fails, or the outbox cannot be read."""
        while not self._stopped.is_set():
            stored = self._stored()
            message = min([*list(self._unstored)[:1], *(stored or ())[:1]], key=lambda each: each.at, default=None)
            if message is None:
                return stored is not None
            if not self._deliver(message):
                self._store_unstored()
                return False
            if message.id is None:
                self._unstored.popleft()
            else:
                self._delivered.add(message)
        return True

    def _stored(self) -> list[Message] | None:
        """Tidy the outbox and return its undelivered messages, or None if it cannot be read."""
        with suppress(*Outbox.FAILURES):
            if self._delivered:
                self._outbox.replace(self._delivered)
                self._delivered.clear()
            self._drop_excess()
        try:
            return [message for message in self._outbox.messages() if message not in self._delivered]
        except Outbox.FAILURES:
            return None

    def _drop_excess(self) -> None:
        """Replace the messages that are too many, or too old for a service that still fails, by their count."""
        messages = self._outbox.messages()
        oldest = time.time() - _MAX_AGE if self._failures else -math.inf
        excess = messages[: max(len(messages) - _MAX_MESSAGES, sum(message.at < oldest for message in messages))]
        if not all(message.dropped for message in excess):
            count = sum(message.dropped or 1 for message in excess)
            self._outbox.replace(excess, [Message(excess[0].at, "paperdesk", "", count)])

    def _store_unstored(self) -> None:
        with suppress(*Outbox.FAILURES):
            while self._unstored:
                self._outbox.replace((), [self._unstored[0]])
                self._unstored.popleft()

    def _deliver(self, message: Message) -> bool:
        is_sent = _notify(self._service, message.title, self._text_of(message))
        if not is_sent and self._failures >= len(_PAUSES) and not message.dropped:
            # The service may refuse only this text, which must not hold up the later ones.
            refusal = f"This service refused a message of {utc_time(message.at)} UTC. See `paperdesk log`."
            if is_sent := _notify(self._service, "paperdesk", refusal):
                _notify(self._service, message.title, self._text_of(message))  # in case it has only just recovered
        if not (is_sent or self._failures):
            structlog.get_logger().warning("a notification could not be sent yet", service=self._name)
        self._failures = 0 if is_sent else self._failures + 1
        return is_sent

    def _text_of(self, message: Message) -> str:
        when = f"{utc_time(message.at)} UTC"
        if message.dropped:
            return f"Messages dropped unsent since {when}: {message.dropped:,}. `paperdesk log` has the notices."
        is_late = message.at < max(self._started_at, time.time() - MINUTE)
        return f"{message.body}\n(Delayed: this is from {when}.)" if is_late else message.body


def _new_message(title: str, body: str) -> Message:
    return Message(time.time(), title, body if len(body) <= _MAX_CHARACTERS else f"{body[:_MAX_CHARACTERS]}…")


def _notify(service: Any, title: str, body: str) -> bool:
    return bool(service.notify(body, title, body_format="text"))


def _service(url: str, number: int) -> Any:
    apprise = import_extra("apprise", "notify", "notify.urls")
    logging.getLogger("apprise").disabled = True  # it would log the URL
    service = apprise.Apprise()
    if not service.add(url):
        raise InputError(f"notify.urls: entry {number} is no URL that apprise knows. Write it like ntfy://topic.")
    return service
