"""The health port: a status for probes, and metrics. It has its own thread, so it answers while a loop is stuck."""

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
from towline._worker import logs

#: Why the process is not healthy, or None, and details for the answer's body.
Status: TypeAlias = tuple[str | None, dict[str, Any]]


@contextmanager
def serving(
    host: str, port: int | None, status: Callable[[], Status], metrics: Callable[[], str] | None
) -> Iterator[None]:
    if port is None:
        yield
        return

    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            code, kind, body = self._answer(self.path.partition("?")[0])
            self.send_response(code)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        do_HEAD = do_GET

        def _answer(self, path: str) -> tuple[int, str, bytes]:
            if path in ("/", "/health"):
                why, details = status()
                body = json.dumps({"status": "failing" if why else "ok", "reason": why, **details}).encode()
                return 503 if why else 200, "application/json", body
            if path != "/metrics":
                return 404, "text/plain", b"There is /health, and /metrics.\n"
            if metrics is None:
                return 404, "text/plain", f"Metrics are off: {how_to_install('prometheus')}\n".encode()
            return 200, "text/plain; version=0.0.4; charset=utf-8", metrics().encode()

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
        name = f"[{host}]" if ":" in host else host
        logs.logger.info("health checks are at http://%s:%d/health", name, server.server_address[1])
        try:
            yield
        finally:
            server.shutdown()
