"""Queries to baostock, through its library and the gate."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date
from functools import partial
from typing import Any, TypeVar

import pandas as pd

from paperdesk.errors import InputError
from paperdesk.fetching.gate import Blocked, Gate, ThrottledFor
from paperdesk.fetching.remote import Throttled, Unavailable
from paperdesk.market.times import DAY, HOUR, day_number, label_text

from ..ashares.days import beijing_day
from .connection import Connection

Answer = TypeVar("Answer")

_SUCCESS = "0"
_TOO_MANY_LOGINS, _BLACKLISTED = "10001005", "10001011"
_LASTING_REFUSALS = {
    "10001004": "baostock no longer accepts this version of its library. Run `pip install --upgrade baostock`.",
    "10001006": "baostock does not allow this query without an account. Use another feed, such as akshare.",
}
# baostock blacklists an address for concurrent connections, so an idle one makes way for other commands.
_IDLE_SECONDS = 10
# The library keeps its socket in a global.
_turn = threading.Lock()


def code_of(symbol: str) -> str:
    """Return 600519.SH as baostock writes it."""
    return f"{symbol[-2:].lower()}.{symbol[:6]}"


def symbols_of(codes: Any) -> pd.Series:
    """Return a column of baostock's codes as symbols."""
    return codes.str[3:] + "." + codes.str[:2].str.upper()


def date_of(label: float) -> str:
    """Return a day as baostock writes it."""
    return label_text(int(label), DAY)


def label_of(text: str) -> int:
    """Return the label of a day that baostock has written."""
    return day_number(date.fromisoformat(text)) * DAY


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute of the library for a while, so that other code in this process can still use it as it is."""
    before = dict(vars(owner))
    setattr(owner, name, value)
    try:
        yield
    finally:
        if name in before:
            setattr(owner, name, before[name])
        else:
            delattr(owner, name)


def _do_nothing(*_: object) -> None:
    pass


class Client:
    """Logs in when it has to, and keeps within a day's number of requests."""

    def __init__(self, params: Any) -> None:
        self._params, self._gate = params, Gate("baostock", params.pause)
        self._connection: Connection | None = None
        self._closer: threading.Timer | None = None
        self._day, self._requests_today, self._is_paced = 0, 0, False

    def ask(self, query: str, read: Callable[[pd.DataFrame], Answer], *arguments: str, paged: bool = True) -> Answer:
        """Run one of the library's queries, and return what `read` makes of its table of text."""
        return self._gate.call(partial(self._attempt, query, read, arguments, paged))

    def _attempt(
        self, query: str, read: Callable[[pd.DataFrame], Answer], arguments: tuple[str, ...], paged: bool
    ) -> Answer:
        with _turn:
            self._is_paced = True  # the gate has paced the first request
            try:
                with self._logged_in() as library:
                    answer = read(self._table(getattr(library, query)(*arguments), paged))
            except Exception as error:  # the library meets a strange reply with any kind of error
                self._close()
                if isinstance(error, InputError | Unavailable):
                    raise
                raise Unavailable(f"baostock {self._fault(error)}.") from None
            self._close_when_idle()
            return answer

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
            _replaced(context, "default_socket", self._connection),
            _replaced(socketutil.SocketUtil, "connect", _do_nothing),
            _replaced(socketutil, "print", _do_nothing),
            _replaced(loginout, "print", _do_nothing),
        ):
            if is_new:
                self._require_success(baostock.login())
            yield baostock

    def _table(self, result: Any, paged: bool) -> pd.DataFrame:
        """Read every page. The library's own reader calls a method that pandas no longer has."""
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
            raise ThrottledFor("baostock has blacklisted this address for too many requests or connections.", HOUR)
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

    def _fault(self, error: Exception) -> str:
        if isinstance(error, TimeoutError):
            return f"did not answer within {self._params.timeout:g} s"
        if isinstance(error, OSError):
            return f"could not be reached on TCP port 10030, or dropped the connection ({type(error).__name__})"
        return f"sent a reply that cannot be read ({type(error).__name__})"

    def _close_when_idle(self) -> None:
        def close() -> None:
            with _turn:
                if self._closer is closer:
                    self._close()

        if self._closer:
            self._closer.cancel()
        self._closer = closer = threading.Timer(_IDLE_SECONDS, close)
        closer.daemon = True
        closer.start()

    def _close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
