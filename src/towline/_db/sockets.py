"""Keepalives, hanging up and noticing a hang-up, done on a driver's socket because the driver offers none."""

import _socket
import select
import socket
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial

# libpq's names. A peer that vanishes is noticed in about a minute.
KEEPALIVE = {"keepalives": "1", "keepalives_idle": "30", "keepalives_interval": "10", "keepalives_count": "3"}

TCP_OPTIONS = {
    "keepalives": (socket.SOL_SOCKET, "SO_KEEPALIVE"),
    "keepalives_idle": (socket.IPPROTO_TCP, "TCP_KEEPALIVE" if sys.platform == "darwin" else "TCP_KEEPIDLE"),
    "keepalives_interval": (socket.IPPROTO_TCP, "TCP_KEEPINTVL"),
    "keepalives_count": (socket.IPPROTO_TCP, "TCP_KEEPCNT"),
    "tcp_user_timeout": (socket.IPPROTO_TCP, "TCP_USER_TIMEOUT"),
}


def shut_down(fd: int) -> None:
    """Make a read or write that is blocked on this socket fail, and any later one."""
    with suppress(OSError), _wrap(fd) as sock:
        sock.shutdown(socket.SHUT_RDWR)


def tune(fd: int, options: Mapping[str, str]) -> None:
    """As in libpq, an option that the system or a Unix socket lacks is skipped."""
    with _wrap(fd) as sock:
        for name, (level, constant) in TCP_OPTIONS.items():
            if name in options and hasattr(socket, constant):
                with suppress(OSError):
                    sock.setsockopt(level, getattr(socket, constant), int(options[name]))


@contextmanager
def _wrap(fd: int) -> Iterator[_socket.socket]:
    sock = _socket.socket(fileno=fd)  # gevent's `socket.socket` would make it non-blocking under its driver
    try:
        yield sock
    finally:
        sock.detach()


def readable(fd: int) -> Callable[[], object]:
    """A function that says, without waiting, whether the socket has something to read."""
    if sys.platform == "win32" or not hasattr(select, "poll"):
        return lambda: select.select([fd], [], [], 0)[0]
    poll = select.poll()
    poll.register(fd, select.POLLIN)
    return partial(poll.poll, 0)
