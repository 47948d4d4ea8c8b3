"""A SOCKS5 proxy on loopback, which passes every connection on to one loopback server."""

import select
import socket
import threading
from contextlib import contextmanager
from socketserver import BaseRequestHandler, ThreadingTCPServer

DOMAIN_NAME = 3


class _Relay(BaseRequestHandler):
    def handle(self):
        client = self.request

        def read(count):
            return client.recv(count, socket.MSG_WAITALL)

        read(read(2)[1])
        client.sendall(b"\5\0")
        address_type = read(4)[3]
        read((read(1)[0] if address_type == DOMAIN_NAME else 4) + 2)
        client.sendall(b"\5\0\0\1" + bytes(6))
        self.server.connections += 1
        with socket.create_connection(("127.0.0.1", self.server.target_port)) as target:
            while True:
                (ready, *_), _, _ = select.select([client, target], [], [])
                if not (chunk := ready.recv(65_536)):
                    return
                (target if ready is client else client).sendall(chunk)


@contextmanager
def socks_proxy(target_port):
    with ThreadingTCPServer(("127.0.0.1", 0), _Relay) as server:
        server.daemon_threads, server.connections, server.target_port = True, 0, target_port
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
