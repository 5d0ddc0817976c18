"""What only some jobs have. It is all in the column `extra`, which is null for the rest.

Version 1 neither reads nor resets that column. So what belongs to one step is kept with that step's number, and counts
only while the job is at it.
"""

from __future__ import annotations

from typing import Final

import msgspec

from towline._common.stored import write


class Extra(msgspec.Struct, omit_defaults=True):
    """Its JSON is part of the stored format. Times are microseconds."""

    # For the job's life. A field that is added here must be added in `read` too.
    first_args: str | None = None  # a JSON object, once there has been a second step

    # For one step.
    step: int = 1
    expires_at: int | None = None
    expires_after: int | None = None  # counts from `run_at`, and becomes `expires_at` before that is put off


_decode: Final = msgspec.json.Decoder(Extra).decode


def read(stored: str | None, step: int) -> Extra:
    """As it applies to a job that is at this step."""
    found = _decode(stored) if stored else Extra(step=step)
    return found if found.step == step else Extra(first_args=found.first_args, step=step)


def text(extra: Extra) -> str | None:
    """What to store."""
    return None if extra == Extra(step=extra.step) else write(extra)
