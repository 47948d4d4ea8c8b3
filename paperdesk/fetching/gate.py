"""The rate limit, retries and circuit breaker that stand before one service."""

import time
from collections.abc import Callable
from typing import TypeVar

import stamina

from ..errors import InputError
from ..market.times import HOUR, moment
from .remote import Throttled, Unavailable

Answer = TypeVar("Answer")

ATTEMPTS = 3
RETRY_SECONDS = 4  # no attempt starts later than this, so a hang is not waited for twice
FAILURES_TO_OPEN = 3
FIRST_REST, LONGEST_REST = 10, 4 * HOUR
BLOCKED_REST = 12 * HOUR

# The caller reports a failure once. Left alone, stamina would also print every retry.
stamina.instrumentation.set_on_retry_hooks([])


class Blocked(InputError):
    """The service refuses this country or network, whatever is asked."""


class ThrottledFor(Throttled):
    """The service has said how long to stay away."""

    def __init__(self, message: str, seconds: float = 0) -> None:
        super().__init__(message)
        self.seconds = seconds


class Gate:
    """For one thread. `pause` is the least number of seconds between two requests."""

    def __init__(self, name: str, pause: float) -> None:
        self.name, self._pause = name, pause
        self._next_request = self._rests_until = float("-inf")
        self._failures, self._rest = 0, 0.0
        self._refusal: tuple[type[Exception], str] = Unavailable, ""

    def call(self, ask: Callable[[], Answer]) -> Answer:
        if time.monotonic() < self._rests_until:
            kind, message = self._refusal
            raise kind(message)
        retrying = stamina.retry(
            on=lambda error: isinstance(error, Unavailable) and not isinstance(error, Throttled),
            attempts=1 if self._rest else ATTEMPTS,  # after a rest, one request shows whether it is back
            timeout=RETRY_SECONDS,
            wait_initial=0.25,
            wait_jitter=0.25,
        )

        @retrying
        def attempt() -> Answer:
            self.pace()
            return ask()

        try:
            answer = attempt()
        except Blocked as error:
            self._refuse(Blocked, error, BLOCKED_REST)
            raise
        except Unavailable as error:
            self._failures += 1
            if self._rest or self._failures >= FAILURES_TO_OPEN or isinstance(error, Throttled):
                asked = error.seconds if isinstance(error, ThrottledFor) else 0
                self._rest = min(max(FIRST_REST, 2 * self._rest, asked), LONGEST_REST)
                self._refuse(Unavailable, error, self._rest)
            raise
        self._failures, self._rest = 0, 0.0
        return answer

    def pace(self) -> None:
        """Wait for the next request's turn. A call that makes several requests does so between them."""
        time.sleep(max(self._next_request - time.monotonic(), 0))
        self._next_request = time.monotonic() + self._pause

    def _refuse(self, kind: type[Exception], cause: Exception, seconds: float) -> None:
        self._rests_until = time.monotonic() + seconds
        again = moment(time.time() + seconds)
        self._refusal = kind, f"{cause} {self.name} will be tried again at {again:%Y-%m-%d %H:%M:%S} UTC."
