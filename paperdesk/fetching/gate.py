"""The rate limit, retries and circuit breaker for the requests to one service."""

import time
from collections.abc import Callable
from typing import TypeVar

import tenacity

from ..market.times import HOUR, utc_datetime
from .remote import Blocked, Throttled, Unavailable

T = TypeVar("T")

ATTEMPTS = 3
RETRY_SECONDS = 4  # no attempt starts later than this, so a hang is not waited for twice
RETRY_WAIT = 0.25  # seconds before the second attempt; it doubles for the third, and is the range of the jitter
FAILURES_TO_OPEN = 3
FIRST_REST, MAX_REST = 10, 4 * HOUR
BLOCKED_REST = 12 * HOUR


class Gate:
    """Spaces one service's requests `pause` seconds apart, retries them, and rests the service when it keeps failing.

    During a rest, calls fail without making a request. A gate is not thread-safe.
    """

    def __init__(self, name: str, pause: float) -> None:
        self.name = name
        self._pause = pause
        self._next_request = self._rests_until = float("-inf")
        self._failures = 0
        self._rest = 0.0  # the length of the last rest in seconds, until a call succeeds
        self._refusal: tuple[type[Exception], str] = Unavailable, ""

    def call(self, request: Callable[[], T]) -> T:
        """Return `request()`, called after the pause between requests, and tried up to 3 times while Unavailable.

        Throttled and Blocked are not retried. Either of them, or 3 failed calls in a row, starts a rest, during which
        this raises at once without calling `request`.
        """
        if time.monotonic() < self._rests_until:
            error_cls, message = self._refusal
            raise error_cls(message)
        attempts = 1 if self._rest else ATTEMPTS  # after a rest, one request shows whether the service is back
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Unavailable) & tenacity.retry_if_not_exception_type(Throttled),
            stop=tenacity.stop_after_attempt(attempts) | tenacity.stop_after_delay(RETRY_SECONDS),
            wait=tenacity.wait_exponential(RETRY_WAIT) + tenacity.wait_random(0, RETRY_WAIT),
            before=lambda _: self.pace(),
            reraise=True,
        )
        try:
            result = retrying(request)
        except Blocked as error:
            self._start_rest(Blocked, error, BLOCKED_REST)
            raise
        except Unavailable as error:
            self._failures += 1
            if self._rest or self._failures >= FAILURES_TO_OPEN or isinstance(error, Throttled):
                retry_after = error.retry_after if isinstance(error, Throttled) else 0
                self._rest = min(max(FIRST_REST, 2 * self._rest, retry_after), MAX_REST)
                self._start_rest(Unavailable, error, self._rest)
            raise
        self._failures, self._rest = 0, 0.0
        return result

    def pace(self) -> None:
        """Sleep until `pause` seconds after the previous request. Call it between the requests of one `call`."""
        time.sleep(max(self._next_request - time.monotonic(), 0))
        self._next_request = time.monotonic() + self._pause

    def _start_rest(self, error_cls: type[Exception], cause: Exception, seconds: float) -> None:
        self._rests_until = time.monotonic() + seconds
        again = utc_datetime(time.time() + seconds)
        self._refusal = error_cls, f"{cause} {self.name} will be tried again at {again:%Y-%m-%d %H:%M:%S} UTC."
