"""The Lua scripts, each put behind the prelude."""

from __future__ import annotations

from importlib.resources import files
from typing import Final

from towline._store.redis.session import Script

_FOLDER: Final = files(__package__) / "lua"
_PRELUDE: Final = (_FOLDER / "prelude.lua").read_bytes()


def _load(name: str, flags: str = "") -> Script:
    return Script(f"#!lua flags={flags}\n".encode() + _PRELUDE + (_FOLDER / f"{name}.lua").read_bytes())


# Over `maxmemory`, Redis refuses new jobs. All else goes on, so that the queue can drain.
INSERT: Final = _load("insert")
ALLOCATE: Final = _load("allocate")
ALLOCATE_FOR_STEP: Final = _load("allocate", "allow-oom")
EXCHANGE: Final = _load("exchange", "allow-oom")
PROMOTE: Final = _load("promote", "allow-oom")
LOCK: Final = _load("lock", "allow-oom")
APPLY: Final = _load("apply", "allow-oom")
UPKEEP: Final = _load("upkeep", "allow-oom")
READS: Final = _load("reads", "no-writes")
