"""The Lua scripts, and how one is called."""

from __future__ import annotations

from collections.abc import Sequence
from hashlib import sha1
from importlib.resources import files
from typing import Final, NamedTuple

from towline._db.address import Address
from towline._store.redis.connection import Command

_FOLDER: Final = files(__package__) / "lua"
#: Redis has no way to import Lua, so every script starts with these.
_SHARED: Final = b"".join((_FOLDER / f"{name}.lua").read_bytes() for name in ("request", "storage"))


class Script:
    def __init__(self, name: str, flags: str = "", *, uses: Sequence[str] = ()) -> None:
        own = b"".join((_FOLDER / f"{each}.lua").read_bytes() for each in (*uses, name))
        self.text = f"#!lua flags={flags}\n".encode() + _SHARED + own
        self.sha = sha1(self.text, usedforsecurity=False).hexdigest()


# Over `maxmemory`, Redis refuses new jobs. All else goes on, so that the queue can drain.
INSERT: Final = Script("insert")
ALLOCATE: Final = Script("allocate")
ALLOCATE_FOR_STEP: Final = Script("allocate", "allow-oom")
COMPLETE_AND_CLAIM: Final = Script("complete_and_claim", "allow-oom", uses=["lanes"])
PROMOTE_DUE: Final = Script("promote_due", "allow-oom")
LOCK: Final = Script("lock", "allow-oom")
COMMIT: Final = Script("commit", "allow-oom")
MAINTENANCE: Final = Script("maintenance", "allow-oom")
READS: Final = Script("reads", "no-writes,allow-oom", uses=["lanes"])


class Request(NamedTuple):
    script: Script
    clock: str  # the time, or "" for the server's own
    body: bytes  # JSON
    locked_keys: Sequence[str] | None = None  # only a commit has these
    handler_commands: Sequence[Command] = ()  # to run with the commit, or not at all

    def arguments(
        self, prefix: str, sender: str, serial: int, phase: str, reserve_ms: int = 0, *, resent: bool = False
    ) -> Command:
        """What follows the script in EVAL, as `lua/request.lua` names it. `reserve_ms` reserves the keys it locks.

        The second key never exists. While a cluster moves the slot, that makes it refuse the script at the start, and
        not halfway through, at the first key that has moved.
        """
        keys = f"{prefix}last_id", f"{prefix}absent"
        return 2, *keys, self.clock, sender, serial, reserve_ms, self.body, phase, "resent" if resent else ""


def key_prefix(address: Address) -> str:
    """The braces put all of a namespace's keys in one hash slot."""
    return f"{{{address.namespace}}}:"
