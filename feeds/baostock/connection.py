"""The socket through which the baostock library talks.

Its own has no time-out, and is read in an endless loop once the server has closed it.
"""

import socket
import time
from collections.abc import Callable

_MAX_BYTES = 64_000_000


class Connection:
    """Stands in for the library's socket. It keeps its last error in `fault`, because the library discards that."""

    def __init__(self, address: tuple[str, int], timeout: float, before_request: Callable[[], None]) -> None:
        self._socket = socket.create_connection(address, timeout)
        self._timeout, self._before_request = timeout, before_request
        self._deadline, self._received = 0.0, 0
        self.fault: Exception | None = None

    def send(self, message: bytes) -> None:
        try:
            self._before_request()
            self._deadline, self._received = time.monotonic() + self._timeout, 0
            self._socket.settimeout(self._timeout)
            self._socket.sendall(message)
        except Exception as error:
            self.fault = error
            raise

    def recv(self, size: int) -> bytes:
        try:
            return self._next_bytes(size)
        except OSError as error:
            self.fault = error
            raise

    def close(self) -> None:
        self._socket.close()

    def _next_bytes(self, size: int) -> bytes:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        self._socket.settimeout(left)
        chunk = self._socket.recv(size)
        self._received += len(chunk)
        if not chunk or self._received > _MAX_BYTES:
            raise ConnectionAbortedError
        return chunk
