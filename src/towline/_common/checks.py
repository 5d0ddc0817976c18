"""Checking the names and simple settings that users give."""

from __future__ import annotations

import re

from towline._common.errors import ConfigError, InvalidJob, TowlineError, warn
from towline._common.text import CONTROLS, UNSTORABLE, brief

NAME_BYTES = 128


def check_name(value: object, what: str, error: type[TowlineError] = InvalidJob) -> str:
    """Check the name of a task, a queue or a schedule."""
    if type(value) is str and 0 < len(value) <= NAME_BYTES and value.isascii() and value.isprintable():
        return value
    if not isinstance(value, str) or not value:
        raise error(f"{what} must be a non-empty string, not {brief(value)}")
    if re.search(f"[{CONTROLS}]", value):
        raise error(f"{what} cannot hold control characters or lone surrogates: {brief(value)}")
    if len(value.encode()) > NAME_BYTES:
        raise error(f"{what} is longer than {NAME_BYTES} bytes: {brief(value)}")
    return str.__str__(value)  # an enum member counts as its value


def check_queue(value: object, what: str, error: type[TowlineError] = InvalidJob) -> str:
    """Check a queue's name, and warn if it reads as a pattern or a list."""
    name = check_name(value, what, error)
    if "*" in name or "," in name or name != name.strip():
        warn(
            f"{name!r} is taken as the exact name of one queue, with any '*', ',' and spaces; name each queue by "
            "itself, or leave out a worker's queues to serve them all"
        )
    return name


def check_text(value: object, what: str, limit: int) -> str:
    """Check text that must come back exactly as it was given. `limit` counts characters."""
    if not isinstance(value, str):
        raise InvalidJob(f"{what} must be a string, not {brief(value)}")
    if len(value) > limit:
        raise InvalidJob(f"{what} has {len(value):,} characters; the limit is {limit:,}")
    if re.search(UNSTORABLE, value):
        raise InvalidJob(f"{what} cannot hold NUL or lone surrogates: {brief(value)}")
    return str.__str__(value)


def check_count(value: object, what: str, least: int = 1, error: type[TowlineError] = ConfigError) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise error(f"{what} must be a whole number from {least} up, not {brief(value)}")
    return value


def check_flag(value: object, what: str, error: type[TowlineError] = ConfigError) -> bool:
    if not isinstance(value, bool):
        raise error(f"{what} must be True or False, not {brief(value)}")
    return value
