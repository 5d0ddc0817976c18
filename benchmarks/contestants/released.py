"""The released version of Towline: today's adapter, with that version's source first on the path."""

import towline

from ..harness.workdir import RELEASE
from .towline import on, producer, setup, worker

__all__ = ["on", "producer", "setup", "worker"]

if not towline.__file__.startswith(str(RELEASE)):
    raise ImportError(f"towline was imported from {towline.__file__}, not from the release in {RELEASE}")
