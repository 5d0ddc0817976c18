"""A pipe into which a child writes its stacks when it cannot run Python: it has crashed, or native code has the GIL."""

from __future__ import annotations

import faulthandler
import os
import signal
import sys
from contextlib import suppress

from towline._worker import stacks

_MOST_BYTES = 2**20


class Dumps:
    """The worker's end. Windows cannot pass a pipe to a child, and there this does nothing."""

    def __init__(self) -> None:
        self._ours: int | None = None
        #: The descriptor to pass to the child.
        self.theirs: int | None = None
        if sys.platform != "win32":
            self._ours, self.theirs = os.pipe()
            os.set_blocking(self._ours, False)
            os.set_blocking(self.theirs, False)  # or a dump that filled the pipe would keep the child from dying

    def ask(self, pid: int) -> None:
        if sys.platform != "win32":
            with suppress(OSError):
                os.kill(pid, signal.SIGVTALRM)  # chosen because programs have no other use for it

    def stack(self, *, crashed: bool) -> str | None:
        """Call it once the child has gone."""
        if self._ours is None:
            return None
        try:
            return stacks.from_dump(os.read(self._ours, _MOST_BYTES).decode(errors="replace"), crashed=crashed)
        except BlockingIOError:
            return None

    def close(self) -> None:
        for descriptor in (self._ours, self.theirs):
            if descriptor is not None:
                os.close(descriptor)
        self._ours = self.theirs = None


def write_to(descriptor: int | None) -> None:
    """The child's end."""
    if descriptor is not None and sys.platform != "win32":
        os.set_inheritable(descriptor, False)
        faulthandler.enable(descriptor)
        faulthandler.register(signal.SIGVTALRM, descriptor)
