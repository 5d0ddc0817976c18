"""Loopback ports and store URLs."""

import errno
import random
import socket
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

HOST = "127.0.0.1"


class Port:
    """A free TCP port that stays ours while its server is down.

    It lies below the range that the kernel gives to outgoing connections, and the UDP port of the same number is held
    as a lock against other test processes.
    """

    def __init__(self):
        while True:
            self.number = random.SystemRandom().randrange(20_000, 32_000)
            self._lock = socket.socket(type=socket.SOCK_DGRAM)
            try:
                self._lock.bind((HOST, self.number))
                with socket.socket() as probe:
                    probe.bind((HOST, self.number))
                return
            except OSError as error:
                self.release()
                if error.errno != errno.EADDRINUSE:
                    raise

    def release(self):
        self._lock.close()


def with_options(url, **options):
    """The URL with these query options set, or removed where the value is None."""
    base, _, query = url.partition("?")
    merged = dict(parse_qsl(query, keep_blank_values=True)) | options
    query = urlencode({name: value for name, value in merged.items() if value is not None}, quote_via=quote)
    return f"{base}?{query}" if query else base


def with_port(url, port):
    """The URL pointed at a loopback port, with its credentials, database and options kept."""
    parts = urlsplit(url)
    credentials, at, _ = parts.netloc.rpartition("@")
    return parts._replace(netloc=f"{credentials}{at}{HOST}:{port}").geturl()
