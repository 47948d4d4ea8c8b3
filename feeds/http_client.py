"""The HTTP layer of the remote feeds, which adds time-outs, a proxy, pacing and plain errors to any client library.

akshare takes no session and sets no time-outs, so requests are intercepted on the session classes of requests and
curl_cffi. That patch is in place only while an `HttpClient.call` runs, and lets other threads' requests pass unchanged.
"""

import io
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from paperdesk.errors import InputError
from paperdesk.fetching.gate import Gate
from paperdesk.fetching.remote import Blocked, Throttled, Unavailable

from .patching import patched

T = TypeVar("T")

_THROTTLES = (403, 418, 429, 456)  # 456 is Sina's ban
_REGIONAL = re.compile(r"your (country|region)|restricted (location|countr|region)", re.IGNORECASE)
_current_client: ContextVar["HttpClient | None"] = ContextVar("http_client", default=None)


class HttpClient:
    """Sends the HTTP requests to one service through a Gate, and turns every fault into Unavailable or InputError.

    Its errors quote neither the library nor the reply, since both may hold a URL with a token.
    """

    max_bytes = 64_000_000

    def __init__(self, name: str, params: Any) -> None:
        self.name = name
        self.timeout: float = params.timeout
        self.gate = Gate(name, params.pause)
        self.proxy: str | None = params.proxy and params.proxy.get_secret_value()
        self.replies: list[Any] = []  # the raw replies of the current call, which a library may not pass on
        self._request_count = 0
        self._answered = True

    def call(self, function: Callable[[], T]) -> T:
        """Return `function()`, with its HTTP requests paced and timed by this client. A retry runs all of it again."""
        import curl_cffi.requests
        import requests

        with (
            patched(requests.Session, "request", partial(_intercepted, _within_deadline)),
            patched(curl_cffi.requests.Session, "request", partial(_intercepted, _with_curl_timeout)),
        ):
            return self.gate.call(partial(self._attempt, function))

    def fetch(self, url: str, read: Callable[[Any], T], method: str = "GET", **options: Any) -> T:
        """Send one request without a client library, and return what `read` makes of the reply."""
        import requests

        return self.call(lambda: read(requests.request(method, url, **options)))

    def check_reply(self, url: str, reply: Any) -> None:
        """Raise if a reply is a geo-block, a rate limit or a server error, before the client library sees it."""
        status = reply.status_code
        if status == 451 or (status == 403 and _REGIONAL.search(reply.text)):
            fix = "Choose another feed or exchange, or give the feed a `proxy`."
            raise Blocked(f"{self.name} does not serve this country or network (HTTP {status}). {fix}")
        if status in _THROTTLES:
            wait = reply.headers.get("Retry-After", "")
            message = f"{self.name} is refusing requests for now (HTTP {status})."
            raise Throttled(message, float(wait) if wait.isdecimal() else 0)
        if status >= 500:
            raise Unavailable(f"{self.name} failed with HTTP {status}.")

    def send(self, url: str, request: Callable[[float], Any]) -> Any:
        """Return the checked reply of `request(timeout)`, after the pause that is due between two requests."""
        if self._request_count:  # the gate has paced the first
            self.gate.pace()
        self._request_count += 1
        self._answered = False
        reply = request(self.timeout)
        self._answered = True
        self.check_reply(url, reply)
        self.replies.append(reply)
        return reply

    def _attempt(self, function: Callable[[], T]) -> T:
        token = _current_client.set(self)
        self._request_count = 0
        self._answered = True
        try:
            return function()
        except (InputError, Unavailable):
            raise
        except Exception as error:  # the libraries meet a strange reply with any kind of error
            raise Unavailable(f"{self.name} {self._describe_fault(error)}.") from None
        finally:
            _current_client.reset(token)
            self.replies.clear()

    def _describe_fault(self, error: BaseException) -> str:
        error_name = type(error).__name__
        if "Timeout" in error_name:
            return f"did not answer within {self.timeout:g} s"
        if not self._answered:
            route = " through its proxy" if self.proxy else ""
            return f"could not be reached{route}, or dropped the connection ({error_name})"
        status = f"HTTP {self.replies[-1].status_code}, " if self.replies else ""
        return f"sent a reply that cannot be read ({status}{error_name})"


def _intercepted(send_timed: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    """Return a replacement for `Session.request` that hands the request to the calling thread's client, if any."""

    def request(session: Any, method: str, url: str, *args: Any, **options: Any) -> Any:
        client = _current_client.get()
        if client and client.proxy:
            options["proxies"] = {"http": client.proxy, "https": client.proxy}
        prepared = partial(original, session, method, url, *args, **options)
        return client.send(url, partial(send_timed, prepared, client)) if client else prepared()

    return request


def _with_curl_timeout(request: Callable[..., Any], client: HttpClient, timeout: float) -> Any:
    return request(timeout=timeout)  # curl's time-out covers the whole request


def _within_deadline(request: Callable[..., Any], client: HttpClient, timeout: float) -> Any:
    """Return the reply of `request`, run on a thread, or raise TimeoutError if it takes over `timeout` seconds.

    The library times each read alone, so a reply that drips, or a stuck name look-up, would never end.
    """
    deadline = time.monotonic() + timeout
    future = Future()

    def download() -> None:
        try:
            with request(timeout=timeout, stream=True) as reply:
                body = bytearray()
                while chunk := reply.raw.read1(65_536, decode_content=True):
                    body += chunk
                    if time.monotonic() > deadline:
                        raise TimeoutError
                    if len(body) > client.max_bytes:
                        raise Unavailable(f"{client.name} sent more than {client.max_bytes:,} bytes.")
            reply.raw = io.BytesIO(body)  # from which `reply.content` is read
            future.set_result(reply)
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=download, name=f"request to {client.name}", daemon=True).start()
    return future.result(timeout)
