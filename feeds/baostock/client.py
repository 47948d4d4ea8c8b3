"""The connection to baostock, and the queries that run over it through its library and a Gate."""

import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date
from functools import partial
from typing import Any, TypeVar

import pandas as pd

from paperdesk.errors import InputError
from paperdesk.fetching.gate import Gate
from paperdesk.fetching.remote import Blocked, Throttled, Unavailable
from paperdesk.market.times import DAY, HOUR, day_number, label_text

from ..cn_common.conventions import beijing_day
from ..patching import patched

T = TypeVar("T")

_SUCCESS = "0"
_TOO_MANY_LOGINS, _BLACKLISTED = "10001005", "10001011"
_LASTING_REFUSALS = {
    "10001004": "baostock no longer accepts this version of its library. Run `pip install --upgrade baostock`.",
    "10001006": "baostock does not allow this query without an account. Use another feed, such as akshare.",
}
# baostock blacklists an address for concurrent connections, so an idle one makes way for other commands.
_IDLE_SECONDS = 10
_MAX_BYTES = 64_000_000
_library_lock = threading.Lock()  # the library keeps its socket in a global


def code_of(symbol: str) -> str:
    """Return a symbol as baostock writes it, such as sh.600519 for 600519.SH."""
    return f"{symbol[-2:].lower()}.{symbol[:6]}"


def symbols_of(codes: Any) -> pd.Series:
    return codes.str[3:] + "." + codes.str[:2].str.upper()


def date_of(label: float) -> str:
    return label_text(int(label), DAY)


def label_of(text: str) -> int:
    """Return the label of an ISO date, in seconds since 1970."""
    return day_number(date.fromisoformat(text)) * DAY


def _do_nothing(*_: object) -> None:
    pass


class Connection:
    """A socket with a time-out for the baostock library, whose own has none and is read forever once it is closed.

    It keeps its last error in `fault`, because the library discards that.
    """

    def __init__(self, address: tuple[str, int], timeout: float, before_request: Callable[[], None]) -> None:
        self._socket = socket.create_connection(address, timeout)
        self._timeout = timeout
        self._before_request = before_request
        self._deadline = 0.0
        self._received = 0
        self.fault: Exception | None = None

    def send(self, message: bytes) -> None:
        try:
            self._before_request()
            self._deadline = time.monotonic() + self._timeout
            self._received = 0
            self._socket.settimeout(self._timeout)
            self._socket.sendall(message)
        except Exception as error:
            self.fault = error
            raise

    def recv(self, size: int) -> bytes:
        try:
            if (left := self._deadline - time.monotonic()) <= 0:
                raise TimeoutError
            self._socket.settimeout(left)
            chunk = self._socket.recv(size)
            self._received += len(chunk)
            if not chunk or self._received > _MAX_BYTES:
                raise ConnectionAbortedError
            return chunk
        except OSError as error:
            self.fault = error
            raise

    def close(self) -> None:
        self._socket.close()


class Client:
    """Runs baostock queries over one connection, logging in when needed and keeping within the daily request limit."""

    def __init__(self, params: Any) -> None:
        self._params = params
        self._gate = Gate("baostock", params.pause)
        self._connection: Connection | None = None
        self._idle_timer: threading.Timer | None = None
        self._day, self._requests_today = 0, 0
        self._is_paced = False

    def call(self, query: str, read: Callable[[pd.DataFrame], T], *arguments: str, paged: bool = True) -> T:
        """Run the library's query of this name, and return what `read` makes of the resulting table of strings."""
        return self._gate.call(partial(self._attempt, query, read, arguments, paged))

    def _attempt(self, query: str, read: Callable[[pd.DataFrame], T], arguments: tuple[str, ...], paged: bool) -> T:
        with _library_lock:
            self._is_paced = True  # the gate has paced the first request
            try:
                with self._logged_in() as library:
                    result = read(self._table(getattr(library, query)(*arguments), paged))
            except Exception as error:  # the library meets a strange reply with any kind of error
                self._close()
                if isinstance(error, InputError | Unavailable):
                    raise
                raise Unavailable(f"baostock {self._describe_fault(error)}.") from None
            self._close_when_idle()
            return result

    @contextmanager
    def _logged_in(self) -> Iterator[Any]:
        """Yield the library, which meanwhile uses this client's connection and prints nothing."""
        import baostock
        from baostock.common import contants, context
        from baostock.login import loginout
        from baostock.util import socketutil

        is_new = self._connection is None
        if is_new:
            address = contants.BAOSTOCK_SERVER_IP, contants.BAOSTOCK_SERVER_PORT
            self._connection = Connection(address, self._params.timeout, self._before_request)
        with (
            patched(context, "default_socket", lambda _: self._connection),
            patched(socketutil.SocketUtil, "connect", lambda _: _do_nothing),
            patched(socketutil, "print", lambda _: _do_nothing),
            patched(loginout, "print", lambda _: _do_nothing),
        ):
            if is_new:
                self._require_success(baostock.login())
            yield baostock

    def _table(self, result: Any, paged: bool) -> pd.DataFrame:
        """Return all pages of a result as a table. The library's own reader needs a method that pandas dropped."""
        rows = []
        while True:
            self._require_success(result)
            rows += result.data
            result.cur_row_num = len(result.data)
            if not (paged and result.next()):
                break
        self._require_success(result)  # a page that failed looks like the end
        return pd.DataFrame(rows, columns=result.fields, dtype="str")

    def _require_success(self, result: Any) -> None:
        if self._connection and self._connection.fault:
            raise self._connection.fault
        code = result.error_code
        if code == _BLACKLISTED:
            raise Throttled("baostock has blacklisted this address for too many requests or connections.", HOUR)
        if code == _TOO_MANY_LOGINS:
            raise Throttled("baostock has too many logins from this address.")
        if code in _LASTING_REFUSALS:
            raise Blocked(_LASTING_REFUSALS[code])
        if code != _SUCCESS:
            raise Unavailable(f"baostock failed with error {int(code)}.")

    def _before_request(self) -> None:
        if (today := beijing_day()) != self._day:
            self._day, self._requests_today = today, 0
        if self._requests_today >= self._params.daily_requests:
            raise Throttled(
                f"baostock has had today's {self._params.daily_requests:,} requests (daily_requests). "
                "It can be asked again after midnight in Beijing."
            )
        self._requests_today += 1
        if not self._is_paced:
            self._gate.pace()
        self._is_paced = False

    def _describe_fault(self, error: Exception) -> str:
        if isinstance(error, TimeoutError):
            return f"did not answer within {self._params.timeout:g} s"
        if isinstance(error, OSError):
            return f"could not be reached on TCP port 10030, or dropped the connection ({type(error).__name__})"
        return f"sent a reply that cannot be read ({type(error).__name__})"

    def _close_when_idle(self) -> None:
        def close() -> None:
            with _library_lock:
                if self._idle_timer is timer:
                    self._close()

        if self._idle_timer:
            self._idle_timer.cancel()
        self._idle_timer = timer = threading.Timer(_IDLE_SECONDS, close)
        timer.daemon = True
        timer.start()

    def _close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
