"""Notifications to the user through apprise, sent from threads so that trading never waits for them."""

import logging
import threading
from queue import SimpleQueue
from typing import Any

import structlog

from paperdesk.errors import InputError
from paperdesk.extras import import_extra

from ..settings import NotifySettings

_PAUSES = (0, 5, 30, 300, 1_800)  # before each attempt; the network that failed a feed may fail this too


class Notifier:
    """Sends each message to all the configured notification services. It is falsy if none is configured."""

    def __init__(self, settings: NotifySettings) -> None:
        self._services = [_service(url.get_secret_value(), number) for number, url in enumerate(settings.urls, 1)]
        self._queues: list[SimpleQueue[tuple[str, str] | None]] = []
        self._threads: list[threading.Thread] = []
        self._closing = threading.Event()

    def __bool__(self) -> bool:
        return bool(self._services)

    def send(self, title: str, body: str) -> None:
        """Queue a message for each service apart, so that one that is down causes no delay or repeat for the others."""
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
