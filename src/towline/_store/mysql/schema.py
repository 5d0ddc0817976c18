"""Which of its four indexes MySQL reads for each of the seven that templates name. The migration says why four."""

from __future__ import annotations

from typing import Final

_READY, _TIMED = 1, 2  # values of the generated column `stage`

#: For each of the shared schema's indexes, the one that stands in for it and the stretch of that one.
SCANS: Final = {
    "ready": ("ready", f"stage = {_READY}"),
    "timed": ("ready", f"stage = {_TIMED} AND urgency = 0"),
    "lanes": ("lanes", "state = 'pending' AND kept = 0"),
    "held": ("lanes", "state = 'running'"),
    "rest": ("lanes", "state NOT IN ('pending', 'running')"),
    "troubled": ("lanes", "state IN ('dead', 'retrying', 'cancelled')"),
    "gates": ("gates", "place IS NOT NULL"),
}
