"""The JSON and the hashes that Towline itself keeps in a store. Users' values go through `codec`."""

from __future__ import annotations

import msgspec


def read_meta(stored: str | None) -> dict[str, str]:
    return {} if stored is None else msgspec.json.decode(stored, type=dict[str, str])


def write(value: object) -> str:
    """JSON for values that we made or checked ourselves."""
    return msgspec.json.encode(value).decode()


def digest(data: bytes, size: int) -> str:
    """A hash of `size` bytes, in hexadecimal."""
    import hashlib  # it loads OpenSSL, which a plain enqueue does not need

    return hashlib.blake2b(data, digest_size=size).hexdigest()
