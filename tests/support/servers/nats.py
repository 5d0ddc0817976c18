"""NATS."""

import json
import socket
from urllib.parse import urlsplit

from tests.support.network import HOST
from tests.support.servers.base import Server


class Nats(Server):
    """Core NATS stores nothing, so `durable` changes nothing."""

    program = "nats-server"

    @property
    def url(self):
        return f"nats://{HOST}:{self.port}"

    @staticmethod
    def ping(url):
        parts = urlsplit(url)
        with socket.create_connection((parts.hostname, parts.port or 4222), timeout=10) as connection:
            if connection.recv(4) != b"INFO":
                raise ConnectionError("no greeting from NATS")

    def _arguments(self):
        config = self.data / "nats.conf"
        config.write_text(json.dumps({"host": HOST, "port": self.port, **self.settings}, indent=2))
        return ["--config", config]
