import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest


class Inbox:
    """A notification service on loopback. It refuses each message for which `refuses(path, text)` holds."""

    def __init__(self):
        self.messages, self.refuses, self.port = [], lambda path, text: False, 0

    def url(self, path="", token="hush-hush"):
        return f"json://user:{token}@127.0.0.1:{self.port}/{path}"

    @property
    def setting(self):
        return f'notify.urls = ["{self.url()}"]'

    def texts(self, path=""):
        return [message["message"] for message in self.messages if message["path"] == f"/{path}"]


@pytest.fixture
def inbox():
    received = Inbox()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if not (is_refused := received.refuses(self.path, message["message"])):
                received.messages.append(message | {"path": self.path})
            self.send_response(500 if is_refused else 200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        received.port = server.server_port
        yield received
        server.shutdown()
