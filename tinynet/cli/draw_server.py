"""The drawing page's server, which answers that page on this computer and nobody else.

GET /          the page
GET /model     the model's name, classes, image shape and form
POST /answer   takes a picture file, and gives `Viewer.view` of it or an `error`
"""

import json
import os
import re
import socket
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from socketserver import ThreadingTCPServer
from urllib.parse import parse_qsl

from tinynet.cli.draw_views import Viewer

MOST_BYTES = 32 << 20
TOO_LARGE = f"The file is over {MOST_BYTES >> 20} MB. tinynet predict reads larger ones."
# Another site can point a name of its own at 127.0.0.1. The port may be that of an SSH tunnel.
OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?", re.IGNORECASE)
POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; "
    "connect-src 'self'; frame-ancestors 'none'"
)


class Server(ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = os.name != "nt"  # there it would let two servers share a port

    def __init__(self, viewer: Viewer, name: str, port: int) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.viewer, self.lock = viewer, threading.Lock()
        self.url = f"http://127.0.0.1:{self.server_address[1]}/"
        self.about = {
            "name": name,
            "parameters": viewer.model.count_params(),
            "classes": viewer.facts.class_names,
            "shape": viewer.facts.image_shape,
            "form": viewer.facts.form,
            "most_bytes": MOST_BYTES,
            "too_large": TOO_LARGE,
        }


class Handler(BaseHTTPRequestHandler):
    server: Server
    disable_nagle_algorithm = True  # which can hold a reply back for 40 ms
    timeout = 30

    def handle(self) -> None:
        with suppress(ConnectionError):  # the page was closed
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        """Each movement of the pen would be a line."""

    def parse_request(self) -> bool:
        """No request of any kind gets past this, unless it is from the page itself."""
        if not super().parse_request():
            return False
        host = self.headers.get("Host", "")
        own = f"http://{host}"
        if OWN_HOST.fullmatch(host) and self.headers.get("Origin", own) == own:
            return True
        self.refuse(HTTPStatus.FORBIDDEN, f"Only the page at {self.server.url} is answered.")
        return False

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/":
            self.reply(files("tinynet.cli").joinpath("draw.html").read_bytes(), "text/html")
        elif path == "/model":
            self.reply(json.dumps(self.server.about).encode())
        else:
            self.refuse(HTTPStatus.NOT_FOUND, "There is no such page.")

    def do_POST(self) -> None:
        path, _, query = self.path.partition("?")
        length, given = self.headers.get("Content-Length", ""), dict(parse_qsl(query))
        if path != "/answer":
            return self.refuse(HTTPStatus.NOT_FOUND, "There is no such page.")
        if not length.isdecimal():
            return self.refuse(HTTPStatus.LENGTH_REQUIRED, "The request has no Content-Length.")
        if float(length) > MOST_BYTES:
            return self.refuse(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, TOO_LARGE)
        file, name = self.rfile.read(int(length)), given.get("name", "The picture")
        try:
            x, y = map(float, given.get("near", "0,0").split(","))
            with self.server.lock:
                view = self.server.viewer.view(file, name, (x, y), "preview" in given)
        except (ValueError, MemoryError) as error:
            reason = str(error) or "There is not enough memory."
            return self.refuse(HTTPStatus.UNPROCESSABLE_ENTITY, reason)
        self.reply(json.dumps(view).encode())

    def reply(self, body: bytes, kind: str = "application/json", status: int = 200) -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", POLICY)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)

    def refuse(self, status: HTTPStatus, reason: str) -> None:
        self.reply(json.dumps({"error": reason}).encode(), status=status)
        # Hanging up on a client that is still sending would lose the reason too.
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_WR)
            deadline = time.monotonic() + 2
            while time.monotonic() < deadline and self.connection.recv(1 << 16):
                continue
