"""A webhook on loopback that keeps what it is sent."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "T000-B000-only-the-team-knows"


class Webhook:
    """Answers with each of `statuses` in turn, and then with 200."""

    def __init__(self, *statuses):
        self.messages, self.statuses = [], list(statuses)
        webhook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                webhook.messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                self.send_response(webhook.statuses.pop(0) if webhook.statuses else 200)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/services/{SECRET}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def texts(self, containing=""):
        return [message["text"] for message in self.messages if containing in message["text"]]
