"""A proxy on loopback that forwards nothing, and keeps the start of whatever it is sent."""

import threading
from dataclasses import dataclass
from socketserver import BaseRequestHandler, ThreadingTCPServer

import pytest


@dataclass
class Proxy:
    address: str
    received: list[bytes]

    @property
    def environment(self):
        """As on a company's machine, whose exemption names only `localhost`."""
        http = f"http://{self.address}"
        own = {"http_proxy": http, "https_proxy": http, "all_proxy": f"socks5://{self.address}"}
        own["no_proxy"] = "localhost"
        return own | {name.upper(): value for name, value in own.items()}


@pytest.fixture
def proxy():
    received = []

    class Handler(BaseRequestHandler):
        def handle(self):
            received.append(self.request.recv(4096))

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield Proxy(f"127.0.0.1:{server.server_address[1]}", received)
        server.shutdown()
