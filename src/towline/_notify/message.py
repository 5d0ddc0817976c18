"""A wake-up as it travels: one short line that is safe in a SQL literal."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from towline._notify.contract import Wake

_KNOWN = sum(Wake)
_LINE = re.compile(r"wake ([0-9]{1,9}) ([0-9]{1,10}) ([0-9a-f]{16})")


class Message(NamedTuple):
    flags: int
    draw: int
    origin: str  # lets a process recognise what it has already delivered to itself

    def encode(self) -> str:
        return f"wake {self.flags} {self.draw} {self.origin}"


def decode(text: str) -> Message | None:
    """None for anything else on the channel. Flags from a later version are dropped."""
    parts = _LINE.fullmatch(text)
    return Message(int(parts[1]) & _KNOWN, int(parts[2]), parts[3]) if parts else None


def new_draw() -> int:
    # Not `random`, which the application may have seeded alike in every process.
    return int.from_bytes(os.urandom(4))


def new_origin() -> str:
    return os.urandom(8).hex()
