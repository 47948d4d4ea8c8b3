"""One remote service, asked through a client library that cannot be trusted to time out or to report faults.

akshare takes no session and sets no time-outs, so requests are caught on the two HTTP libraries' session
classes. Only those made inside `Service.ask` are touched.
"""

import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, TypeVar

from paperdesk.errors import InputError
from paperdesk.fetching.gate import Blocked, Gate, ThrottledFor
from paperdesk.fetching.remote import Unavailable

Answer = TypeVar("Answer")

_THROTTLES = (403, 418, 429, 456)  # 456 is Sina's ban
_REGIONAL = re.compile(r"your (country|region)|restricted (location|countr|region)", re.IGNORECASE)
_asking: ContextVar["Service | None"] = ContextVar("asking", default=None)
_installing = threading.Lock()


class Service:
    """Its errors quote neither the library nor the reply, since both may hold a URL with a token."""

    most_bytes = 64_000_000

    def __init__(self, name: str, params: Any) -> None:
        self.name, self.timeout, self.gate = name, params.timeout, Gate(name, params.pause)
        self.proxy: str | None = params.proxy and params.proxy.get_secret_value()
        self.replies: list[Any] = []  # of the call in progress, for what the library hides
        self._requests, self._answered = 0, True

    def ask(self, question: Callable[[], Answer]) -> Answer:
        """Run a call of the client library, and the reading of its answer, through the gate."""
        with _installing:
            _catch_requests()
        return self.gate.call(partial(self._attempt, question))

    def fetch(self, url: str, read: Callable[[Any], Answer], method: str = "GET", **options: Any) -> Answer:
        """One request without a client library."""
        import requests

        return self.ask(lambda: read(requests.request(method, url, **options)))

    def judge(self, url: str, reply: Any) -> None:
        """Raise for a reply that the library should not see."""
        status = reply.status_code
        if status == 451 or (status == 403 and _REGIONAL.search(reply.text)):
            raise Blocked(
                f"{self.name} does not serve this country or network (HTTP {status}). "
                "Choose another feed or exchange, or give the feed a `proxy`."
            )
        if status in _THROTTLES:
            wait = reply.headers.get("Retry-After", "")
            message = f"{self.name} is refusing requests for now (HTTP {status})."
            raise ThrottledFor(message, float(wait) if wait.isdecimal() else 0)
        if status >= 500:
            raise Unavailable(f"{self.name} failed with HTTP {status}.")

    def send(self, url: str, request: Callable[[float], Any]) -> Any:
        if self._requests:  # the gate has paced the first
            self.gate.pace()
        self._requests += 1
        self._answered = False
        reply = request(self.timeout)
        self._answered = True
        self.judge(url, reply)
        self.replies.append(reply)
        return reply

    def _attempt(self, question: Callable[[], Answer]) -> Answer:
        token, self._requests, self._answered = _asking.set(self), 0, True
        try:
            return question()
        except (InputError, Unavailable):
            raise
        except Exception as error:  # the libraries meet a strange reply with any kind of error
            raise Unavailable(f"{self.name} {self._fault(error)}.") from None
        finally:
            _asking.reset(token)
            self.replies.clear()

    def _fault(self, error: BaseException) -> str:
        kind = type(error).__name__
        if "Timeout" in kind:
            return f"did not answer within {self.timeout:g} s"
        if not self._answered:
            route = " through its proxy" if self.proxy else ""
            return f"could not be reached{route}, or dropped the connection ({kind})"
        status = f"HTTP {self.replies[-1].status_code}, " if self.replies else ""
        return f"sent a reply that cannot be read ({status}{kind})"


@cache
def _catch_requests() -> None:
    import curl_cffi.requests
    import requests

    _wrap(requests.Session, _within_deadline)
    _wrap(curl_cffi.requests.Session, lambda request, _, timeout: request(timeout=timeout))  # curl's is total


def _wrap(session_class: Any, timed: Callable[[Callable[..., Any], Service, float], Any]) -> None:
    plain = session_class.request

    def request(session: Any, method: str, url: str, *rest: Any, **options: Any) -> Any:
        service = _asking.get()
        if service and service.proxy:
            options["proxies"] = {"http": service.proxy, "https": service.proxy}
        prepared = partial(plain, session, method, url, *rest, **options)
        return service.send(url, partial(timed, prepared, service)) if service else prepared()

    session_class.request = request


def _within_deadline(request: Callable[..., Any], service: Service, timeout: float) -> Any:
    """requests times each read alone, so a reply that drips, or a stuck name look-up, would never end."""
    deadline, outcome = time.monotonic() + timeout, Future()

    def download() -> None:
        try:
            with request(timeout=timeout, stream=True) as reply:
                body = bytearray()
                while chunk := reply.raw.read1(65_536, decode_content=True):
                    body += chunk
                    if time.monotonic() > deadline:
                        raise TimeoutError
                    if len(body) > service.most_bytes:
                        raise Unavailable(f"{service.name} sent more than {service.most_bytes:,} bytes.")
                reply._content, reply._content_consumed = bytes(body), True
            outcome.set_result(reply)
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=download, name=f"request to {service.name}", daemon=True).start()
    return outcome.result(timeout)
