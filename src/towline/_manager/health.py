"""The health port: a verdict for probes, and metrics. It has its own thread, so it answers while a loop is stuck."""

from __future__ import annotations

import json
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from typing import Any, TypeAlias

from towline._common.errors import ConfigError
from towline._db.extras import how_to_install
from towline._manager.metrics import Reader, exposition
from towline._worker import logs

Verdict: TypeAlias = tuple[bool, dict[str, Any]]


Judge: TypeAlias = Callable[[], Verdict]


@contextmanager
def serving(host: str, port: int, verdict: Judge, read: Reader | None) -> Iterator[str]:
    """Yields its URL."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            status, kind, body = self._answer(self.path.partition("?")[0])
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        do_HEAD = do_GET

        def _answer(self, path: str) -> tuple[int, str, bytes]:
            if path in ("/", "/health"):
                ok, details = verdict()
                body = json.dumps({"status": "ok" if ok else "failing", **details}).encode()
                return 200 if ok else 503, "application/json", body
            if path != "/metrics":
                return 404, "text/plain", b"There is /health, and /metrics.\n"
            if read is None:
                return 404, "text/plain", f"Metrics are off: {how_to_install('prometheus')}\n".encode()
            return 200, "text/plain; version=0.0.4; charset=utf-8", exposition(read())

        def log_message(self, format: str, *args: Any) -> None:
            pass

    class Server(socketserver.ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        allow_reuse_address = daemon_threads = True

        def handle_error(self, request: Any, client_address: Any) -> None:
            logs.logger.debug("a request to the health port failed", exc_info=True)

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise ConfigError(f"the health port cannot listen on {host}:{port}: {error.strerror or error}") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.25,), name="towline-health", daemon=True).start()
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{server.server_address[1]}/health"
        finally:
            server.shutdown()
