"""The defaults that the library's signatures and the command line's settings share. Durations are seconds."""

from typing import Final

MAX_PAYLOAD: Final = 2**20
CONCURRENCY: Final = 10
LEASE: Final = 30
HEARTBEAT_INTERVAL: Final = 5
REAP_INTERVAL: Final = 5
SHUTDOWN_TIMEOUT: Final = 25
LOCAL_HOSTS: Final = ("localhost", "127.0.0.1", "[::1]")
