"""The daemon's side of systemd's notify protocol."""

import os
import socket
import time
from contextlib import suppress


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
