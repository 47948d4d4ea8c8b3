"""Sends every request of this process to the stand-ins. It is also the subprocesses' `sitecustomize`."""

import json
import os
import re
import socket
from functools import cache
from urllib.parse import unquote, urlsplit

ADDRESS = "PAPERDESK_STANDINS"
BAOSTOCK_PORT = "STANDINS_BAOSTOCK_PORT"
LOOPBACK = ("127.0.0.1", "localhost", "::1")


class PlainDecoder:
    """Stands for the V8 script that unpacks Sina's daily bars, which the stand-in sends as quoted JSON."""

    def eval(self, script):
        pass

    def call(self, function, text):
        return json.loads(unquote(text))


@cache
def install():
    """Redirect for good, since the feeds patch the same methods in each call. With no stand-ins, a request fails."""
    import curl_cffi.requests
    import py_mini_racer
    import requests

    _redirect(requests.Session)
    _redirect(curl_cffi.requests.Session)
    py_mini_racer.MiniRacer = PlainDecoder
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(LOOPBACK)
    look_up = socket.getaddrinfo

    def only_loopback(host, port, *rest, **options):
        """For a library that takes another road, such as urllib, or baostock with its own protocol."""
        if str(host).endswith(".baostock.com"):
            host, port = "127.0.0.1", int(os.environ[BAOSTOCK_PORT])
        if host not in (None, *LOOPBACK):
            raise OSError(f"A test tried to reach {host}.")
        return look_up(host, port, *rest, **options)

    socket.getaddrinfo = only_loopback


def _redirect(session_class):
    plain = session_class.request

    def request(session, method, url, *rest, **options):
        if urlsplit(url).hostname not in LOOPBACK:
            url = f"http://{os.environ[ADDRESS]}/{re.sub(r'^[a-z]+://([^/@]*@)?', '', url)}"
        return plain(session, method, url, *rest, **options)

    session_class.request = request


if __name__ == "sitecustomize":
    install()
