"""Defaults that the library and the command line share. Durations are seconds."""

from typing import Final

MAX_PAYLOAD: Final = 2**20
CONCURRENCY: Final = 10
LEASE: Final = 30.0
KEEP: Final = 7 * 86_400.0
HEARTBEAT_INTERVAL: Final = 5
REAP_INTERVAL: Final = 5
SHUTDOWN_TIMEOUT: Final = 25
LOCAL_HOSTS: Final = ("localhost", "127.0.0.1", "[::1]")
