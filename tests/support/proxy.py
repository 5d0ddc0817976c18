"""A TCP proxy that breaks the network between Towline and a real store."""

import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

from tests.support.network import HOST, Port, with_options, with_port
from tests.support.stores import family

_DEFAULT_PORTS = {"postgres": 5432, "mysql": 3306, "redis": 6379, "nats": 4222}


class Proxy:
    """Listens at once. `url` is the store's URL, rewritten to go through here.

    It counts `connections` accepted, `requests` (round trips: a client speaking after the server did), `bytes_sent` to
    the server and `bytes_received` from it.
    """

    def __init__(self, url):
        parts = urlsplit(url)
        if not parts.hostname:
            raise ValueError("a proxy needs a URL with a TCP host")
        self._target = (parts.hostname, parts.port or _DEFAULT_PORTS[family(url)])
        self._port = Port()
        self.port = self._port.number
        self.url = with_port(url, self.port)
        self._protocol = _Protocol
        if family(url) == "postgres":
            self._protocol = _PostgresProtocol
            self.url = with_options(self.url, sslmode="disable")  # Or no request could be recognised.
        self.connections = self.requests = self.bytes_sent = self.bytes_received = 0
        self._changed = threading.Condition()
        self._links = set()
        self._traps = []
        self._stalled = False
        self._acceptor = None
        self.resume()

    def cut(self):
        """Close every open connection. New ones still work."""
        with self._changed:
            for link in list(self._links):
                link.close()

    def refuse(self, *, cut=True):
        """Refuse new connections until `resume()`, and cut the open ones unless told not to."""
        acceptor, self._acceptor = self._acceptor, None
        if acceptor:
            acceptor.join()
        if cut:
            self.cut()

    def stall(self):
        """Hold back all traffic until `resume()`. Sockets stay open, and new ones connect and hear nothing."""
        with self._changed:
            self._stalled = True

    def resume(self):
        """Undo `refuse()` and `stall()`. What was held back is delivered."""
        with self._changed:
            self._stalled = False
            self._changed.notify_all()
        if self._acceptor is None:
            listener = socket.create_server((HOST, self.port), backlog=256)
            self._acceptor = threading.Thread(target=self._accept, args=[listener], daemon=True)
            self._acceptor.start()

    def drop_reply(self, matching):
        """Let the server carry out the next request that holds these bytes, then close instead of replying.

        Returns a `threading.Event` that is set once this has happened; assert on it. On PostgreSQL a prepared statement
        matches by its text each time it is executed, and not when it is merely prepared.
        """
        dropped = threading.Event()
        with self._changed:
            self._traps.append((matching, dropped))
        return dropped

    def close(self):
        self.refuse()
        self._port.release()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close()

    def _accept(self, listener):
        with listener:
            listener.settimeout(0.05)
            while self._acceptor is threading.current_thread():
                try:
                    client, _ = listener.accept()
                except (TimeoutError, ConnectionError):
                    continue
                try:
                    server = socket.create_connection(self._target)
                except OSError:
                    client.close()
                    continue
                with self._changed:
                    self.connections += 1
                    self._links.add(_Link(self, client, server))


class _Link:
    """One connection through the proxy, with a thread for each direction."""

    def __init__(self, proxy, client, server):
        self._proxy = proxy
        self._client = client
        self._server = server
        self._protocol = proxy._protocol()
        self._clients_turn = True
        self._dropping = None
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=self._run, daemon=True).start()

    def close(self):
        with self._proxy._changed:
            self._proxy._links.discard(self)
            self._proxy._changed.notify_all()
            for end in (self._client, self._server):
                with suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)

    def _run(self):
        with self._client, self._server:
            replies = threading.Thread(target=self._pump, args=[self._server, self._forward_reply], daemon=True)
            replies.start()
            self._pump(self._client, self._forward_request)
            replies.join()

    def _pump(self, source, forward):
        with suppress(OSError):
            while (data := source.recv(65536)) and self._wait_out_stall():
                forward(data)
        self._wait_out_stall()  # A stalled network does not carry the news of a close either.
        self.close()

    def _wait_out_stall(self):
        proxy = self._proxy
        with proxy._changed:
            proxy._changed.wait_for(lambda: not proxy._stalled or self not in proxy._links)
            return self in proxy._links

    def _forward_request(self, data):
        proxy = self._proxy
        with proxy._changed:
            proxy.bytes_sent += len(data)
            proxy.requests += self._clients_turn
            text = self._protocol.read_request(data, first=self._clients_turn)
            self._clients_turn = False
            for trap in proxy._traps:
                if not self._dropping and trap[0] in text:
                    proxy._traps.remove(trap)
                    self._dropping = trap[1]
                    break
        self._server.sendall(data)

    def _forward_reply(self, data):
        with self._proxy._changed:
            self._proxy.bytes_received += len(data)
            self._clients_turn = True
            dropping = self._dropping
        if dropping:
            self._protocol.skip_reply(self._server, data)
            dropping.set()
            self.close()
        else:
            self._client.sendall(data)


class _Protocol:
    """Any protocol in which the client asks and the server answers."""

    def __init__(self):
        self._buffer = b""

    def read_request(self, data, *, first):
        """The bytes to search for a match, now that `data` has come."""
        self._buffer = data if first else self._buffer[-4096:] + data
        return self._buffer

    def skip_reply(self, server, data):
        """Read on until the server has finished, which we can only tell by its silence."""
        server.settimeout(0.2)
        with suppress(TimeoutError):
            while server.recv(65536):
                pass


class _PostgresProtocol(_Protocol):
    """Drivers send a statement's text once and then run it by name, so names must be followed."""

    _READY_FOR_QUERY = b"Z\0\0\0\5"

    def __init__(self):
        super().__init__()
        self._statements = {}

    def read_request(self, data, *, first):
        self._buffer += data
        executed = []
        for kind, body in self._messages():
            if kind == b"P":
                name, text, _ = body.split(b"\0", 2)
                self._statements[name] = text
            elif kind == b"B":
                _, name, _ = body.split(b"\0", 2)
                executed += [self._statements.get(name, b""), body]
            elif kind == b"Q":
                executed.append(body)
        return b"".join(executed)

    def skip_reply(self, server, data):
        while data[-6:-1] != self._READY_FOR_QUERY and (more := server.recv(65536)):
            data = data[-6:] + more

    def _messages(self):
        while len(self._buffer) >= 5:
            start = 1 if self._buffer[0] else 0  # Start-up messages have no type byte.
            end = start + int.from_bytes(self._buffer[start : start + 4])
            if len(self._buffer) < end:
                return
            message, self._buffer = self._buffer[:end], self._buffer[end:]
            yield message[:start], message[start + 4 :]
